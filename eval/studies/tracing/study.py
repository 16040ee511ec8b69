"""`relay trace`: rank all sites, confirm the best, and test the route on held-out pairs."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from agents import Agent
from eval.core.asking import fill_conditions
from eval.core.cases import twins_of
from eval.core.conditions import random_like
from eval.core.episodes import pairs_of, stored_with_world
from eval.core.folders import kept, open_folder
from eval.core.methods.probing import fitted_on_twins, kept_probes
from eval.core.methods.subspaces import measure_write_noise, write_rows
from eval.core.methods.tracing import surveyed, traced_write
from eval.core.options import WorldOptions, refuse_changed, stored
from eval.core.splits import held_out
from eval.core.teams import cast_alone, load_team
from eval.core.visibility import check_pairs
from eval.studies.tracing.options import Trace
from interventions import route
from interventions.interchange import Twins, Writer
from interventions.learning import class_means
from probes.defaults import BY_PROBE_FILE
from probes.probe_set import FILE_NAME
from relay_env.errors import InputError, require_int
from relay_env.pairs import Pair
from relay_env.stories import Story, generated
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from relay_env.stories.story import ROLE
from relay_runs.files import replacing, user_path, write_bytes
from relay_runs.folder import Row, Run

_SPLITS = {"fit": "fit_pairs", "validation": "validation_pairs", "test": "pairs"}
_CONFIRMED, _DRAWN, _NODES = 10, 6, 6  # sites: the best, some of the rest, and the diagram's


def trace(options: Trace) -> Run:
    """Run the study, or resume it."""
    stories, vlm = _stories(options), options.vlm
    files = clean_files(stories) if options.file else {}
    if pairs := _story_pairs(options, stories) if stories else {}:
        config: dict[str, Any] = stored(options) | {"role": ROLE, "agent": options.agent[0]}
        names = {ROLE: options.agent[0]}
        config["file"] = hashlib.sha256(files[CLEAN_FILE]).hexdigest()[:16] if files else None
        if not vlm.obs and any(story.images for story in stories):
            vlm = replace(vlm, obs="both")
    else:
        config = stored_with_world(options)
        names = config["agent"] = cast_alone(options.agent, config)
    checked = pairs["test"] if stories else pairs_of(config, options.pairs, "test")
    role = config["role"]
    team = load_team(names, vlm, options.run, config=None if stories else config)
    sites = route.traced_sites(team[role], options.kind)
    require_int("top", 1 if options.top is None else options.top, 1, len(sites))
    warnings = check_pairs(team[role], checked, role)
    with open_folder("trace", options.run, config, team, warnings) as run:
        for name, content in files.items():
            write_bytes(run.path / name, content)
        fit, validation, test = _twins(run, team[role], pairs)
        survey = surveyed(run, fit, options.kind, options.rank_pairs)
        kept(run, "Keeping the first prompt", "prompt.json", partial(_first_prompt, run, fit))
        _confirm(run, fit, sites, survey)
        by_probe = fitted_on_twins(run, fit, sites, 4, "probes", top=len(sites)).top
        traced = traced_write(run, FILE_NAME, fit, validation, survey.ranking, options.top)
        rival = partial(route.tuned_write, fit, validation, by_probe[: len(traced.top)])
        probed = kept_probes(run, "The same by probe accuracy", BY_PROBE_FILE, rival)
        measure_write_noise(run, validation, traced)
        _faithfulness(run, test, {"trace": survey.ranking, "probe accuracy": by_probe})
        written, seed = class_means(traced, fit), 1000 * options.run.seed
        writers: dict[str, Writer] = {"write": written, "probe heads": class_means(probed, fit)}
        writers["random"] = lambda pair, *rest: random_like(written(pair, *rest), seed + pair)
        write_rows(run, test, writers, traced.source["token"])
    return run


def _stories(options: Trace) -> list[Story]:
    """Those of the user's file, or generated ones for each split in turn. A world has none."""
    if not (options.file or options.stories):
        return []
    refuse_changed(options.world, WorldOptions(), "does not go with stories")
    if len(options.agent) != 1 or options.role not in (None, ROLE):
        raise InputError("stories have one reader; give --agent one name, and leave out --role")
    if not options.file:
        drawn = (generated(getattr(options, n), s, options.run.seed) for s, n in _SPLITS.items())
        return list(chain(*drawn))
    if stories := [one for one in read_stories(user_path(options.file)) if isinstance(one, Story)]:
        return stories
    raise InputError(f"a trace needs stories with two endings, and {options.file} has questions")


def _story_pairs(options: Trace, stories: Sequence[Story]) -> dict[str, list[Pair]]:
    """The pairs of each split. A file gives one story of each family, in a random order."""
    counts = {split: getattr(options, name) for split, name in _SPLITS.items()}
    if options.file:
        families = list({story.family: story for story in stories}.values())
        order = np.random.default_rng(options.run.seed).permutation(len(families))
        stories = [families[number] for number in order]
    if len(stories) < (needed := sum(counts.values())):
        raise InputError(
            f"the trace takes {needed} families of stories, and {options.file} has "
            f"{len(stories)}; lower --pairs, --fit-pairs or --validation-pairs"
        )
    pairs = (story.probed_pair() for story in stories)
    return {split: list(islice(pairs, count)) for split, count in counts.items()}


def _twins(run: Run, agent: Agent, stories: Mapping[str, Sequence[Any]]) -> list[Twins]:
    """Those to fit on, to choose on and to test on: of the `stories`, or else of the world."""
    if stories:
        quiz = replace(stories["fit"][0].quiz, wordings=("as written", "options swapped"))
        fit = Twins(agent, ROLE, quiz, stories["fit"])
        tested = held_out(run, agent, [*fit.pairs, *stories["validation"]], stories["test"])
        return [fit, fit.of(stories["validation"]), fit.of(tested)]
    fitting = [twins_of(run, agent, run.options[_SPLITS[s]], s) for s in ("fit", "validation")]
    return [*fitting, twins_of(run, agent, run.options["pairs"], "test", *fitting)]


def _first_prompt(run: Run, fit: Twins) -> dict[str, Any]:
    """What the page needs to lay the token map over it."""
    tokens, frames = route.token_layout(fit)
    for number, (_, _, pixels) in enumerate(frames):
        with replacing(run.path / "frames" / f"{number}.png") as scratch:
            Image.fromarray(pixels).save(scratch, "png")
    return {"tokens": tokens, "frames": [frame[:2] for frame in frames], "cells": fit.quiz.titles}


def _confirm(run: Run, fit: Twins, sites: tuple[str, ...], survey: route.Survey) -> None:
    """Exact patches of the best sites and of some others, and the paths among the very best."""
    best = survey.leading(_CONFIRMED)
    others = np.random.default_rng(run.options["seed"]).permutation(sites).tolist()
    single = list(dict.fromkeys([*best, *others]))[: _CONFIRMED + _DRAWN]
    paths = {f"{a} > {b or 'answer'}": (a, b) for a, b in survey.edges(_NODES)}

    def rows_of(pair: Pair) -> Iterator[Row]:
        number = fit.pairs.index(pair)
        yield from _rows(pair, single, *route.patch_effects(fit, number, [[s] for s in single]))
        yield from _rows(pair, [*paths], *route.path_effects(fit, number, [*paths.values()]))

    ranked, names = fit.pairs[: run.options["rank_pairs"]], [*single, *paths]
    fill_conditions(run, "Patching the best sites", ranked, names, rows_of, table="patches")


def _faithfulness(run: Run, test: Twins, orders: Mapping[str, Sequence[str]]) -> None:
    """Sets of every size in each order, and in a random one that each pair has to itself."""
    sizes = route.set_sizes(len(orders["trace"]), run.options["top"])
    names = [f"{order} {size}" for order in (*orders, "chance") for size in sizes]

    def rows_of(pair: Pair) -> list[Row]:
        rng = np.random.default_rng([run.options["seed"], number := test.pairs.index(pair)])
        drawn = rng.permutation(orders["trace"]).tolist()
        sets = [order[:size] for order in (*orders.values(), drawn) for size in sizes]
        return _rows(pair, names, *route.patch_effects(test, number, sets, cells=1))

    fill_conditions(run, "Patching held-out pairs", test.pairs, names, rows_of, table="sets")


def _rows(pair: Pair, names: Sequence[str], effects: Any, total: float) -> list[Row]:
    about = {"pair": pair.name, "family": pair.family, "total": round(total, 6)}
    return [
        about | {"condition": name, "effect": round(float(effect), 6)}
        for name, effect in zip(names, effects, strict=True)
    ]
