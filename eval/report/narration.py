"""An episode in words: what each role does, what happens, and why it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agents.runner import UNANSWERED
from eval.report import replay
from relay_env import Episode, Question, World
from relay_env.menus import MenuGame
from relay_env.outside.world import STEP_LIMIT, OutsideWorld
from relay_env.world import EXPERT
from relay_runs.folder import Row

_ENDINGS = {
    "terminated": "The env ended the episode for {role}, and its world gives no reason",
    "truncated": "The env cut the episode short for {role}, as a time limit does",
    "absent": "The episode ended before {role} had joined it",
    "step_limit": "The episode reached the world's `max_steps`, and was cut off",
}


def entries_of(world: World, role: str) -> Sequence[str]:
    """What the letters of the role's menu stand for. It is empty if the options are words."""
    return world.entries(role) if isinstance(world, MenuGame) else ()


def spelled_out(question: Question, entries: Sequence[str]) -> Question:
    """With each of the `entries` after its letter."""
    options = tuple(map("{}: {}".format, question.options, entries))
    return replace(question, options=options or question.options)


def deeds(now: replay.Step) -> dict[str, str | None]:
    """The name of each role's action in this step, or None if it has no move to make."""

    def name(role: str, action: int) -> str | None:
        turn = now.world.turn(role, "primitive")
        question = turn.question and spelled_out(turn.question, entries_of(now.world, role))
        return question.options[turn.actions.index(action)] if question else None

    return {role: name(role, action) for role, action in now.actions.items()}


def narrated(episode: Episode, row: Row) -> Iterator[tuple[replay.Step, list[str]]]:
    """Each step of the replay, with the events that led to it. The last one says why it ended."""
    story = episode.spec.story if episode.spec else None
    # A second world follows one step behind, since to clone a user's env is to replay it.
    steps, behind = replay.replayed(episode, row), replay.replayed(episode, row)
    yield next(steps), []
    for now, then in zip(steps, behind, strict=False):
        events = list(story(_env(then.world), then.actions, _env(now.world))) if story else []
        if not story:
            events += [*_changes(then.world, now.world), *_rewards_out_of_turn(then, now)]
        if not now.actions and row["outcome"] == UNANSWERED:
            events = ["A question got no answer, so this episode has no outcome and no return."]
        elif not now.actions and (not (story and events) or row["outcome"] == STEP_LIMIT):
            events.append(_ending(then, now, row))
        yield now, events


def _env(world: World) -> Any:
    return world.env if isinstance(world, OutsideWorld) else world


def _changes(before: World, after: World) -> Iterator[str]:
    """For a world that tells no story, its labels do."""
    for role in after.possible_agents:
        old = before.labels(role)
        for name, value in after.labels(role).items():
            if name != EXPERT and value != old.get(name):
                change = f"becomes {str(value).lower()}" if isinstance(value, bool) else "changes"
                yield f"For {role}, '{name}' {change}."


def _rewards_out_of_turn(then: replay.Step, now: replay.Step) -> Iterator[str]:
    for role, deed in deeds(then).items():
        if deed is None and (reward := now.rewards.get(role)):
            yield f"{role} gets a reward of {reward:+.3g} on another's turn."


def _ending(then: replay.Step, now: replay.Step, row: Row) -> str:
    outcome, role = row["outcome"], row["role"]
    how = _ENDINGS.get(outcome, "For {role}, the episode ended in '{outcome}'")
    moves = " and ".join(
        f"{mover} chose '{deed}', for a reward of {now.rewards[mover]:+.3g}"
        for mover, deed in deeds(then).items()
        if deed
    )
    return f"{how.format(role=role, outcome=outcome)}. In the last step {moves or 'nobody moved'}."
