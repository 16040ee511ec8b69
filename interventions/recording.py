"""Recording an agent's sites while the world's expert plays its role."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents import Agent, Decision, Request
from agents.protocol import control_of, identity_of, shown
from probes import Activations
from relay_env import Episode, InputError, View
from relay_env.errors import require_choice
from relay_env.world import expert_actions

CONTRASTS = ("state", "statement")
_THUMBNAIL = (64, 4)  # the side of the raw-pixel control, and how many pixels each one averages


@dataclass(frozen=True)
class Moment:
    """A step on which the role had something to decide, and something new to decide it on."""

    request: Request
    label: bool
    family: int
    view: View

    def as_statements(self) -> Iterator["Moment"]:
        """The same clip under each of the question's two statements; the true one is labelled."""
        for said in (False, True):
            request = replace(self.request, question=self.request.question.statement(said))
            yield replace(self, request=request, label=said == self.label)


def moments(agent: Agent, episode: Episode, role: str, label: str) -> Iterator[Moment]:
    """The expert acts, so the samples do not depend on how well the agent plays."""
    world = episode.start()
    require_choice("role", role, world.possible_agents)
    require_choice("label", label, world.labels(role))
    memory, previous = agent.start(role), None
    while world.agents:
        view, truth = world.view(role), world.labels(role)
        [memory] = agent.observe([memory], [shown(agent, view, truth)])
        situation = view.array.tobytes(), truth[label]
        if world.turn(role, "decision").question and situation != previous:
            previous = situation
            if question := world.turn(role, control_of(agent)).question:
                yield Moment(Request(memory, question), truth[label], episode.family, view)
        world.step(expert_actions(world))


def record(
    agent: Agent,
    episodes: Sequence[Episode],
    *,
    role: str = "holder_0",
    label: str = "belief",
    kind: str | None = None,
    contrast: str = "state",
    at: str = "last",
) -> Activations:
    """The activations at every site of one `kind` (by default the agent's first), with labels.

    `state` keeps the role's question fixed and takes `label` from the world. `statement` shows
    the question's two statements on every clip, and labels the true one.
    """
    if not episodes:
        raise InputError("there are no episodes to record")
    each = record_each(agent, episodes, role=role, label=label, kind=kind, contrast=contrast, at=at)
    return Activations.join(each)


def record_each(
    agent: Agent,
    episodes: Sequence[Episode],
    *,
    role: str,
    label: str,
    kind: str | None,
    contrast: str,
    at: str = "last",
) -> list[Activations]:
    """As `record`, with the samples of each episode apart."""
    require_choice("contrast", contrast, CONTRASTS)
    sites = sites_of(agent, kind)
    source = {"role": role, "label": label, "contrast": contrast, "token": at}
    found = [list(moments(agent, episode, role, label)) for episode in episodes]
    if first := next(chain.from_iterable(found), None):
        source |= {
            "briefing": first.request.question.briefing,
            "question": first.request.question.text,
        }
    if contrast == "statement":
        found = [[stated for one in own for stated in one.as_statements()] for own in found]
    requests = [replace(one.request, record=sites, record_at=at) for own in found for one in own]
    decisions = iter(agent.decide(requests))
    return [gathered(agent, sites, own, list(islice(decisions, len(own))), source) for own in found]


def sites_of(agent: Agent, kind: str | None) -> tuple[str, ...]:
    kinds = list(dict.fromkeys(site.kind for site in agent.sites.values()))
    if not kinds:
        raise InputError(
            f"the agent {identity_of(agent)['name']} has no sites; the role under study needs a "
            "model"
        )
    require_choice("the site kind", kind or kinds[0], kinds)
    return tuple(name for name, site in agent.sites.items() if site.kind == (kind or kinds[0]))


def gathered(
    agent: Agent,
    sites: tuple[str, ...],
    found: Sequence[Moment],
    decisions: Sequence[Decision],
    source: dict[str, Any],
) -> Activations:
    """What `decisions` recorded at the `found` moments, ready for `probes.fit`."""

    def column(site: str) -> NDArray[np.float32]:
        rows = [decision.activations[site] for decision in decisions]
        return np.array(rows, np.float32).reshape(len(rows), agent.sites[site].width)

    pixels = np.array([thumbnail(one.view) for one in found], np.uint8)
    return Activations(
        {site: column(site) for site in sites},
        np.array([one.label for one in found], np.bool_),
        np.array([one.family for one in found], np.int64),
        {site: agent.sites[site].layer for site in sites},
        {**identity_of(agent), "kind": agent.sites[sites[0]].kind, **source},
        {
            "pixels": pixels.reshape(len(found), 3 * _THUMBNAIL[0] ** 2),
            "margin": np.array([decision.margin for decision in decisions], np.float32),
        },
    )


def thumbnail(view: View) -> NDArray[np.uint8]:
    """A view's pixels, reduced and flat."""
    side, pool = _THUMBNAIL
    blocks = view.pixels(side * pool).reshape(side, pool, side, pool, 3)
    return np.asarray(blocks.mean(axis=(1, 3)).ravel(), np.uint8)
