"""The reference player. It has its own views and nothing else, and plans from its belief."""

from collections.abc import Mapping
from typing import NamedTuple

from relay_env.errors import InputError
from relay_env.signalling import rules
from relay_env.signalling.beliefs import PARTNERS, TRUST, ParticipantBelief, SubjectBelief
from relay_env.signalling.rules import CHOICE, PARTICIPANT, ROLES, SCHEDULE
from relay_env.signalling.sight import Sight
from relay_env.world import View


class Mind(NamedTuple):
    """It counts the steps itself, so it must be given one view for each."""

    belief: ParticipantBelief | SubjectBelief
    sight: Sight | None = None
    step: int = -1

    def after(self, view: View) -> "Mind":
        return self.seeing(Sight.read(view.array))

    def seeing(self, sight: Sight) -> "Mind":
        belief = self.belief
        if self.sight is not None:
            phase = SCHEDULE[self.step]
            # A closed channel says nothing of the Participant, but rounds pass all the same.
            if phase.role != PARTICIPANT or phase.channel in sight.channels:
                belief = belief.after(self.step, rules.cue(self.sight.scene, sight.scene, phase))
        return Mind(belief, sight, self.step + 1)

    def worth(self, cue: int) -> float:
        """What it expects to gain by pointing to this side on this step, if the step is its own."""
        if isinstance(self.belief, ParticipantBelief):
            return cue * (2 * self.belief.right - 1)
        assert self.sight is not None and self.sight.condition is not None
        (mode, tom), reward = self.sight.condition, self.sight.reward
        if tom == 0:  # with no thought of the Participant, it is simply drawn to the reward
            return cue * reward
        return self.belief.worth(self.sight.channels, self.step, cue, reward, rules.stake(mode))

    def best(self) -> list[int]:
        """The best options of the `primitive` question. It rests unless a signal is worth more."""
        assert self.sight is not None
        phase = SCHEDULE[self.step]
        worth = [self.worth(cue) for cue in rules.cues(self.sight.scene, phase)]
        best = [action for action, gain in enumerate(worth) if not rules.sign(max(worth) - gain)]
        if phase.channel == CHOICE:
            return [action - 1 for action in best if action]
        return best[:1]


def reference(role: str, trust: float = TRUST, partners: Mapping[float, float] = PARTNERS) -> Mind:
    """`trust` is the Participant's prior that the Subject is sincere. `partners` is the Subject's
    prior over that trust."""
    if role not in ROLES:
        raise InputError(f"the reference agent plays the signalling world, which has no {role}")
    if role == PARTICIPANT:
        return Mind(ParticipantBelief.prior(trust))
    return Mind(SubjectBelief.prior(partners))
