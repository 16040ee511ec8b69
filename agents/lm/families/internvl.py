"""InternVL, in the checkpoints converted for transformers (their names end in -hf or -HF)."""

from typing import Any

from agents.lm.adapter import StackingAdapter


class InternVL(StackingAdapter):
    model_types = ("internvl",)
    packs = True
    takes_video = True
    end_of_turn = ("<|im_end|>",)

    def processor_options(self) -> dict[str, Any]:
        return {"crop_to_patches": False}

    def video_options(self) -> dict[str, Any]:
        # The video processor's own default is not the size that the vision tower takes.
        height, width = self.model.config.vision_config.image_size
        return {"size": {"height": height, "width": width}}
