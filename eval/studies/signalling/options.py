"""The options of `relay signal`."""

from dataclasses import dataclass, field
from typing import Annotated

from agents import VLMOptions
from eval.core.options import RunOptions, Strength
from relay_env.errors import InputError
from relay_env.signalling.rules import SLIP
from relay_runs.bounds import Checked, within

REFERENCE, RANDOM, WARY = "reference", "random", "wary"
PLAYER = VLMOptions(control="primitive", frames=1)


@dataclass(frozen=True)
class Signalling(Checked):
    """Play the signalling game with the reference player, as Subject and as Participant."""

    agent: tuple[str, ...] = (REFERENCE,)
    """The agent under study: NAME for both roles, or subject_0=NAME or participant_0=NAME for one.
    A model plays with and without images. By default only reference and random players play."""
    episodes: Annotated[int, within(2)] = 200
    """Trials for each pairing. A multiple of 8 balances the four conditions and the two sides."""
    slip: float = SLIP
    """The chance that an action of the Subject's is replaced by a random one."""
    ablations: bool = True
    """Also play with each channel off, each alone, and all off."""
    probe: bool = True
    """Also probe a model Participant for the signalled side, and steer its choice."""
    probe_episodes: Annotated[int, within(16)] = 160
    """Trials to record for the probes."""
    alpha: Strength = 10.0
    """The strength of the edit, in standard deviations. It is run with both signs."""
    random: Annotated[int, within(0, 1000)] = 5
    """How many random directions stand beside the edit."""
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = PLAYER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episodes % 2:
            raise InputError(
                f"trials come in twins, one for each side: --episodes must be even, not "
                f"{self.episodes}"
            )
