"""Writing a belief in closed loop, both ways and under both rules, beside its controls."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import NO_EDIT, Agent, Condition, Request
from agents.protocol import abilities_of
from eval.core.cases import belief_names, twins_of
from eval.core.conditions import control, offset_controls, random_controls
from eval.core.episodes import episodes_of, world_of
from eval.core.methods.options import SteerOptions
from eval.core.methods.probing import kept_probes
from eval.core.methods.steering import margin_fault
from eval.core.methods.subspaces import SHUFFLED_FILE, closed_loop_requests
from eval.core.noise import measure_noise, under
from eval.core.options import refuse_changed
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from interventions import write
from probes import ProbeSet
from probes.defaults import BY_PROBE_FILE
from probes.probe_set import FILE_NAME, Reader
from relay_env import Episode
from relay_runs.folder import Run

OTHER_RULE = {"usual": "reversed", "reversed": "usual"}


def require_writing_options(options: SteerOptions) -> None:
    """A write has one strength and one place, and no bridge stands beside it."""
    shared = ("random", "bridge", "validation_episodes", "steps", "event")
    usual = SteerOptions(**{name: getattr(options, name) for name in shared})
    refuse_changed(options, usual, "does not go with a trace or a learned subspace")


def _rival(run: Run, source: Path, name: str) -> ProbeSet | None:
    """The control that lies beside the probes at `source`. The run keeps a copy of it."""
    file = (source if source.is_dir() else source.parent) / name
    if file.is_file() or (run.path / name).is_file():
        return kept_probes(run, "Copying the control", name, lambda: ProbeSet.load(file))
    run.warn(f"There is no {name} beside the probes, so that control is left out.")
    return None


def write_beliefs(
    run: Run,
    team: Mapping[str, Agent],
    probes: ProbeSet,
    source: Path,
    options: SteerOptions,
    batch_size: int,
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline.

    Beside the `source` of the probes lies a further control: for a learned subspace, one learned on
    shuffled labels; for a trace, the write at the heads with the best probes.
    """
    agent, count = team[role := run.options["role"]], math.ceil(options.validation_episodes / 2)
    probes.save(run.path / FILE_NAME)
    twins = twins_of(run, agent, count, "validation")
    writes = write_conditions(run, probes, **options.when)
    controls = random_controls([*writes.values()], options.random, run.options["seed"])
    kind, file = ("probe heads", BY_PROBE_FILE) if probes.traced else ("shuffled", SHUFFLED_FILE)
    if rival := _rival(run, source, file):
        controls += [
            control(written, kind, write(rival.transferred(agent), written.fields["written"]).edits)
            for written in writes.values()
        ]

    def against(written: Condition) -> list[Request]:
        """The validation clips that hold the other belief."""
        return closed_loop_requests(twins)[1 - written.fields["written"] :: 2]

    if not margin_fault(run, agent):
        controls += offset_controls(run, agent, writes, against)
    controls.sort(key=lambda control: not control.fields["written"])  # each write's together
    conditions = [NO_EDIT, *writes.values(), *controls]
    measure_noise(run, agent, lambda: under(closed_loop_requests(twins), conditions))
    clips = len(world_of(run.options).twins_of(role, 0)) * len(probes.source["families"]["fit"])
    fitting = episodes_of(run.options | {"seed": probes.source["seed"]}, clips, "fit")
    episodes = held_out(run, agent, fitting, episodes_of(run.options, run.options["episodes"]))
    play_both_rules(run, team, episodes, conditions, batch_size)
    play_baselines(run, team, episodes, batch_size)


def write_conditions(
    run: Run, probes: ProbeSet, edit: str = "write", **when: Any
) -> dict[str, Condition]:
    """The write of each belief, by its name. `when` holds `steps` and `event`, or neither."""
    where = {"role": run.options["role"], **when}
    return {
        word: write(
            probes, belief, f"{edit} {word}", fields={"edit": edit, "written": belief}, **where
        )
        for belief, word in belief_names(run).items()
    }


def play_both_rules(
    run: Run,
    team: Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition],
    batch_size: int,
    reader: Reader | None = None,
) -> None:
    """Under the run's own rule, then under the other one, if the world has a setting `rule`.

    A rule changes only the prompt, so the rows of both replay in the run's world. A `reader`
    was fitted under the run's own prompt, and reads only there.
    """
    options, names = run.options, {episode.name for episode in episodes}
    description = f"Playing {conditions[0].name if len(conditions) == 1 else 'the edits'}"
    play(run, team, episodes, conditions, batch_size, description, reader=reader)
    other = OTHER_RULE.get(world_of(options).settings.get("rule", ""))
    if other and abilities_of(team[options["role"]]).questions:
        renamed = [
            replace(
                usual, name=f"{usual.name}, {other} rule", fields={**usual.fields, "rule": other}
            )
            for usual in conditions
        ]
        turned = {**options, "set": {**options.get("set", {}), "rule": other}}
        episodes = [one for one in episodes_of(turned, options["episodes"]) if one.name in names]
        play(run, team, episodes, renamed, batch_size, f"{description}, {other} rule")
