"""`relay signal`: pairings in the signalling game, channel ablations, probes and steering."""

from collections.abc import Iterable

from agents import Condition
from agents.protocol import abilities_of, identity_of
from eval.core.folders import open_folder
from eval.core.options import stored
from eval.core.playing import play
from eval.core.teams import cast, load_team
from eval.core.unused import warn_unused
from eval.studies.signalling.options import PLAYER, Signalling
from eval.studies.signalling.pairings import IMAGES, REFERENCE, TEXT, Pairing, pairings
from relay_env.errors import InputError
from relay_env.signalling.rules import PARTICIPANT
from relay_runs.folder import Run


def signal(options: Signalling) -> Run:
    bare = [] if any("=" not in word for word in options.agent) else [REFERENCE]
    config = {**stored(options), "world": "signalling", "role": PARTICIPANT}
    config["agent"] = names = cast([*options.agent, *bare], config, everyone=True)
    Pairing(REFERENCE, REFERENCE).episodes(config)  # bad settings are refused before a model loads
    team = load_team(names, options.vlm, options.run, PLAYER, config=config)
    for role, agent in team.items():
        if agent.sites and not abilities_of(agent).text:
            raise InputError(f"{names[role]} is no language model, and cannot play this game")
        if identity_of(agent).get("obs") == "text":
            team.warnings.append(
                f"{names[role]} gets no pictures. In '{IMAGES}' each view comes as its narration, "
                f"and in '{TEXT}' the question itself tells the scene."
            )
    config["models"] = [role for role, agent in team.items() if abilities_of(agent).text]
    if PARTICIPANT in config["models"] and not team[PARTICIPANT].sites:
        config["probe"] = False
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
        if config["probe"] and PARTICIPANT in config["models"]:
            from eval.studies.signalling.reading import probe_and_steer  # it brings torch with it

            probe_and_steer(run, team[PARTICIPANT], size)
        else:
            when = "unless a model is probed as the Participant"
            warn_unused(run, options, Signalling(), "probe_episodes alpha random", when)
        play_all(pair for pair in planned if pair not in main)
    return run
