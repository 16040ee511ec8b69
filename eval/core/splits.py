"""The check that a test is held out: the agent was not shown its items for fitting.

Families never cross splits, but two families can look alike: fog hides what differs, words leave
out the floor plan, or a user's file has a row twice. `probes.fit` applies the same rule to samples.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

from agents import Agent
from agents.protocol import abilities_of, watched
from agents.sight import digest, forms_of, sight_of
from eval.core.episodes import episodes_of, pairs_of
from probes.splitting import scored
from relay_env import Episode, InputError
from relay_env.pairs import Pair, demonstrated
from relay_runs.files import is_there, read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Run
from relay_runs.identity import RELEASED
from relay_runs.nesting import run_at

Item = TypeVar("Item")
LEFT_OUT = "The scores leave them out."
"""Ends a note on repeats that is no reason for doubt."""
_FILE = "left_out.json"
_RECORDED = {"probe": "episodes", "steer": "probe_episodes"}  # the option that counts them
_SPARE = 4  # so many times the wanted pairs are drawn, where some are repeats


def held_out(
    run: Run,
    agent: Agent | None,
    fitting: Sequence[Any],
    tested: Sequence[Item],
    *,
    role: str | None = None,
    pair_of: Callable[[Any], Pair] = lambda pair: pair,
) -> list[Item]:
    """The tested items, less those that the agent is also shown for fitting, and their twins.

    The run says how many are left out. Where too few would remain all are kept, and the run says
    that its scores are not held out.

    Args:
        run: The run that is tested.
        agent: Decides the form: its pixels or words, and how much it remembers. None stands for a
            network that gets every view as symbols.
        fitting: Episodes, or pairs of clips, on which anything was fitted, trained or chosen.
        tested: Items of the same kind. An episode is taken up to its last decision, as the expert
            plays it.
        role: By default the run's.
        pair_of: Makes a pair of any other kind of item, such as a story.
    """
    if run.options.get(RELEASED) or not (fitting and tested):
        return list(tested)
    role, items = role or run.options["role"], list[Any](tested)
    if isinstance(items[0], Episode):
        repeated = _repeated_episodes(agent, role, fitting, items)
        return _without(run, tested, repeated, "episodes", len(tested))
    repeated = _repeated_pairs(agent, role, map(pair_of, fitting), map(pair_of, items))
    return _without(run, tested, repeated, "pairs", len(tested))


def held_out_pairs(
    run: Run, agent: Agent, fitting: Sequence[Pair], count: int, split: str = "test"
) -> list[Pair]:
    """`count` pairs of the run's world, held out from `fitting`. Later ones replace repeats."""
    role, pairs = run.options["role"], pairs_of(run.options, count, split)
    if run.options.get(RELEASED) or not any(_repeated_pairs(agent, role, fitting, pairs)):
        return pairs
    pairs = pairs_of(run.options, _SPARE * count, split)
    repeated = _repeated_pairs(agent, role, fitting, pairs)
    fresh = [drawn for drawn, is_repeat in enumerate(repeated, 1) if not is_repeat]
    drawn = fresh[count - 1] if len(fresh) >= count else count
    return _without(run, pairs[:drawn], repeated[:drawn], "pairs", count)


def require_held_out(role: str, fitting: Sequence[Episode], tested: Sequence[Episode]) -> None:
    """For a network's test that has no item to spare: refuse it if fitting shows one of them."""
    if count := sum(_repeated_episodes(None, role, fitting, tested)):
        raise InputError(
            f"{role} would see {count} of {len(tested)} test episodes in fitting too; the world's "
            "seeds must differ in what it is shown"
        )


def recorded_for(run: Run, probes: Path) -> list[Episode]:
    """The episodes on which the probes at this path were fitted, if in the run's world."""
    maker = run_at(probes if probes.is_dir() else probes.parent)
    if not maker or maker.options.get("world") != run.options.get("world"):
        return []
    count = maker.options.get(_RECORDED.get(maker.config["command"], ""))
    return episodes_of(maker.options, count, "fit") if count else []


def left_out(run: Run) -> int:
    """How many fewer test items the run has than its options ask for, because they are repeats."""
    return int(read_json(file)["left_out"]) if is_there(file := run.path / _FILE) else 0


def _without(
    run: Run, tested: Sequence[Item], repeated: Sequence[bool], noun: str, wanted: int
) -> list[Item]:
    remaining = list(compress(tested, scored(repeated)))
    if count := sum(repeated):
        outcome = LEFT_OUT
        if len(remaining) == len(tested):
            outcome = "Too few would remain, so the scores count them, and are not held out."
        run.warn(f"{count} of {len(tested)} test {noun} repeat what fitting showed. {outcome}")
    if (lacking := min(wanted, len(tested)) - len(remaining)) > 0:
        write_json(run.path / _FILE, {"format_version": FORMAT_VERSION, "left_out": lacking})
    return remaining


def _repeated_pairs(
    agent: Agent | None, role: str, fitting: Iterable[Pair], tested: Iterable[Pair]
) -> list[bool]:
    shown = {clip for pair in fitting for clip in _sights(agent, role, pair)}
    return [bool(shown) and not shown.isdisjoint(_sights(agent, role, pair)) for pair in tested]


def _sights(agent: Any, role: str, pair: Pair) -> list[bytes]:
    """A pair that has questions of its own, as a story does, is another item under others."""
    asked = sorted(pair.quiz.belief.text.split()) if pair.quiz else []
    sights = []
    for clip in (pair.seen, pair.unseen):
        sight = digest(view.key for view in clip)
        if agent is not None and abilities_of(agent).pictures:
            sight = sight_of(agent, watched(agent, role, clip), sight)
        sights.append(digest([sight, *map(str.encode, asked)]))
    return sights


def _repeated_episodes(
    agent: Agent | None, role: str, fitting: Sequence[Episode], tested: Sequence[Episode]
) -> list[bool]:
    """For each tested episode, whether it or a twin is shown as one of `fitting` is."""
    courses = [_course(agent, role, episode) for episode in tested]
    beginnings = {sight for sights, _ in courses for sight in sights}
    shown = {_course(agent, role, episode, beginnings)[1] for episode in fitting} - {None}
    seeds = {e.seed for e, (_, last) in zip(tested, courses, strict=True) if last in shown}
    return [episode.seed in seeds for episode in tested]


def _course(
    agent: Agent | None, role: str, episode: Episode, within: Container[bytes] | None = None
) -> tuple[list[bytes], bytes | None]:
    """A digest of the role's views so far at each step, and that at its last decision.

    The second is None without an expert, and as soon as a digest is not `within` those given.
    """
    skips_repeats = agent is not None and abilities_of(agent).pictures
    sights, previous, decided = [b""], None, None
    for world, actions in demonstrated(episode):
        if None in actions.values():
            return sights, None
        if role not in actions:
            continue
        [form] = forms_of(agent, [world.view(role)])
        if not (skips_repeats and form == previous):
            sights.append(digest([sights[-1], previous := form]))
        if within is not None and sights[-1] not in within:
            return sights, None
        if world.turn(role, "decision").question:
            decided = sights[-1]
    return sights, decided
