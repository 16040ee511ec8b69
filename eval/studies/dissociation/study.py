"""Find a vector for each label, write it into held-out clips, and play episodes under it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

from agents import NO_EDIT, Agent, Condition
from agents.protocol import abilities_of
from eval.core.asking import Ask, ask_each
from eval.core.cases import quiz_of, twin_cases
from eval.core.conditions import random_controls
from eval.core.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.core.folders import kept, open_folder
from eval.core.playing import play
from eval.core.splits import held_out, held_out_pairs
from eval.core.teams import cast, cast_alone, load_team
from eval.core.visibility import check_pairs
from eval.report.dissociation import ACTION, ANSWERS, WRITES_FILE
from eval.studies.dissociation.options import Dissociate
from interventions import Shift
from interventions.dissociating import Clips, differences, moved, turned
from interventions.interchange import Location, locations
from interventions.learning import require_gradients
from relay_env import Episode, InputError
from relay_env.pairs import Clip, Pair, label, to_decision
from relay_runs.folder import Run
from relay_runs.progress import progress


def dissociate(options: Dissociate) -> Run:
    """Run the study, or resume it."""
    config = stored_with_world(options)
    role, size = config["role"], options.run.batch_size
    if options.fact not in [fact.label for fact in world_of(config).questions(role).facts]:
        raise InputError(
            f"this needs a question on '{options.fact}' among the `facts` of the world's quiz; "
            "witness has one on reality"
        )
    config["agent"] = cast(options.agent, config) | cast_alone(options.agent, config)
    team = load_team(config["agent"], options.vlm, options.run, config=config)
    require_gradients(team[role])
    if not abilities_of(team[role]).questions:
        raise InputError(f"{team.names[role]} reads no question; use relay probe --apart")
    places = product(locations(team[role], None, options.layers), options.tokens)
    where = list(dict.fromkeys(replace(at, tokens=tokens) for at, tokens in places))
    fitting = pairs_of(config, options.fit_pairs, "fit")
    choosing = pairs_of(config, options.validation_pairs, "validation")
    warnings = check_pairs(team[role], fitting, role)
    with open_folder("dissociate", options.run, config, team, warnings) as run:
        agent, quiz = team[role], quiz_of(run)
        fit, validation = (Clips(agent, role, quiz, options.fact, p) for p in (fitting, choosing))
        writes = kept(run, "Fitting", WRITES_FILE, partial(_fitted, run, fit, validation, where))

        conditions_for = cache(partial(_conditions, run, writes))

        def asks_of(pair: Pair) -> Iterator[Ask]:
            for case, rule in product(twin_cases(pair, role), (1, -1)):
                conditions = conditions_for(_truths(writes, clip := tuple(case.clip())))
                for (number, asked), condition in product(enumerate(quiz.under(rule)), conditions):
                    about = {"question": f"{rule:+} {number}", "rule": rule}
                    about["about"] = ACTION if asked.decides else asked.label
                    yield Ask(case, asked.question, asked.right(clip), condition, about)

        pairs = held_out_pairs(run, agent, [*fitting, *choosing], options.pairs)
        key = "pair", "twin", "question", "condition"
        ask_each(run, "Writing", agent, pairs, asks_of, key, batch_size=2, table=ANSWERS)
        _play(run, team, writes, size)
    return run


def _fitted(run: Run, fit: Clips, validation: Clips, where: list[Location]) -> dict[str, Any]:
    """The place at which the class means' differences work best, and the vectors turned there."""
    with progress("Recording clips", len(fit.yes)) as advance:
        vectors = differences(fit, where, advance)
    tried, merits = [], dict.fromkeys(where, 0.0)
    with progress("Trying each place", len(where)) as advance:
        for at in where if where[1:] else ():
            shares = moved(validation, at, vectors[at])
            by_label = [[row[asked].mean() for asked in fit.about] for row in shares]
            tried.append({"layer": at.layer, "tokens": at.tokens, "moved": by_label})
            merits[at] = min(row[k] - abs(row[1 - k]) for k, row in enumerate(by_label))
            advance(1)
    best, steps = max(where, key=merits.__getitem__), run.options["learning_steps"]
    with progress("Turning the vectors", steps) as advance:
        learned = turned(fit, best, vectors[best], steps, run.options["seed"], advance)
    place = {"site": best.sites[0], "layer": best.layer, "tokens": best.tokens, "tried": tried}
    return place | {"vectors": dict(zip(fit.labels, learned.tolist(), strict=True))}


def _truths(writes: Mapping[str, Any], clip: Clip) -> tuple[bool, ...]:
    """What each written label is at the clip's end."""
    return tuple(label(clip, name) for name in writes["vectors"])


def _conditions(run: Run, writes: Mapping[str, Any], truths: tuple[bool, ...]) -> list[Condition]:
    """No edit, the opposite of each label's truth, and the random controls."""
    edited = [
        Condition(
            f"write {name}",
            [Shift({writes["site"]: [-x for x in vector] if truth else vector})],
            role=run.options["role"],
            tokens=writes["tokens"],
            fields={"edit": "write", "written": name},
        )
        for (name, vector), truth in zip(writes["vectors"].items(), truths, strict=True)
    ]
    return [NO_EDIT, *edited, *random_controls(edited, run.options["random"], run.options["seed"])]


def _play(run: Run, team: Mapping[str, Agent], writes: Mapping[str, Any], size: int) -> None:
    """Episodes whose labels agree at the first decision get the same edits, and play together."""
    options, role = run.options, run.options["role"]
    twins = len(world_of(options).twins_of(role, 0))
    fitting = episodes_of(options, twins * options["fit_pairs"], "fit")
    alike: dict[tuple[bool, ...], list[Episode]] = {}
    for episode in held_out(run, team[role], fitting, episodes_of(options, options["episodes"])):
        clip, _ = to_decision(episode, role)
        alike.setdefault(_truths(writes, clip), []).append(episode)
    for truths, episodes in alike.items():
        play(run, team, episodes, _conditions(run, writes, truths), size, "Playing the writes")
