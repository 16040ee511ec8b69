"""Two stories. In Relay Chain two models are probed and played, and a belief is written into one of
them in two ways. In the witness world, a partner's belief and reality are written apart."""

import gc
from dataclasses import replace
from typing import Any

from agents import NO_EDIT, Agent
from agents.lm.gradients import fast_engine
from agents.shipped import TUNED_WITNESS
from eval.chaining import Step, start
from eval.core.cases import twins_of
from eval.core.conditions import control, random_controls, random_like
from eval.core.episodes import episodes_of
from eval.core.folders import kept, open_folder
from eval.core.methods.probing import fitted_on_twins, kept_probes
from eval.core.methods.subspaces import interchanges, record, write_rows
from eval.core.methods.tracing import surveyed, traced_write
from eval.core.methods.writing import play_both_rules, write_conditions
from eval.core.options import ONE_FRAME, by_name, stored
from eval.core.playing import play_baselines
from eval.core.teams import load_team
from eval.core.twins import cell_rates
from eval.report.publishing import publish
from eval.studies.showcase.options import Showcase
from interventions.interchange import Location, Twins, follows_written, locations
from interventions.learning import learn
from interventions.recording import sites_of
from probes import ProbeSet
from probes.defaults import STEPS, TRACED_FILE
from probes.intervals import intervals
from probes.probe_set import FILE_NAME, Reader
from relay_runs.folder import Run
from relay_runs.identity import RELEASED
from relay_runs.progress import progress, say

ROLE, STOCK = "holder_0", "stock model"
PAIRS_TABLE, WITNESS = "pairs", "witness"
_RANK_PAIRS, _VALIDATION_PAIRS = 2, 3
_AT_ONCE = 2  # episodes or pairs, so that a slow machine still shows progress


def showcase(options: Showcase) -> Run:
    """The witness world's story is a run folder inside this one."""
    config = {**stored(options), "agent": {ROLE: options.tuned}, "role": ROLE}
    names = {STOCK: options.stock, ROLE: options.tuned}
    say(f"Loading {options.stock}, stock and tuned. The first run downloads it.")
    models = load_team(names, options.vlm, options.run, ONE_FRAME)
    [location] = locations(models[ROLE], "residual", [options.layer], [options.tokens])
    with open_folder("showcase", options.run, config, models) as run:
        _crossing(run, models, location, options)
        models.clear()
        if options.witness and not run.options.get(RELEASED):
            publish(start(run, _witness(options)))
    return run


def _witness(options: Showcase) -> Step:
    sizes: dict[str, Any] = {"pairs": options.pairs // 2, "episodes": options.episodes}
    if options.witness == TUNED_WITNESS:
        sizes["writes"] = TUNED_WITNESS
    else:
        sizes["fit_pairs"] = sizes["learning_steps"] = options.pairs
    world = {"agent": (options.witness,), "world": "witness", "set": ("ask=reality",)}
    model = {name: getattr(options.vlm, name) for name in ("device", "dtype", "engine")}
    return Step("dissociate", WITNESS, by_name(options.run) | model | world | sizes)


def _crossing(run: Run, models: dict[str, Agent], location: Location, options: Showcase) -> None:
    episodes, seed = episodes_of(run.options, options.episodes), options.run.seed
    # Tuning leaves the vision tower alone, so each frame is encoded once for both.
    fast_engine(tuned := models[ROLE]).features = fast_engine(models[STOCK]).features
    reader, unedited = _probed(run, "stock", models[STOCK])[0], [replace(NO_EDIT, name=STOCK)]
    play_both_rules(run, {ROLE: models.pop(STOCK)}, episodes, unedited, _AT_ONCE, reader)
    gc.collect()  # learning needs the room, and a model refers to itself
    reader, fitting, validation, test = _probed(run, "tuned", tuned)

    def learned() -> ProbeSet:
        record(fitting, [location], "Recording the tuned model")
        with progress("Learning where its belief is used", STEPS) as advance:
            return learn(fitting, location, options.rank, seed=seed, advance=advance)

    probes = kept_probes(run, "Learning", FILE_NAME, learned)
    write_rows(run, test, interchanges(run, test, probes, 1), location.tokens, PAIRS_TABLE)
    writes = [*write_conditions(run, probes).values()]
    conditions = [NO_EDIT, *writes, *random_controls(writes, 1, seed)]
    if not run.options.get(RELEASED):  # such a folder is finished without a trace
        ranking = surveyed(run, fitting, "head", _RANK_PAIRS).ranking
        heads = traced_write(run, TRACED_FILE, fitting, validation, ranking)
        crossed, not_crossed = write_conditions(run, heads, "heads").values()
        chance = control(crossed, "random heads", [random_like(crossed.edits[0], seed)])
        conditions += [crossed, not_crossed, chance]
    play_both_rules(run, {ROLE: tuned}, episodes, conditions, _AT_ONCE, reader)
    play_baselines(run, {}, episodes, options.episodes)


def _probed(run: Run, name: str, model: Agent) -> tuple[Reader, Twins, Twins, Twins]:
    """A probe on the model's heads, and the pairs to fit on, to choose on and to test on."""
    count, sites = run.options["pairs"], sites_of(model, "head")
    fitting = twins_of(run, model, count, "fit")
    validation = twins_of(run, model, _VALIDATION_PAIRS, "validation")
    test = twins_of(run, model, count // 2, "test", fitting, validation)
    families, both = [pair.family for pair in test.pairs], fitting.of([*fitting.pairs, *test.pairs])

    settings: dict[str, Any] = {"cell": 0, "pixels": True, "test_families": set(families)}
    probes = fitted_on_twins(run, both, sites, _AT_ONCE, name, **settings)

    def scores() -> dict[str, Any]:
        read, right = intervals(probes), cell_rates(follows_written(-test.margins()), families)
        return {"probe": read["reader"], "pixels": read["pixels"], "right": right}

    kept(run, f"Questioning the {name} model", f"{name}.json", scores)
    return probes.reader, fitting, validation, test
