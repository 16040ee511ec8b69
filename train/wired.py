"""Small GRUs that are trained to hold the belief, and either to act on it or not."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agents.network import NetworkAgent, State
from relay_env import Question, View
from relay_env.chain import codes as c
from relay_env.pairs import CELLS, Clip, Pair, Quiz

WIDTH, STEPS, BATCH = 32, 300, 32
TARGET = 3.0  # logits
_KINDS = (c.CHANNEL_MAX[c.ROOM] + 1) * (c.CHANNEL_MAX[c.AGENTS] + 1)


def encode(views: Sequence[View], roles: Sequence[str] = ()) -> Tensor:
    """Which agents are seen in which rooms, and how far down the grid the holder stands."""
    cells = np.stack([view.array for view in views]).astype(np.int64)
    kinds = cells[..., c.ROOM] * (c.CHANNEL_MAX[c.AGENTS] + 1) + cells[..., c.AGENTS]
    present = np.zeros((len(views), _KINDS), np.float32)
    np.put_along_axis(present, kinds.reshape(len(views), -1), 1, axis=1)
    row = (cells[..., c.SIGHT] == c.SELF).any(axis=2).argmax(axis=1)
    return torch.tensor(np.c_[present, 2 * row / (cells.shape[1] - 1) - 1], dtype=torch.float32)


class Lessons:
    """The clips of some pairs as tensors, padded at the end."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        clips: list[Clip] = [clip for pair in pairs for clip in (pair.seen, pair.unseen)]
        self.inputs = nn.utils.rnn.pad_sequence([encode(clip) for clip in clips], batch_first=True)
        self.last = torch.tensor([len(clip) - 1 for clip in clips])
        self.belief = torch.tensor([1.0, -1.0] * len(pairs))
        self.place = self.inputs[torch.arange(len(clips)), self.last, -1]


def wired(lessons: Lessons, quiz: Quiz, acts_on_belief: bool, seed: int) -> NetworkAgent:
    """One state feeds a head for each cell, and a side head that answers the belief question.

    Without `acts_on_belief` the policy learns to go by where the holder stands, which is the same
    in both clips of a pair.
    """
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        gru, heads = nn.GRU(_KINDS + 1, WIDTH, batch_first=True), nn.Linear(WIDTH, len(CELLS) + 1)
        network = nn.ModuleList([gru, heads])
        optimiser = torch.optim.Adam(network.parameters(), 0.02)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
        reason = lessons.belief if acts_on_belief else lessons.place
        signs = torch.tensor([wording * rule for wording, rule in CELLS])
        targets = TARGET * torch.cat([reason[:, None] * signs, lessons.belief[:, None]], dim=1)
        for batch in torch.randint(len(targets), (STEPS, BATCH)):
            states = gru(lessons.inputs[batch])[0][torch.arange(BATCH), lessons.last[batch]]
            optimiser.zero_grad()
            nn.functional.mse_loss(heads(states), targets[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
    head_of = {question: k for k, question in enumerate((*quiz.cells, quiz.belief))}

    def update(inputs: Tensor, state: State) -> State:
        return {"h": gru(inputs[:, None], state["h"][None])[1][0]}

    def act(state: State, questions: Sequence[Question]) -> Tensor:
        margins = heads(state["h"])[range(len(questions)), [head_of[asked] for asked in questions]]
        return torch.stack([torch.zeros_like(margins), margins], dim=1)

    return NetworkAgent(
        network, update, act, {"h": WIDTH}, encode=encode, reads_questions=True, control="decision"
    )
