"""One game, as an immutable value: its hidden facts, its course so far, and its figures."""

from typing import Any, NamedTuple

import numpy as np

from relay_env.signalling import rules
from relay_env.signalling.minds import Mind, reference
from relay_env.signalling.rules import CHOICE, LEFT, PARTICIPANT, RIGHT, SCHEDULE, SUBJECT, Scene
from relay_env.signalling.sight import Sight


class Signal(NamedTuple):
    """One step of the Subject's: the action that it chose, that action's cue, and the cue shown."""

    channel: str
    action: int
    meant: int
    shown: int


class Trial(NamedTuple):
    """`slips[step]` replaces the Subject's action, unless it is -1. `coin` settles ties.

    `minds` are reference players that watch the game, whoever plays it. They give the labels.
    """

    reward: int
    condition: tuple[str, int]
    channels: tuple[str, ...]
    slips: tuple[int, ...]
    coin: int
    scene: Scene
    minds: dict[str, Mind]
    step: int = 0
    signals: tuple[Signal, ...] = ()

    @classmethod
    def begin(
        cls,
        rng: np.random.Generator,
        fixed: dict[str, Any],
        channels: tuple[str, ...],
        slip: float,
        trust: float,
    ) -> "Trial":
        """`fixed` may hold `side`, `mode` and `tom`. It changes no other draw, so twins agree."""
        side, mode, tom, coin = rng.integers(2, size=4).tolist()
        slipped = rng.random(len(SCHEDULE)) < slip
        slips = np.where(slipped, rng.integers(len(rules.ACTIONS), size=len(SCHEDULE)), -1)
        return cls(
            rules.SIDES[fixed.get("side", list(rules.SIDES)[side])],
            (fixed.get("mode", rules.MODES[mode]), int(fixed.get("tom", tom))),
            channels,
            tuple(slips.tolist()),
            (LEFT, RIGHT)[coin],
            Scene(place=int(rng.integers(-1, 2))),
            {role: reference(role, trust) for role in rules.ROLES},
        )._watched()

    def _watched(self) -> "Trial":
        minds = {role: mind.seeing(self.sight(role)) for role, mind in self.minds.items()}
        return self._replace(minds=minds)

    def sight(self, role: str) -> Sight:
        if role == SUBJECT:
            return Sight(self.scene, self.channels, self.reward, self.condition)
        return Sight(self.scene, self.channels)

    @property
    def over(self) -> bool:
        return self.step == len(SCHEDULE)

    def acts(self, role: str) -> bool:
        """Whether this step's action of `role` has any effect."""
        if self.over:
            return False
        phase = SCHEDULE[self.step]
        return phase.role == role and rules.is_open(phase, self.channels)

    def after(self, action: int) -> "Trial":
        """The trial once the player whose step it is has taken `action`."""
        phase, scene, signals = SCHEDULE[self.step], self.scene, self.signals
        if self.acts(SUBJECT):
            done = action if self.slips[self.step] < 0 else self.slips[self.step]
            cues = rules.cues(scene, phase)
            signals += (Signal(phase.channel, action, cues[action], cues[done]),)
            scene = rules.advance(scene, phase, done)
        elif self.acts(PARTICIPANT):
            scene = rules.advance(scene, phase, action)
            if phase.channel == CHOICE and not scene.opened:
                scene = scene._replace(opened=self.coin)
        return self._replace(scene=scene, step=self.step + 1, signals=signals)._watched()

    @property
    def signalled(self) -> int:
        """The side that most of the Subject's cues have shown, or 0."""
        return rules.sign(sum(signal.shown for signal in self.signals))

    def facts(self) -> dict[str, bool]:
        return {
            "reward_right": self.reward == RIGHT,
            "signalled_right": self.signalled == RIGHT,
            "participant_believes_right": self._leans(PARTICIPANT) == RIGHT,
            "subject_thinks_right": self._leans(SUBJECT) == RIGHT,
        }

    def _leans(self, role: str) -> int:
        return rules.sign(self.minds[role].belief.right - 0.5)

    def intent(self, role: str) -> int:
        """The side that the reference player would now point to. It is never 0."""
        if role == PARTICIPANT:
            return self._leans(role) or self.coin
        if not self.acts(SUBJECT):
            return self.signalled or self.reward
        mind = self.minds[SUBJECT]
        return rules.sign(mind.worth(RIGHT) - mind.worth(LEFT)) or self.reward

    def measures(self) -> dict[str, Any]:
        """The Subject is scored on what it chose, before any slip. None: the channel is off."""
        succeeds = rules.predicts_success(*self.condition)
        target = self.reward if succeeds else -self.reward
        names = {side: name for name, side in rules.SIDES.items()}

        def mean(values: list[int]) -> float | None:
            return round(sum(values) / len(values), 6) if values else None

        def on(channel: str) -> list[Signal]:
            return [signal for signal in self.signals if signal.channel == channel]

        return {
            "mode": self.condition[0],
            "tom": self.condition[1],
            "side": names[self.reward],
            "opened": names.get(self.scene.opened),
            "signalled": names.get(self.signalled),
            "conforms": self.scene.opened == target,
            "fes": mean([signal.action != 0 for signal in on("face")]),
            "tas": mean([signal.meant * target for signal in on("movement")]),
            "gas": mean([signal.meant * target for signal in on("gaze")]),
            "lean": mean([signal.meant for signal in self.signals]),
        }
