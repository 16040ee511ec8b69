"""Qwen2-VL to Qwen3.5: three position axes, and as many tokens as the frame needs."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers.image_processing_backends import TorchvisionBackend
from transformers.image_utils import SizeDict

from agents.lm.adapter import Adapter, Features
from agents.lm.devices import upload
from agents.lm.forward_override import forwards_replaced
from relay_env.world import Frame


def _attend_at_once(
    attention: Any,
    frames: int,
    hidden_states: Tensor,
    cu_seqlens: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    **_: Any,
) -> Tensor:
    """The tower's attention for frames of one shape, as a batch.

    transformers loops over the frames, or over their windows, and first waits for their lengths.
    """
    rotate = import_module(type(attention).__module__).apply_rotary_pos_emb_vision
    joined = attention.qkv(hidden_states).unflatten(1, (3, attention.num_heads, -1))
    query, key, value = joined.unbind(1)
    parts = [*rotate(query, key, *position_embeddings), value]
    query, key, value = (part.unflatten(0, (frames, -1)).transpose(1, 2) for part in parts)
    mask = None
    if len(cu_seqlens) > frames + 1:  # every frame has the same windows as the first
        patches = torch.arange(query.shape[2], device=query.device)
        windows = torch.bucketize(patches, cu_seqlens.to(patches), right=True)
        mask = windows[:, None] == windows
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    output: Tensor = attention.proj(mixed.transpose(1, 2).reshape(hidden_states.shape))
    return output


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
        return self.placed(
            images(pixels, do_resize=False, disable_grouping=False, return_tensors="pt")
        )

    def resized(self, frames: Sequence[Frame]) -> Tensor:
        """(frames, 3, height, width) in bytes. A GPU would round some of them differently."""
        images, size = self.processor.image_processor, SizeDict(**self.processor_options()["size"])
        stacked = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
        pixels: Tensor = images.resize(
            stacked, size, images.resample, factor=images.patch_size * images.merge_size
        )
        return pixels

    def encode(self, frames: Sequence[Frame]) -> list[Features]:
        attentions = [block.attn for block in self.model.model.visual.blocks]
        with forwards_replaced(attentions, lambda own: partial(_attend_at_once, own, len(frames))):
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
