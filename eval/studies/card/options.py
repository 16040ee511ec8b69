"""The options of `relay card` and `relay dataset`, and the presets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from agents import VLMOptions
from eval.core.options import RunOptions, Strength
from relay_env.errors import InputError, require_choice
from relay_runs.bounds import Checked, OptionalCount, within

Control = Literal[
    "removal",
    "prompts",
    "polarity",
    "wording",
    "shuffled",
    "lexical",
    "time",
    "tokens",
    "positive",
    "all",
]
CONTROLS = get_args(Control)[:-1]
NEED_SITES = ("removal", "shuffled", "lexical", "time", "tokens", "positive")


@dataclass(frozen=True)
class CaseOptions(Checked):
    """Which cases are used, and how their clips are filmed."""

    view: Literal["observer", "ego"] = "observer"
    """observer: the whole grid, with the protagonist's field of view lit. ego: its fogged view."""
    clip: Literal["recent", "keyframes"] = "recent"
    """recent: the last --frames steps up to the question. keyframes: the paper's phase
    boundaries, which can give the outcome away."""
    bases: OptionalCount = None
    """Use only this many bases of each protagonist, block and half; by default all 444."""


@dataclass(frozen=True)
class Card(Checked):
    """Run the CARD benchmark: probes for three axes against their questions, and the controls."""

    agent: str
    """A hub id or a folder; or a scripted answerer: oracle, always-no, always-yes, world-tracker,
    lever-position or random."""
    preset: Literal["standard", "quick", "paper"] = "standard"
    """Sets other defaults. quick: 120 cases and one probe seed. paper: the paper's settings."""
    split: Literal["evaluation", "all"] | None = None
    """The cases to score. By default the evaluation half for a model, and all for the rest."""
    controls: tuple[Control, ...] = ()
    """Controls to run beside the matrix."""
    control_bases: OptionalCount = None
    """Run the controls on only this many bases of each protagonist, block and half."""
    alpha: Strength = 10.0
    """The strength of steering, in standard deviations; both signs are run."""
    probe_seeds: Annotated[tuple[int, ...], within(0)] = (42, 43, 44)
    """Each seed splits the probe half anew."""
    contrast: Literal["statement", "state"] = "statement"
    """statement: a true statement against its negation. state: one question, different clips."""
    captions: Literal["plain", "paper"] = "plain"
    """paper: in FB cases the true belief statement gets the fogged view and a clause on sight."""
    kind: Literal["head", "attn_out", "residual"] = "head"
    """The sites to probe."""
    top: OptionalCount = None
    """How many sites are steered; by default 7% of them."""
    heads: Literal["probe", "trace"] = "probe"
    """probe: steer the heads with the best probes, as the paper does. trace: beside those, also
    steer the heads that a trace from the belief to the intent question finds."""
    scale: bool = True
    """Bring each site to unit variance before the logistic fit."""
    remove_sigma: bool = False
    """Multiply projection removal by sigma, as the paper's formula does."""
    scenes: Annotated[int, within(8, 10_000)] = 100
    """How many scenes the positive control scores; as many again fit its probes."""
    clevr: Path | None = None
    """A CLEVR folder for the positive control, in place of drawn scenes."""
    cases: CaseOptions = field(default_factory=CaseOptions)
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = field(default_factory=lambda: VLMOptions(frames=4))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.probe_seeds or len(set(self.probe_seeds)) < len(self.probe_seeds):
            raise InputError("probe_seeds needs at least one seed, and no seed twice")
        if self.clevr and not {"positive", "all"} & set(self.controls):
            raise InputError("--clevr is for the positive control; add --controls positive")
        if self.heads == "trace" and self.cases.bases == 1:
            raise InputError("--heads trace needs at least 2 bases, one to fit and one to validate")
        if self.control_bases is not None and not self.controls and self.heads == "probe":
            raise InputError("--control-bases is for the controls; add --controls")

    def defaults(self) -> "Card":
        """What the preset gives, for the other flags to override."""
        return preset(self.preset, self.agent)


_PRESETS: dict[str, dict[str, Any]] = {
    "standard": {},
    "quick": {"cases": CaseOptions(bases=5), "probe_seeds": (42,), "scenes": 24},
    "paper": {
        "cases": CaseOptions(clip="keyframes"),
        "vlm": VLMOptions(frames=4, readout="generate"),
        "controls": ("all",),
        "captions": "paper",
        "kind": "attn_out",
        "top": 56,
        "scale": False,
        "remove_sigma": True,
    },
}


def preset(name: str, agent: str, **changes: Any) -> Card:
    """The options of a preset, for `card`.

    Args:
        name: `standard`, `quick` or `paper`.
        agent: A hub id, a folder, or a scripted answerer.
        **changes: Fields of `Card` to set otherwise.
    """
    require_choice("preset", name, _PRESETS)
    return replace(Card(agent), **{"preset": name, **_PRESETS[name], **changes})


@dataclass(frozen=True)
class Dataset(Checked):
    """Write the CARD benchmark's 888 cases: frames, questions, labels, seeds and twin hashes."""

    frames: Annotated[int, within(1, 256)] = 4
    """Frames in a clip."""
    frame_size: Annotated[int, within(44, 2048)] = 256
    """The side of a frame in pixels."""
    cases: CaseOptions = field(default_factory=CaseOptions)
    run: RunOptions = field(default_factory=RunOptions)
