"""Writing a belief in closed loop, both ways and under both rules, beside its controls."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import NO_EDIT, Agent, Condition, Edit
from agents.protocol import abilities_of
from eval.core.episodes import episodes_of, world_of
from eval.core.folders import kept
from eval.core.noise import measure_noise, under
from eval.core.options import refuse_changed
from eval.core.playing import play, play_baselines
from eval.studies.probing.learned import (
    SHUFFLED_FILE,
    closed_loop_requests,
    kept_probes,
    quiz_of,
    twins_of,
)
from eval.studies.steering.conditions import margin_fault
from eval.studies.steering.options import SteerOptions
from interventions import Shift, random_swap, swap, write
from interventions.bridging import margins
from interventions.interchange import Twins
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_runs.folder import Run

OTHER_RULE = {"usual": "reversed", "reversed": "usual"}


def belief_names(run: Run) -> dict[bool, str]:
    """What the two beliefs are called in the names of conditions."""
    without, held = quiz_of(run).beliefs
    return {True: held, False: without}


def require_writing_options(options: SteerOptions) -> None:
    """A write has one strength and one place, and no bridge stands beside it."""
    shared = ("random", "bridge", "validation_episodes", "steps", "event")
    usual = SteerOptions(**{name: getattr(options, name) for name in shared})
    refuse_changed(options, usual, "does not go with a learned subspace")


def shuffled_control(run: Run, source: Path) -> ProbeSet | None:
    """The subspace that was learned on shuffled labels. The run keeps a copy of it."""
    file = (source if source.is_dir() else source.parent) / SHUFFLED_FILE
    if file.is_file() or (run.path / SHUFFLED_FILE).is_file():
        return kept_probes(run, "Copying the control", SHUFFLED_FILE, lambda: ProbeSet.load(file))
    run.warn(f"There is no {SHUFFLED_FILE} beside the probes, so that control is left out.")
    return None


def write_beliefs(
    run: Run,
    team: Mapping[str, Agent],
    probes: ProbeSet,
    shuffled: ProbeSet | None,
    options: SteerOptions,
    batch_size: int,
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline."""
    agent, count = team[run.options["role"]], math.ceil(options.validation_episodes / 2)
    probes.save(run.path / FILE_NAME)
    twins = twins_of(run, agent, count, "validation")
    conditions = write_conditions(
        run,
        probes,
        options.random,
        shuffled and shuffled.transferred(agent),
        None if margin_fault(run, agent) else _offsets(run, twins, probes),
        steps=options.window(),
        event=options.event,
    )
    measure_noise(run, agent, lambda: under(closed_loop_requests(twins), conditions))
    play_both_rules(run, team, conditions, batch_size)
    play_baselines(run, team, episodes_of(run.options, run.options["episodes"]), batch_size)


def write_conditions(
    run: Run,
    probes: ProbeSet,
    random: int,
    shuffled: ProbeSet | None = None,
    offsets: Mapping[str, float] | None = None,
    **when: Any,
) -> list[Condition]:
    """No edit, the two writes, and each write's controls.

    Args:
        random: How many random subspaces of the same rank and norm stand beside each write.
        shuffled: A subspace that was learned on shuffled labels.
        offsets: Constants to add to the answer's margin, by the belief's name.
        **when: `steps` and `event`, as for any `Condition`.
    """
    role, seed = run.options["role"], 1000 * run.options["seed"]
    writes, controls = [], []
    for belief, word in belief_names(run).items():
        fields = {"edit": "write", "written": belief}
        writes.append(
            base := write(probes, belief, f"write {word}", role=role, fields=fields, **when)
        )
        changes: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
            f"random {word} #{draw + 1}": (
                {"edits": random_swap(swap(probes, belief), seed + draw)},
                {"edit": "random", "draw": draw + 1},
            )
            for draw in range(random)
        }
        if shuffled:
            changes[f"shuffled {word}"] = {"edits": swap(shuffled, belief)}, {"edit": "shuffled"}
        if offsets:
            changes[f"offset {word}"] = {"edits": (), "offset": offsets[word]}, {"edit": "offset"}
        controls += [
            replace(base, name=name, fields=fields | own, **change)
            for name, (change, own) in changes.items()
        ]
    return [NO_EDIT, *writes, *controls]


def _offsets(run: Run, twins: Twins, probes: ProbeSet) -> dict[str, float]:
    """Each write's mean effect on the margin, on validation clips that hold the other belief."""

    def measure() -> dict[str, Any]:
        offsets = {}
        for belief, word in belief_names(run).items():
            requests = closed_loop_requests(twins)[1 - belief :: 2]
            edits: list[Edit] = [Shift({}), swap(probes, belief)]
            plain, edited = margins(twins.agent, requests, edits, probes.source["token"])
            offsets[word] = float((edited - plain).mean())
        return {"offsets": offsets}

    return dict(kept(run, "Measuring the offsets", "offsets.json", measure)["offsets"])


def play_both_rules(
    run: Run, team: Mapping[str, Agent], conditions: Sequence[Condition], batch_size: int
) -> None:
    """Under the run's own rule, then under the other one, if the world has a setting `rule`.

    A rule changes only the prompt, so the rows of both replay in the run's world.
    """
    options, count = run.options, run.options["episodes"]
    description = f"Playing {conditions[0].name if len(conditions) == 1 else 'the edits'}"
    play(run, team, episodes_of(options, count), conditions, batch_size, description)
    other = OTHER_RULE.get(world_of(options).settings.get("rule", ""))
    if other and abilities_of(team[options["role"]]).questions:
        renamed = [
            replace(own, name=f"{own.name}, {other} rule", fields={**own.fields, "rule": other})
            for own in conditions
        ]
        episodes = episodes_of({**options, "set": {**options.get("set", {}), "rule": other}}, count)
        play(run, team, episodes, renamed, batch_size, f"{description}, {other} rule")
