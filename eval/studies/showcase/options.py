"""The options of `relay demo`."""

from dataclasses import dataclass, field

from agents import VLMOptions
from eval.core.options import DEMO_MODEL, ONE_FRAME, RunOptions
from relay_env.errors import require_int


@dataclass(frozen=True)
class Showcase:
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
    rank: int = 1
    """The rank of the subspace, which is learned in the run."""
    pairs: int = 24
    """Pairs of clips to fit on. Half as many held-out ones test the probes and the subspace."""
    episodes: int = 16
    """Held-out episodes. Twins stand side by side."""
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = ONE_FRAME

    def __post_init__(self) -> None:
        require_int("pairs", self.pairs, 4)
        require_int("episodes", self.episodes, 1)
        require_int("rank", self.rank, 1)
