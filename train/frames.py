"""LoRA on the map from a VLM's vision tower to its decoder, with each frame still encoded once.

What changes within a clip is a small part of a frame's features, and that map drops much of it. So
the adapter's first matrix is fixed: it reads the tower's output along the directions in which a
clip's frames differ most, each scaled to unit variance. A frame's reading is cached beside its
features, and only the second matrix learns. No label goes into the first.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from agents.lm.adapter import Features
from agents.lm.agent import LanguageAgent
from agents.lm.context import Picture
from agents.lm.gradients import fast_engine
from relay_env import InputError
from relay_env.pairs import Clip
from relay_env.world import Frame
from relay_runs.progress import progress

RATE_SHARE = 10  # a frame's features are some forty times as long as a word's
_MOST_TOKENS = 4000  # of the frames that give the directions
_ROUNDING = 1e-3  # a direction with less than this share of the largest spread is left at 0


def connector_of(agent: LanguageAgent, clip: Clip) -> nn.Linear:
    """The linear map whose outputs are a frame's tokens."""
    if agent.obs == "text":
        raise InputError("--frame-rank is for a model that is shown pictures")
    outputs: dict[nn.Linear, Tensor] = {}
    with ExitStack() as stack, torch.no_grad():
        for linear in (m for m in agent.model.modules() if isinstance(m, nn.Linear)):
            stack.enter_context(
                linear.register_forward_hook(lambda m, _, y: outputs.update({m: y}))
            )
        [(tokens, *_)] = agent.adapter.encode([clip[0].pixels(agent.options.frame_size)])
    for linear, output in outputs.items():
        rows = output.flatten(0, -2).to(tokens)
        if rows.shape == tokens.shape and torch.equal(rows[_order(rows, tokens)], tokens):
            return linear
    raise InputError(
        f"--frame-rank needs a model whose frames' tokens come out of a linear map, and those of "
        f"{agent.name} do not"
    )


def _order(rows: Tensor, tokens: Tensor) -> Tensor:
    """Which row each token is. Some towers run their tokens in another order."""
    exact = "donot_use_mm_for_euclid_dist"
    return torch.cdist(tokens.float(), rows.float(), compute_mode=exact).argmin(dim=1)


class FrameMap:
    """Takes over the agent's encoding of frames. `layer` is peft's, around the connector."""

    def __init__(self, agent: LanguageAgent, layer: Any) -> None:
        self._agent, self._layer, self._engine = agent, layer, fast_engine(agent)
        [self._down], [self._up] = layer.lora_A.values(), layer.lora_B.values()
        self._down.requires_grad_(False)
        adapter: Any = agent.adapter
        self._encode, self._join = adapter.encode, adapter.join
        adapter.encode, adapter.join = self._with_readings, self._joined
        agent.forget()

    @torch.no_grad()
    def fit(self, clips: Iterable[Clip], seed: int) -> None:
        """Set the first matrix from the first of these clips, whose frames stay in the cache."""
        encoded: dict[bytes, tuple[Features, Tensor]] = {}
        changes: list[Tensor] = []
        with progress("Finding what changes between frames", _MOST_TOKENS) as advance:
            for clip in clips:
                views = {view.key: view for view in clip}.values()
                pictures = [Picture(view, self._agent.options.frame_size) for view in views]
                if new := {p.key: p.pixels for p in pictures if p.key not in encoded}:
                    encoded |= zip(new, self._untuned([*new.values()]), strict=True)
                inputs = torch.stack([encoded[picture.key][1] for picture in pictures])
                changes.append((inputs - inputs.mean(dim=0)).flatten(0, 1))
                advance(len(changes[-1]))
                if sum(map(len, changes)) >= _MOST_TOKENS:
                    break
        # LoRA has no bias, so the directions must be blind to the mean at each place of a frame.
        means = torch.linalg.qr(torch.stack([x for _, x in encoded.values()]).mean(dim=0).T).Q
        samples, rank = torch.cat(changes), self._down.out_features
        samples -= samples @ means @ means.T
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            _, sizes, directions = torch.svd_lowrank(samples, min(2 * rank, *samples.shape))
        kept = min(rank, int((sizes > _ROUNDING * sizes[0]).sum()))
        whitening = (directions[:, :kept] / sizes[:kept]).T * len(samples) ** 0.5
        self._down.weight.zero_()[:kept] = whitening.bfloat16()  # as an adapter may be saved
        for key, (features, inputs) in encoded.items():
            self._keep(key, (*features, self._reading(inputs)))

    def _keep(self, key: bytes, features: Features) -> None:
        self._engine.features.put(key, features, sum(part.nbytes for part in features))

    def _untuned(self, frames: Sequence[Frame]) -> list[tuple[Features, Tensor]]:
        """Each frame's features without the adapter, and the connector's input for each token."""
        seen: list[tuple[Tensor, Tensor]] = []

        def plain(_: object, args: tuple[Tensor], __: object) -> Tensor:
            seen.append((args[0], output := self._layer.base_layer(args[0])))
            return output

        with self._layer.register_forward_hook(plain):
            encoded = self._encode(frames)
        inputs, outputs = (
            torch.cat([part.flatten(0, -2) for part in parts]).chunk(len(frames))
            for parts in zip(*seen, strict=True)
        )
        return [
            (features, x[_order(y, features[0])].float())
            for features, x, y in zip(encoded, inputs, outputs, strict=True)
        ]

    def _reading(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self._down.weight.to(inputs))

    def _with_readings(self, frames: Sequence[Frame]) -> list[Features]:
        return [(*features, self._reading(x)) for features, x in self._untuned(frames)]

    def _joined(self, frames: Sequence[Features]) -> Any:
        return self._join(
            [(tokens + self._up(read).to(tokens), *rest) for tokens, *rest, read in frames]
        )
