"""What the commands that tune an adapter share: the run folder, and a look at each checkpoint."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from agents import Agent
from agents.lm.peft_adapters import CONFIG_FILE, refuse_adapter
from eval.core.folders import open_folder
from eval.core.methods.patching import vote
from eval.core.methods.verdict import auroc, contrast
from eval.core.options import RunOptions
from interventions.interchange import Twins
from interventions.recording import sites_of
from probes import Activations, fit
from relay_runs.folder import Run
from relay_runs.work import produce

Loader = Callable[[str, RunOptions], dict[str, Agent]]
"""From a model's name, to a team with that model in its one role."""


@contextmanager
def tuned(
    command: str,
    options: Any,
    config: Mapping[str, Any],
    load: Loader,
    check: Callable[[Any], Sequence[str]],
    train: Callable[[Run, Any], None],
) -> Iterator[tuple[Run, dict[str, Agent]]]:
    """Open a run, and `train` its adapter unless that is done. Yields it with the tuned model.

    `check` refuses a model that does not suit, before there is a folder, or gives its warnings.
    """
    refuse_adapter(options.agent)
    [role] = base = load(options.agent, options.run)
    with open_folder(command, options.run, config, base, check(base[role])) as run:
        unit = {run.path / CONFIG_FILE: base.pop(role)}
        produce(run, "Tuning", unit, lambda agents: train(run, agents[0]))
        del unit
        gc.collect()  # the saved adapter is what is tested, and two models may not fit
        yield run, load(str(run.path), replace(options.run, out=run.path))


def checkpoint_scores(twins: Twins, held_out: int) -> dict[str, float]:
    """Is the belief decodable, and is it used? Probes are fitted beyond the `held_out` pairs."""
    sites = sites_of(twins.agent, None)
    recorded = [twins.activations(pair, sites) for pair in range(len(twins.pairs))]
    probes = fit(Activations.join(recorded[held_out:]))
    right = [
        (vote(probes, {site: clips.values[site][k] for site in probes.top}) > 0) == clips.labels[k]
        for clips in recorded[:held_out]
        for k in range(len(clips))
    ]
    unseen, seen = twins.margins(pairs=range(held_out)).swapaxes(0, 1)
    figures = {
        "probe_accuracy": np.mean(right),
        "answer_auroc": auroc(seen[:, 0], unseen[:, 0]),
        "clip_effect_T": contrast(seen - unseen).mean(),
    }
    return {name: round(float(value), 6) for name, value in figures.items()}
