"""Any torch policy as an Agent. The named parts of its state are its sites."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.protocol import CONTROLS, Abilities, Decision, Request
from agents.sites import Placed, Seen, Site, require_fit, require_sites
from relay_env import InputError, Question, View
from relay_env.errors import require_choice

State = dict[str, Tensor]
"""Named vectors, each (batch, width)."""


@dataclass(frozen=True, eq=False)
class _Memory:
    role: str
    state: Mapping[str, Tensor]  # each (width,), on the CPU


def arrays(views: Sequence[View], roles: Sequence[str]) -> Tensor:
    """The observations as they are: (batch, ...) in uint8."""
    return torch.from_numpy(np.stack([view.array for view in views]))


class NetworkAgent:
    """Each step runs `update(inputs, state) -> state`, then the edits, then `act(state) -> logits`.

    `module` holds the weights. `state` gives each part's width; all start at zero. An edit to a
    part stays in the memory, unless the part is `fleeting`: one that `update` never reads.
    `encode(views, roles)` makes `update`'s inputs. With `reads_questions`, `act` also gets the
    batch's questions.
    """

    roles: tuple[str, ...] | None = None
    """The roles that it can play, if not all."""
    progress: Mapping[str, Any] = {}
    """For a stored policy, the `step` that its training reached, and its planned `steps`."""
    settings: Callable[[], dict[str, Any]] = dict
    """Gives what decides its answers apart from the weights, for `identity`."""

    def __init__(
        self,
        module: nn.Module,
        update: Callable[[Any, State], State],
        act: Callable[..., Tensor],
        state: Mapping[str, int],
        *,
        fleeting: Collection[str] = (),
        encode: Callable[[Sequence[View], Sequence[str]], Any] = arrays,
        reads_questions: bool = False,
        control: str = "primitive",
        temperature: float = 0.0,
        name: str | None = None,
    ) -> None:
        require_choice("control", control, CONTROLS)
        self.module, self.control = module.eval(), control
        self._update, self._act, self._encode = update, act, encode
        self.reads_questions, self._temperature = reads_questions, temperature
        self.name = name or type(module).__name__
        self.sites = {
            part: Site(part, "state", width, 0, index, persists=part not in fleeting)
            for index, (part, width) in enumerate(state.items())
        }
        require_sites(self.sites, fleeting)
        self._check = lru_cache(512)(lambda placed: require_fit(self.sites, placed.edit))

    @property
    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for _, weight in sorted(self.module.state_dict().items()):
            digest.update(weight.float().cpu().numpy().tobytes())
        identity = {"name": self.name, "control": self.control, "weights": digest.hexdigest()[:16]}
        return {**identity, "temperature": self._temperature, **self.settings()}

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            self.control, questions=self.reads_questions, gradients=True, roles=self.roles
        )

    @property
    def _device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    def start(self, role: str) -> _Memory:
        return _Memory(role, {part: torch.zeros(site.width) for part, site in self.sites.items()})

    def _batch(self, memories: Sequence[_Memory]) -> State:
        return {part: torch.stack([one.state[part] for one in memories]) for part in self.sites}

    def _placed(self, state: State) -> State:
        return {part: z.to(self._device) for part, z in state.items()}

    @torch.no_grad()
    def observe(self, memories: Sequence[_Memory], observations: Sequence[View]) -> list[_Memory]:
        if not memories:
            return []
        roles = [one.role for one in memories]
        inputs = self._encode(observations, roles)
        inputs = inputs.to(self._device) if isinstance(inputs, Tensor) else inputs
        state = self._update(inputs, self._placed(self._batch(memories)))
        wanted = {part: (len(roles), site.width) for part, site in self.sites.items()}
        if (shapes := {part: tuple(z.shape) for part, z in state.items()}) != wanted:
            raise InputError(f"`update` must return tensors of shapes {wanted}, not {shapes}")
        rows = zip(*(state[part].float().cpu().unbind() for part in self.sites), strict=True)
        return [
            _Memory(role, dict(zip(self.sites, row, strict=True)))
            for role, row in zip(roles, rows, strict=True)
        ]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        if not requests:
            return []
        require_sites(self.sites, {s for one in requests for s in (*one.record, *one.gradients)})
        plain = self._batch([one.memory for one in requests])
        edited = self._edited(plain, requests)
        with torch.no_grad():
            logits = unedited = self._logits(edited, requests)
            if edited is not plain:
                unedited = self._logits(plain, requests)
        kl = (unedited.exp() * (unedited - logits)).nansum(-1).clamp(min=0).tolist()
        slopes = self._slopes(edited, requests) if any(one.gradients for one in requests) else {}
        values, scores = {part: z.numpy() for part, z in edited.items()}, logits.numpy()
        return [
            Decision(
                scores[i],
                self._temperature,
                self._kept(one.memory, edited, i) if one.edits else None,
                {part: values[part][i] for part in one.record},
                {part: slopes[part][i].numpy() for part in one.gradients},
                kl[i],
            )
            for i, one in enumerate(requests)
        ]

    def log_probabilities(self, requests: Sequence[Request]) -> Tensor:
        """(requests, options), with gradients to the tensors of the requests' edits."""
        state = self._batch([request.memory for request in requests])
        return self._logits(self._edited(state, requests), requests)

    def _edited(self, plain: State, requests: Sequence[Request]) -> State:
        """Requests with the same edits go through them together, as a VLM's tokens do."""
        alike: dict[tuple[Placed, ...], list[int]] = defaultdict(list)
        for i, one in enumerate(requests):
            if one.edits:
                alike[tuple(one.edits)].append(i)
        if not alike:
            return plain
        edited = {part: z.clone() for part, z in plain.items()}
        for edits, rows in alike.items():
            for placed in edits:
                self._check(placed)
                for part in placed.edit.writes:
                    edited[part][rows] = placed.edit(part, edited[part][rows], Seen())
        return edited

    def _logits(self, state: State, requests: Sequence[Request]) -> Tensor:
        questions: list[Question] = [one.question for one in requests]
        logits = self._act(self._placed(state), *([questions] if self.reads_questions else []))
        for count in {len(one.options) for one in questions}:
            if logits.shape != (len(requests), count):
                raise InputError(
                    f"{self.name} scores {logits.shape[-1]} options, and its turn has {count} "
                    f"under {self.control} control; it may be made for another world or role"
                )
        return logits.cpu().double().log_softmax(-1)

    def _slopes(self, state: State, requests: Sequence[Request]) -> State:
        """The gradient of each request's margin."""
        leaves = {part: z.clone().requires_grad_() for part, z in state.items()}
        with torch.enable_grad():
            logits = self._logits(leaves, requests)
            total = (logits[:, -1] - logits[:, :-1].logsumexp(-1)).sum()
            slopes = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
        return dict(zip(leaves, slopes, strict=True))

    def _kept(self, memory: _Memory, edited: State, row: int) -> _Memory:
        lasting = {part: edited[part][row] for part, site in self.sites.items() if site.persists}
        return _Memory(memory.role, {**memory.state, **lasting})
