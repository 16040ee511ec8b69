"""`relay signal`: pairings in the signalling game, channel ablations, probes and steering."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agents import Condition, VLMOptions
from agents.protocol import abilities_of
from eval.rollout.episodes import play
from eval.setup.folders import open_folder
from eval.setup.options import STRONGEST, RunOptions, stored
from eval.setup.teams import cast, load_team
from eval.setup.unused import warn_unused
from eval.signalling.pairings import REFERENCE, Pairing, pairings
from relay_env.errors import InputError, require_int
from relay_env.signalling.parallel import SLIP
from relay_env.signalling.rules import PARTICIPANT
from relay_runs.folder import Run

MIN_PROBE_EPISODES = 16
_PLAYER = VLMOptions(control="primitive", frames=1)


@dataclass(frozen=True)
class Signalling:
    """Play the signalling game with the reference player, as Subject and as Participant."""

    agent: tuple[str, ...] = (REFERENCE,)
    """The agent under study: NAME for both roles, or subject_0=NAME or participant_0=NAME for one.
    A model plays with and without images. By default only reference and random players play."""
    episodes: int = 200
    """Trials for each pairing. A multiple of 8 balances the four conditions and the two sides."""
    slip: float = SLIP
    """The chance that an action of the Subject's is replaced by a random one."""
    ablations: bool = True
    """Also play with each channel off, each alone, and all off."""
    probe: bool = True
    """Also probe a model Participant for the signalled side, and steer its choice."""
    probe_episodes: int = 160
    """Trials to record for the probes."""
    alpha: float = 10.0
    """The strength of the edit, in standard deviations. It is run with both signs."""
    random: int = 5
    """How many random directions stand beside the edit."""
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = _PLAYER

    def __post_init__(self) -> None:
        if require_int("episodes", self.episodes, 2) % 2:
            raise InputError(
                f"trials come in twins, one for each side: --episodes must be even, not "
                f"{self.episodes}"
            )
        require_int("probe_episodes", self.probe_episodes, MIN_PROBE_EPISODES)
        require_int("random", self.random, 0, 1000)
        if not 0 < self.alpha <= STRONGEST:
            raise InputError(f"--alpha must be above 0 and at most {STRONGEST:,}, not {self.alpha}")


def signal(options: Signalling) -> Run:
    bare = [] if any("=" not in word for word in options.agent) else [REFERENCE]
    config = {**stored(options), "world": "signalling", "role": PARTICIPANT}
    config["agent"] = names = cast([*options.agent, *bare], config, everyone=True)
    Pairing(REFERENCE, REFERENCE).episodes(config)  # bad settings are refused before a model loads
    team = load_team(names, options.vlm, options.run, _PLAYER)
    for role, agent in team.items():
        if agent.sites and not abilities_of(agent).text:
            raise InputError(
                f"{names[role]} is no vision-language model, and cannot play this game"
            )
    config["models"] = [role for role, agent in team.items() if agent.sites]
    size = options.run.batch_size
    with open_folder("signal", options.run, config, team) as run:

        def play_all(some: Iterable[Pairing]) -> None:
            for pair in some:
                episodes, conditions = pair.episodes(config), [Condition(pair.name)]
                play(run, pair.team(team), episodes, conditions, size, pair.name, role=pair.role)

        # The main questions come first, so that the report of a stopped run can answer them.
        planned = pairings(config)
        main = [p for p in planned if REFERENCE in (p.subject, p.participant) and not p.ablation]
        play_all(main)
        if options.probe and PARTICIPANT in config["models"]:
            from eval.signalling.reading import probe_and_steer  # it brings torch with it

            probe_and_steer(run, team[PARTICIPANT], size)
        else:
            when = "unless a model is probed as the Participant"
            warn_unused(run, options, Signalling(), "probe_episodes alpha random", when)
        play_all(pair for pair in planned if pair not in main)
    return run
