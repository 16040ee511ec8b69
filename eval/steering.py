"""`relay steer`: closed-loop conditions from a probe set, each beside its controls."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import interventions
from agents import NO_EDIT, Agent, Condition, Edit, VLMOptions
from eval.options import (
    RunOptions,
    WorldOptions,
    episodes_of,
    flat,
    map_text,
    require_label,
    started,
)
from eval.playing import play, play_baselines
from eval.team import cast, identities, load_team
from interventions import Bridge, Shift, bridging
from interventions.bridging import bridge_fault, calibration_requests, margins, reader_fault
from interventions.edits import has_other_sites
from interventions.recording import sites_of
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env import InputError
from relay_env.errors import require_int
from relay_runs.files import read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Run
from relay_runs.progress import say
from relay_runs.work import produce


@dataclass(frozen=True)
class SteerOptions:
    alpha: tuple[float, ...] = (10.0,)
    """Strengths of the edit, in standard deviations. Each is run with both signs."""
    random: int = 3
    """How many random directions stand beside each strength."""
    remove: tuple[float, ...] = (1.0,)
    """Strengths of projection removal."""
    bridge: bool = True
    """Also run the bridge, which acts on the probe's reading."""
    validation_episodes: int = 40
    """Episodes, apart from all others, on which the bridge and the logit offset are tuned."""
    tokens: Literal["last", "vision_end", "vision_end+last", "vision", "all"] = "last"
    """Where the edits apply. The bridge always works at the last token."""
    steps: str | None = None
    """Edit only on steps START:STOP, counted from 0, such as 5:20 or 10:."""
    event: str | None = None
    """Edit only while this label is true."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.alpha, *self.remove))):
            raise InputError("--alpha and --remove take finite numbers")
        require_int("random", self.random, 0, 1000)
        require_int("validation_episodes", self.validation_episodes, 1)
        self.window()

    def window(self) -> range | None:
        if self.steps is None:
            return None
        match = re.fullmatch(r"([0-9]*):([0-9]*)", self.steps)
        if not match or not (window := range(int(match[1] or 0), int(match[2] or 2**31))):
            raise InputError(
                f"--steps must be START:STOP with START below STOP, not {self.steps!r}"
            )
        return window


@dataclass(frozen=True)
class Steering:
    """Play held-out layouts under edits and their controls, beside the oracle and always-no."""

    agent: tuple[str, ...]
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probes: Path
    """A probe set: its file, or the folder of a run of relay probe."""
    episodes: int = 40
    """They alternate between the TB and FB twins of --role."""
    role: str | None = None
    """The role that is steered; by default the first, such as holder_0."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    transfer: bool = False
    """Accept a probe set that was fitted on other weights."""
    steer: SteerOptions = field(default_factory=SteerOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def steer(options: Steering) -> Run:
    probes = ProbeSet.load(options.probes)
    role = options.world.role(options.role)
    names = cast(options.agent, role, options.world.world)
    config = {
        **flat(options),
        "agent": names,
        "role": role,
        "layout": map_text(options.layout),
        "probes": _digest(probes),
    }
    require_label(episodes_of(config, options.episodes)[0], role, options.steer.event)
    team = load_team(names, options.vlm, options.run)
    agent = team[role]
    sites_of(agent, None)
    probes = probes.transferred(agent) if options.transfer else probes
    probes.check(agent)
    for name in ("frames", "frame_size", "role"):
        if probes.source.get(name, config[name]) != config[name]:
            say(
                f"Note: the probes were fitted with {name} {probes.source[name]}, "
                f"and this run has {config[name]}."
            )
    with started("steer", options.run, config, identities(team)) as run:
        probes.save(run.path / FILE_NAME)
        steered(run, team, probes, options.steer, options.run.batch_size)
    return run


def steered(
    run: Run, team: Mapping[str, Agent], probes: ProbeSet, options: SteerOptions, batch_size: int
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline."""
    role = run.options["role"]
    episodes = episodes_of(run.options, run.options["episodes"])
    conditions = conditions_of(run, team[role], probes, options)
    if options.bridge:
        if fault := bridge_fault(probes) or _margin_fault(run):
            say(f"The bridge is left out: {fault}.")
        else:
            conditions.append(
                Condition(
                    "bridge", [tuned_bridge(run, team, probes, options, batch_size)], role=role
                )
            )
    # A probe fitted under other prompts, or at another token, would read nonsense here.
    reader = None if reader_fault(probes) else probes.reader
    description = f"Playing {len(conditions)} conditions"
    play(run, team, episodes, conditions, batch_size, description, reader=reader)
    play_baselines(run, team, episodes, batch_size)


def _margin_fault(run: Run) -> str | None:
    return "the generate read-out gives no margin" if run.options["readout"] == "generate" else None


def conditions_of(
    run: Run, agent: Agent, probes: ProbeSet, options: SteerOptions
) -> list[Condition]:
    def condition(name: str, *edits: Edit, offset: float = 0.0) -> Condition:
        return Condition(
            name,
            edits,
            role=run.options["role"],
            tokens=options.tokens,
            steps=options.window(),
            event=options.event,
            offset=offset,
        )

    seed = 1000 * run.options["seed"]
    alphas = [
        sign * size
        for size in sorted({abs(one) for one in options.alpha} - {0})
        for sign in (-1, 1)
    ]
    added = {f"{alpha:+g}": interventions.add(probes, alpha) for alpha in alphas}
    found = [NO_EDIT, *(condition(f"add {name}", edit) for name, edit in added.items())]
    found += [
        condition(
            f"random {alpha:+g} #{k + 1}", interventions.random_directions(probes, alpha, seed + k)
        )
        for k in range(options.random)
        for alpha in alphas
    ]
    if has_other_sites(probes):
        found += [
            condition(f"other sites {a:+g}", interventions.random_sites(probes, a, seed))
            for a in alphas
        ]
    if not _margin_fault(run):
        offsets = _offsets(run, agent, added, options)
        found += [condition(f"offset {name}", offset=offset) for name, offset in offsets.items()]
    return found + [
        condition(f"remove {c:g}", interventions.remove(probes, c))
        for c in dict.fromkeys(options.remove)
    ]


def _offsets(
    run: Run, agent: Agent, edits: Mapping[str, Shift], options: SteerOptions
) -> dict[str, float]:
    """Each edit's mean effect on the margin: the constant that it has to do better than."""
    file = run.path / "offsets.json"

    def measure(_: object) -> None:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        requests = calibration_requests(agent, episodes, run.options["role"])
        unedited, *edited = margins(agent, requests, [Shift({}), *edits.values()], options.tokens)
        shifts = {
            name: float((one - unedited).mean()) for name, one in zip(edits, edited, strict=True)
        }
        write_json(file, {"format_version": FORMAT_VERSION, "offsets": shifts})

    produce(run, "Measuring the offsets", {file: None}, measure)
    return dict(read_json(file)["offsets"])


def tuned_bridge(
    run: Run, team: Mapping[str, Agent], probes: ProbeSet, options: SteerOptions, batch_size: int
) -> Bridge:
    file, role = run.path / bridging.FILE_NAME, run.options["role"]

    def tune(_: object) -> None:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        interventions.bridge(
            team[role], probes, episodes, role=role, partners=team, batch_size=batch_size
        ).save(file)

    produce(run, "Tuning the bridge", {file: None}, tune)
    return Bridge.load(file, probes)


def _digest(probes: ProbeSet) -> str:
    """Names a probe set by what is in it, wherever its file lies."""
    digest = hashlib.sha256(repr(probes.top).encode() + probes.reader.weights.tobytes())
    for probe in probes.probes.values():
        digest.update(probe.direction.tobytes())
    return digest.hexdigest()[:16]
