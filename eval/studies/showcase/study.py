"""Two models are probed and played, and a belief is written into one of them."""

import gc
from dataclasses import replace
from functools import partial
from typing import Any

from agents import NO_EDIT, Agent
from agents.lm.gradients import fast_engine
from eval.core import statistics
from eval.core.cases import twins_of
from eval.core.conditions import random_controls
from eval.core.episodes import episodes_of
from eval.core.folders import kept, open_folder
from eval.core.methods.probing import kept_probes
from eval.core.methods.subspaces import interchange_rows, record
from eval.core.methods.writing import in_order, play_both_rules, write_conditions
from eval.core.options import ONE_FRAME, stored
from eval.core.playing import play_baselines
from eval.core.teams import load_team
from eval.core.twins import cell_rates
from eval.studies.showcase.options import Showcase
from interventions.interchange import Twins, follows_written, locations
from interventions.learning import learn
from interventions.recording import sites_of
from probes import Activations, ProbeSet, fit
from probes.defaults import STEPS
from probes.probe_set import FILE_NAME
from relay_runs.folder import Run
from relay_runs.progress import progress, say

ROLE, STOCK = "holder_0", "stock model"
PAIRS_TABLE = "pairs"
RANDOM = 2
_EPISODES_AT_ONCE = 2  # so that a slow machine still shows progress


def showcase(options: Showcase) -> Run:
    config = {**stored(options), "agent": {ROLE: options.tuned}, "role": ROLE}
    names = {STOCK: options.stock, ROLE: options.tuned}
    say(f"Loading {options.stock}, stock and tuned. The first run downloads it.")
    models = load_team(names, options.vlm, options.run, ONE_FRAME)
    [location] = locations(models[ROLE], "residual", [options.layer], [options.tokens])
    with open_folder("showcase", options.run, config, models) as run:
        # Tuning leaves the vision tower alone, so each frame is encoded once for both.
        fast_engine(tuned := models[ROLE]).features = fast_engine(models[STOCK]).features
        _watched(run, "stock", models[STOCK])
        unedited = [replace(NO_EDIT, name=STOCK)]
        play_both_rules(run, {ROLE: models.pop(STOCK)}, unedited, _EPISODES_AT_ONCE)
        gc.collect()  # learning needs the room, and a model refers to itself
        fitting, test = _watched(run, "tuned", tuned)

        def learned() -> ProbeSet:
            record(fitting, [location], "Recording the tuned model")
            with progress("Learning where its belief is used", STEPS) as advance:
                return learn(
                    fitting, location, options.rank, seed=options.run.seed, advance=advance
                )

        probes = kept_probes(run, "Learning", FILE_NAME, learned)
        interchange_rows(run, test, probes, 1, {}, PAIRS_TABLE)
        writes = write_conditions(run, probes)
        conditions = in_order(writes, random_controls([*writes.values()], RANDOM, options.run.seed))
        play_both_rules(run, {ROLE: tuned}, conditions, _EPISODES_AT_ONCE)
        episodes = episodes_of(config, options.episodes)
        play_baselines(run, {}, episodes, options.episodes)
    return run


def _watched(run: Run, name: str, model: Agent) -> tuple[Twins, Twins]:
    """The pairs to fit on and the held-out ones, once the model has been probed on them."""
    count = run.options["pairs"]
    fitting = twins_of(run, model, count, "fit")
    both = fitting, twins_of(run, model, count // 2, "test", fitting)
    kept(run, f"Probing the {name} model", f"{name}.json", partial(_probed, name, *both))
    return both


def _probed(name: str, fitting: Twins, test: Twins) -> dict[str, Any]:
    """A probe's held-out accuracy on the model's heads, and its answers to the same clips."""
    sites, recorded = sites_of(test.agent, "head"), []
    with progress(
        f"Reading the {name} model's heads", len(fitting.pairs) + len(test.pairs)
    ) as advance:
        for twins in (fitting, test):
            for pair in range(len(twins.pairs)):
                recorded.append(twins.activations(pair, sites, cell=0))
                advance(1)
    held_out = Activations.join(recorded[len(fitting.pairs) :])
    reader = fit(Activations.join(recorded), test_families=set(held_out.families)).reader
    right = (reader.read(held_out.values) > 0.5) == held_out.labels
    return {
        "probe": statistics.rate(right.tolist(), held_out.families.tolist()),
        "right": cell_rates(follows_written(-test.margins()), [pair.family for pair in test.pairs]),
    }
