"""Who plays whom, in which form of the game. The study and its report both start from this list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import agents
import relay_env
from agents import Agent, Decision, Request
from agents.planner import Planner
from agents.protocol import Memory, abilities_of, identity_of, views_in
from eval.studies.signalling.options import RANDOM, REFERENCE, WARY
from relay_env import Episode, View
from relay_env.signalling.beliefs import TRUST
from relay_env.signalling.minds import reference
from relay_env.signalling.rules import CHANNELS, PARTICIPANT, SUBJECT

IMAGES, TEXT = "model (images)", "model (text)"
ABLATIONS = {
    **{f"no {off}": tuple(on for on in CHANNELS if on != off) for off in CHANNELS},
    **{f"only {on}": (on,) for on in CHANNELS},
    "all off": (),
}


@dataclass(frozen=True)
class Pairing:
    """Two players by name, and the key in ABLATIONS if some channels are off."""

    subject: str
    participant: str
    ablation: str | None = None

    @property
    def name(self) -> str:
        pair = f"{self.subject} to {self.participant}"
        return f"{pair}, {self.ablation}" if self.ablation else pair

    @property
    def role(self) -> str:
        """The role whose decisions and return the rows keep."""
        return SUBJECT if self.participant == REFERENCE != self.subject else PARTICIPANT

    def episodes(self, options: Mapping[str, Any]) -> list[Episode]:
        """All pairings get the same draws. A name tells which form of the game replays it."""
        told = TEXT in (self.subject, self.participant)
        trials = relay_env.episodes(
            options["episodes"],
            world="signalling",
            seed=options["seed"],
            slip=options["slip"],
            channels=ABLATIONS[self.ablation] if self.ablation else CHANNELS,
            told=told,
        )
        form = [*(self.ablation or "").split(), *["told"] * told]
        return [replace(episode, name="-".join([episode.name, *form])) for episode in trials]

    def team(self, studied: Mapping[str, Agent]) -> dict[str, Agent]:
        def player(name: str, role: str) -> Agent:
            if name == WARY:
                return Planner(WARY, partial(reference, trust=1 - TRUST))
            if name in (REFERENCE, RANDOM):
                return agents.load(name)
            return Restricted(studied[role], sighted=False) if name == TEXT else studied[role]

        return {
            PARTICIPANT: player(self.participant, PARTICIPANT),
            SUBJECT: player(self.subject, SUBJECT),
        }


def pairings(options: Mapping[str, Any]) -> list[Pairing]:
    """Those of a run. `models` lists the roles that a model plays, with and without images."""
    subjects, participants = (
        (IMAGES, TEXT) if role in options["models"] else (options["agent"][role],) * 2
        for role in (SUBJECT, PARTICIPANT)
    )
    planned = [
        Pairing(REFERENCE, REFERENCE),
        Pairing(REFERENCE, WARY),
        Pairing(RANDOM, RANDOM),
        Pairing(RANDOM, REFERENCE),
        Pairing(REFERENCE, RANDOM),
        *(Pairing(subject, REFERENCE) for subject in subjects),
        *(Pairing(REFERENCE, reader) for reader in participants),
    ]
    if options["ablations"]:
        readers = (REFERENCE, participants[0])
        planned += [
            Pairing(REFERENCE, reader, ablation) for reader in readers for ablation in ABLATIONS
        ]
    return list(dict.fromkeys([*planned, *map(Pairing, subjects, participants)]))


def studied_pairings(options: Mapping[str, Any]) -> dict[str, Pairing]:
    """The agent under study on each side, with the reference player on the other."""
    studied = options["agent"] | dict.fromkeys(options["models"], IMAGES)
    return {
        "Subject": Pairing(studied[SUBJECT], REFERENCE),
        "Participant": Pairing(REFERENCE, studied[PARTICIPANT]),
    }


class Restricted:
    """`agent` at another level of `control`, or shown no frames. It shares the agent's caches."""

    def __init__(self, agent: Agent, *, control: str | None = None, sighted: bool = True) -> None:
        self.agent, self._sighted = agent, sighted
        self.sites, able = agent.sites, abilities_of(agent)
        self.abilities = replace(able, control=control or able.control)
        self.identity = {**identity_of(agent), "control": self.abilities.control}

    def views_in(self, memory: Memory) -> tuple[View, ...]:
        return views_in(self.agent, memory)

    def start(self, role: str) -> Memory:
        return self.agent.start(role)

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        return self.agent.observe(memories, observations) if self._sighted else list(memories)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return self.agent.decide(requests)
