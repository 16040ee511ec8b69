"""Readers of stories whose workings are known: scripted ones, and planted networks."""

import re
import zlib
from functools import partial

import numpy as np
import torch
from scipy.stats import ortho_group

from agents import Abilities, Decision, Site
from agents.sites import Seen
from relay_env.stories.generator import NAMES, PLACES

_NAME = "|".join(name for names in NAMES.values() for name in names)


def place_for(text, chain):
    """Where the nested view of `chain` has the thing, from a generated story's words alone."""
    place, gone = None, set()
    for sentence in text.split("."):
        names, named = re.findall(rf"\b(?:{_NAME})\b", sentence), sentence.rpartition(" ")[2]
        if named == "leaves":
            gone |= set(names)
        elif named in PLACES and (names == chain if names else not gone & set(chain)):
            place = named
    return place


def chain_of(question):
    return re.findall(rf"\b(?:{_NAME})\b", question.text)


class Reader:
    """Answers by the belief, unless the question's text has one of the words in `by_reality`."""

    abilities = Abilities("decision", margins=False, text=True)

    def __init__(self, by_reality=(), refuses=None):
        self.sites, self.by_reality, self.refuses = {}, by_reality, refuses
        self.identity = {"name": f"reader {by_reality} {refuses}"}

    def start(self, role):
        return ""

    def observe(self, memories, views):
        return [f"{memory} {view.text}" for memory, view in zip(memories, views, strict=True)]

    def decide(self, requests):
        return [self._decide(request.memory, request.question) for request in requests]

    def _decide(self, text, question):
        if self.refuses and self.refuses in question.text:
            return Decision.certain(0, question, fault="refused", parsed=False)
        real = any(word in question.text for word in self.by_reality)
        choice = question.options.index(place_for(text, [] if real else chain_of(question)))
        return Decision.certain(choice ^ (" not " in question.text), question)


exact = Reader
realist = partial(Reader, ("?",))
acts_on_reality = partial(Reader, ("look",))
refuses_to_act = partial(Reader, refuses="look")


class Planted(Reader):
    """Three layers, in a random basis. The story has two tokens, which hold the believed place and
    the real one. The question has one. After layer 1 it fetches a place, which layer 2 then holds.

    With `router`, the question's token says which place to fetch; otherwise that is decided away
    from the sites. With `tagged`, the real place lies in directions of its own.
    """

    abilities = Abilities("decision", gradients=True, text=True)
    WIDTH, FRAME = 48, 16

    def __init__(self, router=True, tagged=False):
        self.router, self.real = router, slice(8, 16) if tagged else slice(0, 8)
        self.identity = {"name": f"planted {router} {tagged}"}
        self.sites = {
            f"residual.{k}": Site(f"residual.{k}", "residual", self.WIDTH, k, tokens=True)
            for k in range(3)
        }
        self.basis = torch.tensor(ortho_group.rvs(self.WIDTH, random_state=0)).float()

    def _run(self, request):
        text, chain = request.memory, chain_of(request.question)
        believer = chain or [self._misled(text)]
        rng = np.random.default_rng(zlib.crc32(text.encode()))
        z = torch.tensor(rng.normal(0, 0.02, (3, self.WIDTH))).float()
        z[0, PLACES.index(place_for(text, believer))] += 1
        z[1, self.real.start + PLACES.index(place_for(text, []))] += 1
        z[2, self.FRAME] += self.router * (1 if chain else -1)
        recorded, rows = {}, {"vision": slice(0, 2), "question": slice(2, 3)}
        for site in self.sites:
            if site == "residual.2":
                gate = (4 * z[2, self.FRAME]).sigmoid() if self.router else float(bool(chain))
                fetched = gate * z[0, :8] + (1 - gate) * z[1, self.real]
                z = torch.cat([z[:2], torch.cat([fetched, z[2, 8:]])[None]])
            z = z @ self.basis
            for placed in request.edits:
                if site in placed.edit.writes:
                    own = rows[placed.tokens]
                    z = torch.cat(
                        [z[: own.start], placed.edit(site, z[own], Seen()), z[own.stop :]]
                    )
            if site in request.record:
                recorded[site] = z[rows[request.record_at]].detach().numpy()
            z = z @ self.basis.T
        return 8 * z[2, [PLACES.index(option) for option in request.question.options]], recorded

    @staticmethod
    def _misled(text):
        names = re.findall(rf"\b(?:{_NAME})\b", text)
        return next(name for name in names if place_for(text, [name]) != place_for(text, []))

    def log_probabilities(self, requests):
        return torch.stack([self._run(request)[0].log_softmax(0) for request in requests])

    def decide(self, requests):
        return [
            Decision(logits.detach().double().numpy(), activations=recorded)
            for logits, recorded in map(self._run, requests)
        ]


class Knower(Reader):
    """One site holds whether the chain knows the truth. The answer reads it, or ignores it."""

    abilities = Abilities("decision", gradients=True, text=True)

    def __init__(self, routed=True):
        self.routed, self.identity = routed, {"name": f"knower {routed}"}
        self.sites = {f"head.0.{k}": Site(f"head.0.{k}", "head", 16, 0, k) for k in range(2)}

    def decide(self, requests):
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        text, question = request.memory, request.question
        z = np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.1, (2, 16))
        z[0, 0] += 1 if place_for(text, chain_of(question)) == place_for(text, []) else -1
        z = dict(zip(self.sites, torch.tensor(z).float(), strict=True))
        for placed in request.edits:
            z |= {site: placed.edit(site, z[site][None], Seen())[0] for site in placed.edit.writes}
        real_first = question.options[1] == place_for(text, [])
        gain = self.routed * (1 if real_first != (" not " in question.text) else -1)
        return Decision(
            np.array([0, 0.01 + gain * float(z["head.0.0"][0])]),
            activations={site: z[site].numpy() for site in request.record},
            gradients={site: gain * np.eye(16, dtype=np.float32)[0] for site in request.gradients},
        )


with_router = Planted
without_router = partial(Planted, router=False)
with_tagged_slots = partial(Planted, tagged=True)
routed = Knower
unused = partial(Knower, routed=False)
