"""SmolVLM, SmolVLM2 and Idefics3."""

import copy
from typing import Any

from agents.lm.adapter import Adapter
from relay_env import InputError


class SmolVLM(Adapter):
    model_types = ("idefics3", "smolvlm")
    packs = True
    end_of_turn = ("<end_of_utterance>",)

    def __init__(self, model: Any, processor: Any, frame_size: int, video: bool = False) -> None:
        super().__init__(model, processor, frame_size, video)
        vision = model.config.vision_config
        token_side = vision.patch_size * model.config.scale_factor
        if frame_size % token_side or frame_size > vision.image_size:
            raise InputError(
                f"this model needs a frame size that is a multiple of {token_side}, up to "
                f"{vision.image_size}; {frame_size} is not"
            )
        # The processor counts an image's tokens from this attribute, whatever the image's size.
        self.processor = copy.copy(processor)
        self.processor.image_seq_len = (frame_size // token_side) ** 2

    def processor_options(self) -> dict[str, Any]:
        edge = {"longest_edge": self.frame_size}
        return {"do_image_splitting": False, "size": edge, "max_image_size": edge}
