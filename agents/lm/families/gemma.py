"""Gemma 3 and Gemma 4: sliding windows, and image tokens that may see their whole image."""

import math
from dataclasses import replace
from typing import Any, ClassVar

from agents.lm.adapter import Adapter, Reach, StackingAdapter

_TOKEN_BUDGETS = (70, 140, 280, 560, 1120)


class Gemma3(StackingAdapter):
    model_types = ("gemma3",)
    packs = True
    end_of_turn = ("<end_of_turn>",)

    def processor_options(self) -> dict[str, Any]:
        return {"do_pan_and_scan": False}

    def mask(self, reach: Reach) -> Any:
        allowed = reach.causal | reach.same_image
        return self.masks(reach, full=allowed, sliding=allowed)


class Gemma4(Adapter):
    model_types: ClassVar[tuple[str, ...]] = ("gemma4",)
    packs = True
    takes_video = True
    end_of_turn = ("<turn|>",)

    def processor_options(self) -> dict[str, Any]:
        """The processor enlarges a frame to fill its budget, so take the least that holds it."""
        vision = self.model.config.vision_config
        side = math.ceil(self.frame_size / (vision.patch_size * vision.pooling_kernel_size))
        enough = (budget for budget in _TOKEN_BUDGETS if budget >= side**2)
        return {"max_soft_tokens": next(enough, _TOKEN_BUDGETS[-1])}

    def mask(self, reach: Reach) -> Any:
        """Only the larger models look ahead in an image, and only in their sliding layers."""
        ahead = self.text_config.use_bidirectional_attention == "vision"
        sliding = reach.causal | reach.same_image if ahead else reach.causal
        return self.masks(reach, full=reach.causal, sliding=sliding)


class Gemma4Unified(Gemma4):
    """Gemma 4 12B. It has no vision tower, and an image sees all of itself, in any layer."""

    model_types = ("gemma4_unified",)

    def mask(self, reach: Reach) -> Any:
        if self.text_config.use_bidirectional_attention != "vision":
            return super().mask(reach)
        allowed = reach.causal | reach.same_image
        near = replace(reach, distance=reach.distance.masked_fill(reach.same_image, 0))
        return self.masks(near, full=allowed, sliding=allowed)
