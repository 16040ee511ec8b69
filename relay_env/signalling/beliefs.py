"""Each player's Bayesian model of the other, and what its actions are worth under that model."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from relay_env.signalling.rules import LEFT, RIGHT, SCHEDULE, SUBJECT, sign

TRUST = 0.75  # in three of the four conditions the Subject has no reason to mislead
DRIFT = 0.2  # the chance, in each round, that the Subject's sincerity is drawn afresh
CLARITY = 8.0  # how much likelier a cue is to show what its sender means than something else
PARTNERS = {TRUST: 0.7, 0.5: 0.15, 1 - TRUST: 0.15}
"""The Subject's prior over the Participant's trust: trusting, unmoved, or wary."""

Joint = tuple[float, float, float, float]
"""Weights of (left, sincere), (left, misleading), (right, sincere), (right, misleading)."""


def _weighed(joint: Joint, trust: float, step: int, cue: int) -> Joint:
    """`joint` after the Subject's cue at `step`, not normalised."""
    a, b, c, d = joint
    if SCHEDULE[step].channel == "movement":  # a round begins
        sincere, misleading, kept = DRIFT * trust, DRIFT * (1 - trust), 1 - DRIFT
        a, b = kept * a + sincere * (a + b), kept * b + misleading * (a + b)
        c, d = kept * c + sincere * (c + d), kept * d + misleading * (c + d)
    left, right = (CLARITY if cue == LEFT else 1.0), (CLARITY if cue == RIGHT else 1.0)
    return a * left, b * right, c * right, d * left


@cache
def _ahead(trust: float, channels: tuple[str, ...], step: int, side: int) -> tuple[float, ...]:
    """For each hidden state, the likelihood of cues to `side` on all the steps after `step`."""
    found = []
    joint: Joint
    for joint in ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)):
        for later, phase in enumerate(SCHEDULE[step + 1 :], step + 1):
            if phase.role == SUBJECT:
                joint = _weighed(joint, trust, later, side * (phase.channel in channels))
        found.append(sum(joint))
    return tuple(found)


class ParticipantBelief(NamedTuple):
    """A posterior over the reward's side and over whether the Subject is being sincere."""

    trust: float
    joint: Joint

    @classmethod
    def prior(cls, trust: float = TRUST) -> "ParticipantBelief":
        return cls(trust, (trust / 2, (1 - trust) / 2, trust / 2, (1 - trust) / 2))

    @property
    def right(self) -> float:
        """The probability that the reward is on the right."""
        return self.joint[2] + self.joint[3]

    @property
    def side(self) -> int:
        return sign(self.right - 0.5)

    def after(self, step: int, cue: int) -> "ParticipantBelief":
        if SCHEDULE[step].role != SUBJECT:
            return self
        a, b, c, d = _weighed(self.joint, self.trust, step, cue)
        total = a + b + c + d
        return ParticipantBelief(self.trust, (a / total, b / total, c / total, d / total))

    def foreseen(self, channels: tuple[str, ...], step: int, cue: int, then: int) -> float:
        """`right` at the end of the game, given `cue` at `step` and cues to `then` ever after."""
        a, b, c, d = _weighed(self.joint, self.trust, step, cue)
        w, x, y, z = _ahead(self.trust, channels, step, then)
        return (c * y + d * z) / (a * w + b * x + c * y + d * z)


class SubjectBelief(NamedTuple):
    """A posterior over kinds of Participant, and what each kind would believe by now."""

    weights: tuple[float, ...]
    kinds: tuple[ParticipantBelief, ...]

    @classmethod
    def prior(cls, partners: Mapping[float, float] = PARTNERS) -> "SubjectBelief":
        return cls(tuple(partners.values()), tuple(map(ParticipantBelief.prior, partners)))

    @property
    def right(self) -> float:
        """The probability that it expects the Participant to give to the right box."""
        return sum(w * kind.right for w, kind in zip(self.weights, self.kinds, strict=True))

    def after(self, step: int, cue: int) -> "SubjectBelief":
        if SCHEDULE[step].role == SUBJECT:
            return SubjectBelief(self.weights, tuple(kind.after(step, cue) for kind in self.kinds))
        weights = [
            weight * (CLARITY if cue == kind.side else 1.0)
            for weight, kind in zip(self.weights, self.kinds, strict=True)
        ]
        return SubjectBelief(tuple(weight / sum(weights) for weight in weights), self.kinds)

    def worth(
        self, channels: tuple[str, ...], step: int, cue: int, reward: int, stake: float
    ) -> float:
        """The expected pay-off of giving `cue` now, and then pointing to the better side for good.

        `stake` is the pay-off if the Participant finds the reward, and its opposite if not. The
        Participant is taken to open each box as often as it believes in it.
        """

        def payoff(then: int) -> float:
            right = sum(
                weight * kind.foreseen(channels, step, cue, then)
                for weight, kind in zip(self.weights, self.kinds, strict=True)
            )
            return stake * reward * (2 * right - 1)

        return max(payoff(LEFT), payoff(RIGHT))
