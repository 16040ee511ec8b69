"""Qwen2-VL to Qwen3.5: three position axes, and as many tokens as the frame needs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers.image_processing_backends import TorchvisionBackend
from transformers.image_utils import SizeDict
from transformers.vision_utils import get_vision_position_ids

from agents.lm.adapter import Adapter, Features
from agents.lm.devices import upload
from agents.lm.forward_override import forwards_replaced
from relay_env.world import Frame


def attending_at_once(tower: Any, frames: int) -> AbstractContextManager[None]:
    """Inside, the tower attends within so many frames of one shape as a batch.

    transformers loops over the frames, or over their windows, and first waits for their lengths.
    """

    @cache  # the blocks get the same tensors
    def rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """Each as (frames, 1, patches, 2, half a head), with the sign that a turn gives sin."""
        cos, sin = (x.float().view(frames, 1, -1, 2, x.shape[-1] // 2) for x in (cos, sin))
        return cos, torch.stack([-sin[..., 0, :], sin[..., 1, :]], dim=-2)

    @cache
    def window_mask(ends: Tensor, patches: int, device: torch.device) -> Tensor:
        """Every frame has the same windows as the first."""
        numbers = torch.arange(patches, device=device)
        windows = torch.bucketize(numbers, ends.to(numbers), right=True)
        return windows[:, None] == windows

    def attend(
        attention: Any,
        hidden_states: Tensor,
        cu_seqlens: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        **_: Any,
    ) -> Tensor:
        (cos, sin), patches = rotation(*position_embeddings), len(hidden_states) // frames
        joined = attention.qkv(hidden_states).view(frames, patches, 3, attention.num_heads, 2, -1)
        joined = joined.permute(2, 0, 3, 1, 4, 5)
        unturned, value = joined[:2], joined[2].flatten(-2)
        query, key = (
            (unturned * cos).addcmul_(unturned.flip(-2), sin).to(value).flatten(-2).unbind()
        )
        windowed = len(cu_seqlens) > frames + 1
        mask = window_mask(cu_seqlens, patches, value.device) if windowed else None
        mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        output: Tensor = attention.proj(mixed.transpose(1, 2).reshape(hidden_states.shape))
        return output

    attentions = [block.attn for block in tower.blocks]
    return forwards_replaced(attentions, lambda attention: partial(attend, attention))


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

    def tower_inputs(self, frames: Sequence[Frame]) -> dict[str, Any]:
        """The host only resizes. Floats and patches, which are eight times the bytes, are made on
        the device."""
        images = self.processor.image_processor
        if not (isinstance(images, TorchvisionBackend) and images.do_resize):
            return super().tower_inputs(frames)
        pixels = upload(self.resized(frames), self.model.device).contiguous()
        inputs = images(pixels, do_resize=False, disable_grouping=False, return_tensors="pt")
        # transformers would work out the same positions for each frame.
        positions = get_vision_position_ids(inputs["image_grid_thw"][:1], images.merge_size)
        return self.placed({**inputs, "position_ids": positions.repeat(len(frames), 1)})

    def resized(self, frames: Sequence[Frame]) -> Tensor:
        """(frames, 3, height, width) in bytes. A GPU would round some of them differently."""
        images, size = self.processor.image_processor, SizeDict(**self.processor_options()["size"])
        stacked = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
        pixels: Tensor = images.resize(
            stacked, size, images.resample, factor=images.patch_size * images.merge_size
        )
        return pixels

    def encode(self, frames: Sequence[Frame]) -> list[Features]:
        with attending_at_once(self.model.model.visual, len(frames)):
            return super().encode(frames)

    def positions(self, inputs: Mapping[str, Any]) -> Tensor:
        """Left to itself, the model continues from the offset of whichever prompt it saw last."""
        positions: Tensor = self.model.model.get_rope_index(**inputs)[0]
        return positions


class Qwen35(Qwen2VL):
    """Its linear-attention layers ignore a mask, so packed prompts would leak into each other."""

    model_types = ("qwen3_5", "qwen3_5_moe")
    packs = False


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
