"""The options of the methods that several commands share."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from eval.core.options import Strengths
from relay_env.errors import InputError, require_int
from relay_env.stories.generator import ORDERS, ROUTES, VERBS
from relay_runs.bounds import Checked, Count, LearningRate, OptionalCount, within

MIN_RANDOM = 19
MIN_PAIRS = 8
MIN_EPISODES = 8  # four families: the fewest that fill the fit, selection and test sets

Goal = Literal["action", "belief", "reward"]
OBJECTIVES: tuple[Goal, ...] = get_args(Goal)
TUNING_STEPS = {"belief": 90, "action": 180, "reward": 60}


@dataclass(frozen=True)
class ProbeOptions(Checked):
    label: str = "belief"
    """The world's label to decode."""
    contrast: Literal["state", "statement"] = "state"
    """state: one prompt, different clips. statement: a true statement against its negation."""
    kind: str | None = None
    """The sites to probe. A VLM has head (the default), attn_out and residual."""
    top: OptionalCount = None
    """How many sites to keep for steering; by default 7% of them."""
    method: Literal["logistic", "mean-difference", "das"] = "logistic"
    """How each site's direction is found. das searches for the subspace in which the belief is
    used, by default in the residual stream; relay steer then writes into it."""
    scale: bool = True
    """Bring each site to unit variance before the logistic fit."""
    nonlinear: bool = False
    """Also score a small nonlinear probe on the top sites."""
    when: str | None = None
    """Record the steps on which this label is true, in place of the role's decisions."""
    apart: str | None = None
    """A second label, such as reality. Probe it too, then write each of the two in turn, and see
    which of the agent's answers change."""
    along: bool = False
    """Also probe each step before the decision, to show when the label becomes decodable."""


def span(flag: str, text: str) -> range:
    """From `A:B`, where B is not included and either may be left out."""
    match = re.fullmatch(r"([0-9]*):([0-9]*)", text)
    if not match or not (steps := range(int(match[1] or 0), int(match[2] or 2**31))):
        raise InputError(f"{flag} must be START:STOP with START below STOP, not {text!r}")
    return steps


@dataclass(frozen=True)
class SteerOptions(Checked):
    alpha: Strengths = (10.0,)
    """Strengths of the edit, in standard deviations. Each is run with both signs."""
    random: Annotated[int, within(0, 1000)] = 3
    """How many random directions stand beside each strength."""
    remove: Strengths = (1.0,)
    """Strengths of projection removal."""
    bridge: bool = True
    """Also run the bridge, which acts on the probe's reading."""
    validation_episodes: Count = 40
    """Episodes, apart from all others, on which the bridge and the logit offset are tuned."""
    tokens: Literal["last", "vision_end", "vision_end+last", "vision", "question", "all"] = "last"
    """Where the edits apply. The bridge always works at the last token."""
    steps: str | None = None
    """Edit only on steps START:STOP, counted from 0, such as 5:20 or 10:."""
    event: str | None = None
    """Edit only while this label is true."""

    def __post_init__(self) -> None:
        super().__post_init__()
        span("--steps", ":" if self.steps is None else self.steps)

    @property
    def when(self) -> dict[str, Any]:
        """The `steps` and the `event` of a `Condition`."""
        steps = None if self.steps is None else span("--steps", self.steps)
        return {"steps": steps, "event": self.event}


@dataclass(frozen=True, kw_only=True)
class PatchingOptions(Checked):
    probe_pairs: Annotated[int, within(MIN_PAIRS, 100_000)] = 64
    """The most pairs on which the probes are fitted."""
    random: Annotated[int, within(MIN_RANDOM, 1000)] = MIN_RANDOM
    """Random subspaces that the patch must beat."""
    kind: str | None = None
    """The sites to probe. A language model has head (the default), attn_out and residual."""
    top: OptionalCount = None
    """How many sites are patched; by default 7% of them."""


@dataclass(frozen=True)
class RoutingOptions(PatchingOptions):
    pairs: Annotated[int, within(MIN_PAIRS, 100_000)] = 32
    """Held-out pairs of clips for the test."""
    map_pairs: Annotated[int, within(0)] = 4
    """Pairs for the map of layers; 0 leaves it out."""
    map_layers: Count = 8
    """How many layers the map has, evenly spaced."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("map_pairs", self.map_pairs, 0, self.pairs)


@dataclass(frozen=True)
class GeneratorOptions:
    routes: tuple[str, ...] = ROUTES
    """In generated stories, a belief is stated, or derived from who was in the room."""
    orders: tuple[int, ...] = ORDERS
    """How deeply their beliefs are nested, from 1 to 3."""
    verbs: tuple[str, ...] = VERBS
    """The verb of their belief question: thinks, knows or none."""


@dataclass(frozen=True)
class TuneOptions(Checked):
    polish: Annotated[int, within(0)] = 30
    """Further steps for action, on hard clips that are sought in three times the layouts."""
    steady: bool = False
    """For action: compare clips of one episode, and bring in the four cells by degrees."""
    seeing: Annotated[int, within(0)] = 0
    """Cheap first steps in which two layers are taught the belief itself. They then stay fixed."""
    examples: Count = 16
    """Prompts in each step."""
    rate: LearningRate = 3e-3
    """The highest learning rate, for keys and values. The other maps get a tenth of it."""
    rank: Count = 8
    """The rank of the adapter."""
    layouts: Annotated[int, within(2)] = 600
    """Training episodes to draw clips from."""
    checkpoints: Count = 4
    """Adapters kept along the way. Each is probed and questioned on validation pairs."""
    checkpoint_pairs: Annotated[int, within(MIN_PAIRS // 2)] = 10
    """Pairs of clips for that; the probes get three times as many."""
