"""`relay probe --along`: from which step on can a label's value at the decision be read?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from agents import Agent, Request
from agents.protocol import control_of, shown
from agents.runner import answered
from agents.sight import digest
from eval.core.methods.options import MIN_EPISODES, ProbeOptions
from eval.studies.probing.report import ALONG
from interventions.recording import Moment, gathered, sites_of, thumbnail
from probes import Activations, fit
from relay_env import Episode, InputError
from relay_env.pairs import label, to_decision
from relay_runs.folder import Row, Run
from relay_runs.work import fill, produce

MOST_STEPS = 32


def probe_along(run: Run, agent: Agent, episodes: Sequence[Episode], options: ProbeOptions) -> None:
    """A row for each label and each step before the decision that half of the episodes have."""
    role, labels = run.options["role"], [options.label, *filter(None, [options.apart])]
    files = {run.path / ALONG / f"{episode.name}.safetensors": episode for episode in episodes}

    def save(batch: Sequence[Episode]) -> None:
        [episode] = batch
        activations = _recorded(agent, episode, role, labels, options)
        activations.save(run.path / ALONG / f"{episode.name}.safetensors")

    produce(run, "Recording each step", files, save)
    recorded = cache(lambda: Activations.join([Activations.load(file) for file in files]))

    def row(name: str, back: int) -> Row:
        samples = recorded().take(recorded().extras["back"] == back)
        samples = replace(samples, labels=samples.extras[f"label {name}"])
        row = {"label": name, "steps_before": back, "episodes": len(samples)}
        try:
            scores = fit(samples, seed=42 + run.options["seed"], method=options.method).scores
        except InputError:  # the label does not vary enough among the episodes that are this long
            return row
        repeats = {name: scores[name] for name in ("test_repeats", "test_left_out")}
        return row | repeats | {name: scores["intervals"][name] for name in ("reader", "pixels")}

    counts = np.bincount(recorded().extras["back"])
    steps = np.flatnonzero(counts >= max(MIN_EPISODES, len(episodes) / 2)).tolist()
    fill(
        run,
        "Probing each step",
        list(product(labels, steps)),
        lambda batch: [row(*unit) for unit in batch],
        key=("label", "steps_before"),
        keys_of=lambda unit: [unit],
        table=ALONG,
    )
    if repeating := [row for row in run.rows(ALONG) if row.get("test_repeats")]:
        outcome = "Their scores leave those out"
        if counted := sum(not row["test_left_out"] for row in repeating):
            outcome += f", but for {counted} that would have too few, and are not held out"
        run.warn(
            f"Episodes begin alike, so {len(repeating)} of the probes by step met test samples in "
            f"fitting. {outcome}."
        )


def _recorded(
    agent: Agent, episode: Episode, role: str, labels: Sequence[str], options: ProbeOptions
) -> Activations:
    """The sites after each view, as if the decision's question were asked right then."""
    clip, world = to_decision(episode, role, options.when)
    if not (question := world.turn(role, control_of(agent)).question):
        raise InputError(f"this agent is asked nothing when `{options.when}` first holds")
    sites, memory, moments = sites_of(agent, options.kind), agent.start(role), []
    for step, view in enumerate(clip, 1):
        [memory] = agent.observe([memory], [shown(agent, view, view.truth or {})])
        request, history = Request(memory, question, record=sites), (v.key for v in clip[:step])
        moments.append(Moment(request, 0, episode.family, view, history=digest(history)))
    moments = moments[-MOST_STEPS:]
    decisions = answered(agent, [moment.request for moment in moments])
    extras: dict[str, Any] = {
        "back": np.arange(len(moments))[::-1].copy(),
        "pixels": np.stack([thumbnail(moment.view) for moment in moments]),
        **{f"label {name}": np.full(len(moments), label(clip, name)) for name in labels},
    }
    samples = gathered(agent, sites, moments, decisions, {}, controls=False)
    return replace(samples, extras=extras | {"shown": samples.extras["shown"]})
