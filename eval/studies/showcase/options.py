"""The options of `relay demo`."""

from dataclasses import dataclass, field
from typing import Annotated

from agents import VLMOptions
from eval.core.options import DEMO_MODEL, ONE_FRAME, RunOptions
from relay_runs.bounds import Checked, Count, within


@dataclass(frozen=True)
class Showcase(Checked):
    """Write a belief into a real model, and see what becomes of its team.

    To probe and steer a model of your own, use relay steer --agent MODEL.
    """

    stock: str = DEMO_MODEL
    """The model before tuning: a hub id or a folder."""
    tuned: str = "tuned"
    """An adapter for it; by default the one that ships with this package."""
    layer: int = 4
    """Where the belief is written. This and the next two come from relay probe --method das."""
    tokens: str = "question"
    """The tokens that it is written at: vision or question."""
    rank: Count = 1
    """The rank of the subspace, which is learned in the run."""
    pairs: Annotated[int, within(4)] = 24
    """Pairs of clips to fit on. Half as many held-out ones test the probes and the subspace."""
    episodes: Count = 12
    """Held-out episodes. Twins stand side by side."""
    witness: str | None = "tuned-witness"
    """The model that acts on a false belief, in the witness world; None leaves that story out."""
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = ONE_FRAME
