"""Recording an agent's sites while the world's expert plays its role."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from agents import Agent, Decision, Request
from agents.protocol import Memory, control_of, identity_of, shown, views_in
from agents.runner import answered, choice_in, noise_key
from agents.scripted import SCRIPTED
from agents.sight import digest, sight_of
from probes import Activations
from relay_env import Episode, InputError, Question, View, World, WorldSpec
from relay_env.errors import require_choice
from relay_env.world import Frame, expert_action
from relay_runs.columns import Columns, Layout, side_by_side

Label = str | tuple[str, ...]
"""A label of the world, or several that exclude each other and so name classes."""

CONTRASTS = ("state", "statement")
_RANDOM = SCRIPTED["random"]
_THUMBNAIL = (64, 4)  # the side of the raw-pixel control, and how many pixels each one averages


@dataclass(frozen=True)
class Moment:
    """A step on which the role had something to decide, and something new to decide it on.

    `clock` holds the step and the role's position, and `option` is what the expert chose. `said`
    tells which of two statements is shown, if one is. `history` is a digest of every view so far.
    """

    request: Request
    label: int
    family: int
    view: View
    clock: tuple[int, ...] = ()
    option: int | None = None
    said: bool | None = None
    history: bytes = b""

    def as_statements(self) -> Iterator["Moment"]:
        """The same clip under each of the question's two statements; the true one is labelled."""
        for said in (False, True):
            request = replace(self.request, question=self.request.question.statement(said))
            yield replace(self, request=request, label=said == self.label, said=said)


def moments(agent: Agent, episode: Episode, role: str, label: str | None) -> Iterator[Moment]:
    """The expert acts, so the samples do not depend on how well the agent plays."""
    yield from moments_of(agent, [episode], role, label)[0]


def moments_of(
    agent: Agent,
    episodes: Sequence[Episode],
    role: str,
    label: Label | None,
    when: str | None = None,
) -> list[list[Moment]]:
    """Each episode's moments. With `when`, they are the steps on which that label is true."""
    worlds = [episode.start() for episode in episodes]
    for world in worlds[:1]:
        require_choice("role", role, world.possible_agents)
        for name in [label] if isinstance(label, str) else label or ():
            require_choice("label", name, world.labels(role))
        require_choice("when", when, (None, *world.labels(role)))
    by_episode: list[list[Moment]] = [[] for _ in worlds]
    previous: dict[int, tuple[bytes, int]] = {}
    memories = [agent.start(role) for _ in worlds]
    histories, step = [b""] * len(worlds), 0
    while live := [i for i, world in enumerate(worlds) if world.agents]:
        views, truths = [worlds[i].view(role) for i in live], [worlds[i].labels(role) for i in live]
        seen = [shown(agent, view, truth) for view, truth in zip(views, truths, strict=True)]
        after = agent.observe([memories[i] for i in live], seen)
        for i, view, truth, memory in zip(live, views, truths, after, strict=True):
            world, memories[i] = worlds[i], memory
            histories[i] = digest([histories[i], view.key])
            actions = _actions(agent, memory, role, world, episodes[i], step)
            if truth[when] if when else world.turn(role, "decision").question:
                situation = view.key, _class_of(truth, label)
                turn = world.turn(role, control_of(agent))
                if turn.question and (when or situation != previous.get(i)):
                    clock = (step, *(world.position(role) if hasattr(world, "position") else ()))
                    request = Request(memory, turn.question, allowed=turn.allowed)
                    family = episodes[i].family
                    option = turn.actions.index(actions[role])
                    moment = Moment(request, situation[1], family, view, clock, option)
                    by_episode[i].append(replace(moment, history=histories[i]))
                previous[i] = situation
            world.step(actions)
        step += 1
    return by_episode


def _actions(
    agent: Agent, memory: Memory, role: str, world: World, episode: Episode, step: int
) -> dict[str, int]:
    """The expert's. Without one, the agent plays its own role, and chance plays the others."""
    actions = {}
    for player in world.agents:
        if (action := expert_action(world, player)) is None:
            turn, chooser = world.turn(player, "decision"), agent if player == role else _RANDOM
            question, seed = cast(Question, turn.question), noise_key(episode, world, player, step)
            request = Request(memory, question, allowed=turn.allowed, seed=seed)
            [decision] = answered(chooser, [request])
            action = turn.actions[choice_in(turn, decision, episode, world, player, step)]
        actions[player] = action
    return actions


def _class_of(truth: Mapping[str, bool], label: Label | None) -> int:
    if isinstance(label, str | None):
        return truth[label] if label else 0
    if len(true := [name for name in label if truth[name]]) != 1:
        raise InputError(
            f"exactly one of the labels {', '.join(label)} must hold at each recorded step, "
            f"and at one step {len(true)} do"
        )
    return label.index(true[0])


def record(
    agent: Agent,
    episodes: Sequence[Episode],
    *,
    role: str | None = None,
    label: Label = "belief",
    kind: str | None = None,
    contrast: str = "state",
    at: str = "last",
    when: str | None = None,
) -> Activations:
    """The agent's activations while it watches the episodes, with labels: what `probes.fit` takes.

    Args:
        agent: Any agent with sites.
        episodes: From `relay_env.episodes(count, split="fit")`.
        role: Whose views and questions the agent gets; by default the world's first.
        label: One of the world's labels, or several that exclude each other and so name classes.
        kind: The kind of site to record; by default the agent's first.
        contrast: `state` keeps the question fixed and takes `label` from the world. `statement`
            shows the question's two statements on every clip, and labels the true one.
        at: The token to record at.
        when: Record the steps on which this label is true, in place of the decisions. It adds
            the extra `clock`: each sample's step and position.
    """
    if not episodes:
        raise InputError("there are no episodes to record")
    role = role or episodes[0].make().possible_agents[0]
    each = record_each(
        agent, episodes, role=role, label=label, kind=kind, contrast=contrast, at=at, when=when
    )
    if not any(map(len, each)):
        moment = f"`{when}` never holds" if when else f"{role} has no decision to make"
        raise InputError(f"nothing was recorded: {moment} in these episodes")
    return Activations.join(each)


def record_each(
    agent: Agent,
    episodes: Sequence[Episode],
    *,
    role: str,
    label: Label,
    kind: str | None,
    contrast: str,
    at: str = "last",
    when: str | None = None,
) -> list[Activations]:
    """As `record`, with the samples of each episode apart."""
    require_choice("contrast", contrast, CONTRASTS)
    sites = sites_of(agent, kind)
    source = {"role": role, "label": label, "contrast": contrast, "token": at}
    classes = classes_of(label, episodes[0].spec)
    if classes and contrast == "statement":
        raise InputError("the statement contrast takes one label, not classes")
    by_episode = moments_of(agent, episodes, role, label, when)
    if first := next(chain.from_iterable(by_episode), None):
        question = first.request.question
        source |= {"briefing": question.briefing, "question": question.text}
    if contrast == "statement":
        by_episode = [
            [stated for moment in recorded for stated in moment.as_statements()]
            for recorded in by_episode
        ]
    samples = list(chain.from_iterable(by_episode))
    requests = [replace(moment.request, record=sites, record_at=at) for moment in samples]
    whole = gathered(agent, sites, samples, answered(agent, requests), source, classes=classes)
    if when:
        clocks = np.array([moment.clock for moment in samples], np.float32)
        extras = {**whole.extras, "clock": clocks}
        whole = replace(whole, extras=extras, source={**whole.source, "when": when})
    owners = np.repeat(np.arange(len(by_episode)), [len(recorded) for recorded in by_episode])
    return [whole.take(owners == i) for i in range(len(by_episode))]


def classes_of(label: Label, world: WorldSpec | None) -> tuple[str, ...]:
    """The names of the label's classes; none if it is simply true or false."""
    if not isinstance(label, str):
        return tuple(label)
    return world.labels[label].options if world and label in world.labels else ()


def sites_of(agent: Agent, kind: str | None) -> tuple[str, ...]:
    """The names of the agent's sites of one kind; by default its first."""
    kinds = list(dict.fromkeys(site.kind for site in agent.sites.values()))
    if not kinds:
        raise InputError(
            f"the agent {identity_of(agent)['name']} has no sites; the role under study needs a "
            "model, or an agent with `sites` such as agents.network.NetworkAgent"
        )
    # A decoder whose first layer has no heads is read at its residual stream.
    starts_without_heads = "residual" in kinds and kinds[0] in ("attention", "mlp")
    kind = kind or ("residual" if starts_without_heads else kinds[0])
    require_choice("the site kind", kind, kinds)
    return tuple(name for name, site in agent.sites.items() if site.kind == kind)


def gathered(
    agent: Agent,
    sites: tuple[str, ...],
    recorded: Sequence[Moment],
    decisions: Sequence[Decision],
    source: dict[str, Any],
    controls: bool = True,
    classes: tuple[str, ...] = (),
) -> Activations:
    """What `decisions` hold of the `recorded` moments, ready for `probes.fit`.

    With `controls`, the raw pixels and the margin go along.
    """
    layout = Layout({site: agent.sites[site].width for site in sites})
    table = np.empty((len(decisions), layout.width), np.float32)
    for values, decision in zip(table, decisions, strict=True):
        values[:] = side_by_side(decision.activations, sites)
    extras: dict[str, NDArray[Any]] = {}
    if all(sights := [sight_of(agent, m.request.memory, m.history) for m in recorded]):
        asked = (moment.request.question.text.encode() for moment in recorded)
        prompts = b"".join(map(digest, zip(sights, asked, strict=True)))
        extras["shown"] = np.frombuffer(prompts, np.int64)
    if controls:
        # The control sees every frame of the prompt, the latest first.
        clips = [
            views_in(agent, moment.request.memory)[::-1] or [moment.view] for moment in recorded
        ]
        shape = len(recorded), max(map(len, clips), default=1), 3 * _THUMBNAIL[0] ** 2
        pixels = np.zeros(shape, np.uint8)
        for row, clip in zip(pixels, clips, strict=True):
            row[: len(clip)] = [thumbnail(view) for view in clip]
        extras["pixels"] = pixels[:, 0]
        extras["earlier_pixels"] = pixels[:, 1:].reshape(len(recorded), (shape[1] - 1) * shape[2])
        # Among more than two options the last is no Yes, and its margin says nothing of a label.
        margins = [answer.margin if len(answer.logits) == 2 else None for answer in decisions]
        extras["margin"] = np.array(margins, np.float32)
    if source.get("contrast") == "statement" and all(m.said is not None for m in recorded):
        extras["said"] = np.array([moment.said for moment in recorded], np.bool_)
    return Activations(
        {site: values.copy() for site, values in Columns(table, layout).items()},
        np.array([moment.label for moment in recorded], np.int64),
        np.array([moment.family for moment in recorded], np.int64),
        {site: agent.sites[site].layer for site in sites},
        {**identity_of(agent), "kind": agent.sites[sites[0]].kind, **source},
        extras,
        classes,
    )


def thumbnail(view: View) -> NDArray[np.uint8]:
    """A view's pixels, reduced and flat."""
    return _thumbnail(view.draw, view.array.tobytes(), view.array.shape, view.array.dtype).copy()


@lru_cache(maxsize=512)
def _thumbnail(
    draw: Callable[..., Frame], data: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[np.uint8]:
    side, pool = _THUMBNAIL
    array = np.frombuffer(data, dtype).reshape(shape).copy()
    rows = draw(array, side * pool).reshape(side, pool, -1).sum(axis=1, dtype=np.uint16)
    blocks = rows.reshape(side, side, pool, 3).transpose(2, 0, 1, 3).reshape(pool, -1)
    return np.asarray(blocks.sum(axis=0) // pool**2, np.uint8)
