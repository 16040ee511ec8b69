"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: three position axes, and as many tokens as the frame needs."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from agents.vlm.adapter import Adapter, Features
from relay_env.world import Frame


class Qwen2VL(Adapter):
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_vl", "qwen2_5_vl")
    packs = True
    takes_video = True
    end_of_turn = ("<|im_end|>",)

    def processor_options(self) -> dict[str, Any]:
        # These are bounds on the area. Without them a frame is only rounded to whole tokens.
        return {"size": {"shortest_edge": 1, "longest_edge": 2**40}}

    def video_options(self) -> dict[str, Any]:
        return {**self.processor_options(), "cap_pixels_per_frame": False}

    def video_frames(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """A video token spans two frames, so an odd clip shows its last frame twice."""
        spare = -len(frames) % self.model.config.vision_config.temporal_patch_size
        return [*frames, *[frames[-1]] * spare]

    def positions(self, inputs: Mapping[str, Any]) -> Tensor:
        """Left to itself, the model continues from the offset of whichever prompt it saw last."""
        positions: Tensor = self.model.model.get_rope_index(**inputs)[0]
        return positions


class Qwen3VL(Qwen2VL):
    """Its first decoder layers also receive features from inside the vision tower."""

    model_types = ("qwen3_vl", "qwen3_vl_moe")

    def split(self, output: Any) -> list[Features]:
        return list(zip(output.pooler_output, *output.deepstack_features, strict=True))

    def join(self, frames: Sequence[Features]) -> Any:
        # Imported late: it loads the whole model file, which other families never need.
        from transformers.models.qwen3_vl.modeling_qwen3_vl import (
            BaseModelOutputWithDeepstackFeatures,
        )

        pooled, *deep = zip(*frames, strict=True)
        return BaseModelOutputWithDeepstackFeatures(pooler_output=pooled, deepstack_features=deep)
