"""InternVL, in the checkpoints converted for transformers (their names end in -hf or -HF)."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from agents.vlm.adapter import Adapter, Features


class InternVL(Adapter):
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

    def join(self, frames: Sequence[Features]) -> Any:
        pooled: Any = torch.stack([frame[0] for frame in frames])
        return BaseModelOutputWithPooling(pooler_output=pooled)
