"""Imitation: a policy learns to take the actions of a world's expert."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from agents.checkpoint import (
    load_checkpoint,
    optimiser_tensors,
    restore_optimiser,
    save_checkpoint,
)
from agents.recurrent import Policy, as_grid, unpacked
from relay_env import Episode, InputError
from relay_env.world import expert_actions
from train.recipes import Schedule

_NO_ACTION = -1  # past an episode's end, or while it is another role's turn
_ASKED_WEIGHT = 0.3
_LOG_EVERY, _SAVE_EVERY = 10, 100


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """`index`, into the distinct `frames`, `actions` and `asked` are (steps, episodes).

    `asked` marks the steps on which the world has a question for the role.
    """

    frames: Tensor
    index: Tensor
    actions: Tensor
    asked: Tensor
    families: NDArray[np.int64]

    def take(self, episodes: NDArray[np.int64]) -> "Demonstrations":
        """Those episodes, with no frame or step that they do not need."""
        actions = self.actions[:, episodes]
        steps = int((actions != _NO_ACTION).any(dim=1).nonzero().max()) + 1
        used, index = self.index[:steps, episodes].unique(return_inverse=True)
        asked, families = self.asked[:steps, episodes], self.families[episodes]
        return Demonstrations(self.frames[used], index, actions[:steps], asked, families)


def demonstrate(episodes: Sequence[Episode], role: str) -> Demonstrations:
    """What `role` sees and does while the expert plays."""
    seen: dict[bytes, int] = {}
    played, family_ids = [], []
    for episode in episodes:
        world, steps = episode.start(), []
        while world.agents:
            frame, actions = as_grid(world.view(role).array), expert_actions(world)
            asked = world.turn(role, "decision").question is not None
            action = actions[role] if world.turn(role, "primitive").question else _NO_ACTION
            steps.append((seen.setdefault(frame.tobytes(), len(seen)), action, asked))
            world.step(actions)
        if any(action != _NO_ACTION for _, action, _ in steps):
            played.append(steps)
            family_ids.append(episode.seed)
    if not played:
        raise InputError(f"{role} has nothing to decide in these episodes")
    longest = max(map(len, played))
    padded = [steps + [(0, _NO_ACTION, False)] * (longest - len(steps)) for steps in played]
    index, taken, marks = torch.from_numpy(np.array(padded).T)
    families = np.unique(family_ids, return_inverse=True)[1]
    return Demonstrations(unpacked(seen, frame.shape), index, taken, marks.bool(), families)


def imitate(
    policy: Policy, shown: Demonstrations, schedule: Schedule, file: Path, seed: int = 0
) -> Iterator[dict[str, float]]:
    """Train `policy` in place, and yield the points of its learning curve.

    `file` appears when training is over. Until then a checkpoint lies beside it, from which the
    same call goes on. A batch depends on the seed and the step alone, so a run that was stopped
    ends with the same weights.
    """
    unfinished = file.with_name(f"unfinished-{file.name}")
    optimiser = torch.optim.Adam(policy.parameters(), betas=(0.9, 0.98), fused=True)
    done, recent = 0, []
    policy.adapt(shown.frames)
    if unfinished.exists():
        stored = load_checkpoint(unfinished)
        policy.load_state_dict(stored.weights)
        restore_optimiser(optimiser, stored.trainer)
        done = stored.progress["step"]
    for step in range(done + 1, schedule.updates + 1):
        batch = shown.take(_batch(shown.families, schedule, seed, step - 1))
        loss, faultless = _judge(policy, batch)
        optimiser.param_groups[0]["lr"] = schedule.rate(step - 1)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.step()
        recent.append((loss.item(), faultless))
        last = step == schedule.updates
        if last or step % _LOG_EVERY == 0:
            means, recent = np.mean(recent, axis=0).tolist(), []
            yield {"step": step, "loss": means[0], "episodes_matched": means[1]}
        if not last and step % _SAVE_EVERY == 0:
            state = policy.checkpoint(trainer=optimiser_tensors(optimiser), progress={"step": step})
            save_checkpoint(unfinished, state)
    save_checkpoint(file, policy.checkpoint(progress={"step": schedule.updates}))
    unfinished.unlink(missing_ok=True)


def _batch(
    families: NDArray[np.int64], schedule: Schedule, seed: int, step: int
) -> NDArray[np.int64]:
    """Every demonstration comes once in a pass, beside its twins.

    Twins differ only in what must be remembered, so the rest cancels out of the gradient.
    """
    size = schedule.episodes_per_update
    passes, number = divmod(step, -(-len(families) // size))
    places = np.random.default_rng([seed, passes]).permutation(len(families))[families]
    return np.argsort(places, kind="stable")[number * size : (number + 1) * size]


def _judge(policy: Policy, batch: Demonstrations) -> tuple[Tensor, float]:
    """The loss, and the share of episodes in which every action is the expert's.

    Steps with a question are few and decide the outcome, so they get a term of their own.
    """
    logits = policy(batch.frames, batch.index)
    losses = nn.functional.cross_entropy(
        logits.movedim(2, 1), batch.actions, ignore_index=_NO_ACTION, reduction="none"
    )
    loss = losses.sum() / (batch.actions != _NO_ACTION).sum()
    loss = loss + _ASKED_WEIGHT * losses[batch.asked].sum() / batch.asked.sum().clamp(min=1)
    right = (logits.argmax(-1) == batch.actions) | (batch.actions == _NO_ACTION)
    return loss, right.all(dim=0).float().mean().item()
