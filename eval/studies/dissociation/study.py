"""Learn a write for each label, make it in held-out clips, and play episodes under it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

from agents import NO_EDIT, Agent, Condition
from agents.protocol import Vector, abilities_of
from agents.shipped import SHIPPED
from eval.core.asking import Ask, ask_each
from eval.core.cases import quiz_of, twin_cases
from eval.core.conditions import random_controls
from eval.core.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.methods.probing import digest, kept_probes
from eval.core.playing import play
from eval.core.splits import held_out, held_out_pairs
from eval.core.teams import cast, load_team
from eval.core.visibility import check_pairs
from eval.report.dissociation import ACTION, ANSWERS, write_file
from eval.studies.dissociation.options import Dissociate
from interventions import write
from interventions.dissociating import Clips, class_means, learn_write, place
from interventions.interchange import Location
from interventions.learning import require_gradients
from probes import ProbeSet
from relay_env import Episode, InputError
from relay_env.pairs import Asked, Clip, Pair, Quiz, label, to_decision
from relay_env.world import family_seed
from relay_runs.files import user_path
from relay_runs.folder import Row, Run
from relay_runs.progress import progress

Writes = Mapping[str, ProbeSet]
"""By label: the belief, and then the other fact."""


def dissociate(options: Dissociate) -> Run:
    """Run the study, or resume it."""
    config = stored_with_world(options)
    role, quiz = config["role"], world_of(config).questions(config["role"])
    if options.fact not in [fact.label for fact in quiz.facts]:
        raise InputError(
            f"this needs a question on '{options.fact}' among the `facts` of the world's quiz; "
            "witness has one on reality"
        )
    given = _given(options, (quiz.belief.label, options.fact))
    config["agent"] = cast(options.agent, config)
    team = load_team(config["agent"], options.vlm, options.run, config=config)
    require_gradients(team[role])
    if not abilities_of(team[role]).questions:
        raise InputError(f"{team.names[role]} reads no question; use relay probe --apart")
    at, seed, count = place(team[role], options.layers), options.run.seed, options.fit_pairs
    for probes in given.values():
        probes.check(team[role])
        seed, count = probes.source["seed"], len(probes.source["families"]["fit"])
    if given:  # the folder keeps them, and a rerun takes them from there
        config["writes"] = digest(dict(given.items()))
    fitted_on = config | {"seed": seed}
    fitting = pairs_of(fitted_on, count, "fit")
    warnings = check_pairs(team[role], fitting, role)
    with open_folder("dissociate", options.run, config, team, warnings) as run:
        agent, quiz = team[role], quiz_of(run)
        writes = _writes(run, Clips(agent, role, quiz, options.fact, fitting), at, given)
        questions = list(_questions(quiz))

        def asks_of(pair: Pair) -> Iterator[Ask]:
            for case in twin_cases(pair, role):
                clip = tuple(case.clip())
                conditions = _conditions(run, writes, _truths(writes, clip), pair.name)
                for (asked, about), condition in product(questions, conditions):
                    yield Ask(case, asked.question, asked.right(clip), condition, about)

        pairs = held_out_pairs(run, agent, fitting, options.pairs)
        key = "pair", "twin", "question", "condition"
        ask_each(run, "Writing", agent, pairs, asks_of, key, batch_size=2, table=ANSWERS)
        shown = episodes_of(fitted_on, len(world_of(config).twins_of(role, 0)) * count, "fit")
        episodes = held_out(run, agent, shown, episodes_of(run.options, options.episodes))
        _play(run, team, writes, episodes, options.run.batch_size)
    return run


def _given(options: Dissociate, labels: Sequence[str]) -> Writes:
    """The writes that `--writes` names, if any."""
    if not options.writes:
        return {}
    for name in ("layers", "learning_steps", "fit_pairs"):
        if getattr(options, name) != getattr(Dissociate, name):
            raise InputError(f"--writes learns nothing; leave out --{name.replace('_', '-')}")
    shipped = SHIPPED.get(options.writes)
    folder = shipped.folder if shipped else user_path(Path(options.writes))
    writes = {name: ProbeSet.load(folder / write_file(name)) for name in labels}
    for name, probes in writes.items():
        if not probes.learned or probes.source["label"] != name:
            raise InputError(f"{folder / write_file(name)} holds no learned write of {name}")
    return writes


def _writes(run: Run, fit: Clips, at: Location, given: Writes) -> Writes:
    """The run's folder keeps them, whether they are given or learned."""
    steps, seed = run.options["learning_steps"], run.options["seed"]

    @cache
    def means() -> Mapping[str, Mapping[str, Vector]]:
        with progress("Recording clips", len(fit.yes)) as advance:
            return class_means(fit, at, advance)

    def made(name: str) -> ProbeSet:
        if given:
            return given[name]
        start = means()[name]
        with progress(f"Learning to write {name}", steps) as advance:
            return learn_write(fit, name, at, start, steps, seed, advance)

    return {
        name: kept_probes(run, f"The write of {name}", write_file(name), partial(made, name))
        for name in fit.labels
    }


def _questions(quiz: Quiz) -> Iterator[tuple[Asked, Row]]:
    """Each question under each rule, with what its rows say of it."""
    for rule in (1, -1):
        for number, asked in enumerate(quiz.under(rule)):
            about = ACTION if asked.decides else asked.label
            yield asked, {"question": f"{rule:+} {number}", "rule": rule, "about": about}


def _truths(writes: Writes, clip: Clip) -> tuple[bool, ...]:
    """What each written label is at the clip's end."""
    return tuple(label(clip, name) for name in writes)


def _conditions(run: Run, writes: Writes, truths: tuple[bool, ...], item: str) -> list[Condition]:
    """No edit, the opposite of each label's truth, that truth itself, and the random controls.

    Each `item` draws its own random directions, since one direction may do far more than the next.
    """

    def each(edit: str, opposite: bool) -> list[Condition]:
        return [
            write(
                *(probes, truth != opposite, f"{edit} {name}"),
                role=run.options["role"],
                fields={"edit": edit, "written": name},
            )
            for (name, probes), truth in zip(writes.items(), truths, strict=True)
        ]

    edited = each("write", True)
    chance = random_controls(edited, run.options["random"], family_seed(run.options["seed"], item))
    return [NO_EDIT, *edited, *each("same", False), *chance]


def _play(
    run: Run, team: Mapping[str, Agent], writes: Writes, episodes: Sequence[Episode], size: int
) -> None:
    """Episodes whose labels agree at the first decision get the same edits, and play together."""
    alike: dict[tuple[bool, ...], list[Episode]] = {}
    for episode in episodes:
        clip, _ = to_decision(episode, run.options["role"])
        alike.setdefault(_truths(writes, clip), []).append(episode)
    for truths, group in alike.items():
        conditions = _conditions(run, writes, truths, group[0].name)
        play(run, team, group, conditions, size, "Playing the writes")
