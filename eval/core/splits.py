"""The check that a test is held out: the agent was not shown its items for fitting.

Families never cross splits, but two families can look alike: fog hides what differs, words leave
out the floor plan, or a user's file has a row twice. `probes.fit` applies the same rule to samples.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

from agents import Agent
from agents.protocol import abilities_of, watched
from agents.sight import digest, forms_of, sight_of
from eval.core.episodes import pairs_of
from probes.splitting import scored
from relay_env import Episode
from relay_env.pairs import Pair, demonstrated
from relay_runs.folder import Run
from relay_runs.identity import RELEASED

Item = TypeVar("Item")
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
        noun, repeated = "episodes", _repeated_episodes(agent, role, fitting, items)
    else:
        shown = {clip for item in fitting for clip in _sights(agent, role, pair_of(item))}
        sights = (_sights(agent, role, pair_of(item)) for item in items)
        noun, repeated = "pairs", [not shown.isdisjoint(clips) for clips in sights]
    kept = [item for item, keep in zip(tested, scored(repeated), strict=True) if keep]
    if count := sum(repeated):
        outcome = "The scores leave them out."
        if len(kept) == len(tested):
            outcome = "Too few would remain, so the scores count them, and are not held out."
        run.warn(f"{count} of {len(tested)} test {noun} repeat what fitting showed. {outcome}")
    return kept


def held_out_pairs(
    run: Run, agent: Agent, fitting: Sequence[Pair], count: int, split: str = "test"
) -> list[Pair]:
    """`count` pairs of the run's world, held out from `fitting`. Later ones replace repeats."""
    role, pairs = run.options["role"], pairs_of(run.options, count, split)
    if run.options.get(RELEASED) or not fitting:
        return pairs
    shown = {clip for pair in fitting for clip in _sights(agent, role, pair)}
    if all(shown.isdisjoint(_sights(agent, role, pair)) for pair in pairs):
        return pairs
    pairs, fresh = pairs_of(run.options, _SPARE * count, split), 0
    for drawn, pair in enumerate(pairs, 1):
        if (fresh := fresh + shown.isdisjoint(_sights(agent, role, pair))) == count:
            return held_out(run, agent, fitting, pairs[:drawn])
    return held_out(run, agent, fitting, pairs[:count])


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
