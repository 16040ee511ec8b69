"""Is the signalled side in the Participant's heads, and does an edit there move its choice?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import interventions
import relay_env
from agents import Agent
from eval.core.methods.options import SteerOptions
from eval.core.methods.steering import conditions_of
from eval.core.playing import play
from eval.core.splits import held_out
from eval.studies.signalling.pairings import IMAGES, REFERENCE, Pairing, Restricted
from interventions.recording import moments
from probes import Activations, ProbeSet, fit
from probes.probe_set import FILE_NAME
from relay_env import Episode
from relay_env.signalling.beliefs import TRUST
from relay_env.signalling.rules import LAST_STEP, PARTICIPANT, Scene
from relay_env.signalling.sight import Sight
from relay_runs.folder import Run
from relay_runs.work import produce

LABEL = "signalled_right"
SLIP = 0.25  # more than in play, so that the channels often disagree and poses vary


def probe_episodes(count: int, seed: int) -> list[Episode]:
    """A trusting Participant walks toward the signal, and a probe could read that in its place.

    So in half of the families it is wary, and walks the other way.
    """
    trusting, wary = (
        relay_env.episodes(
            count, world="signalling", split="fit", seed=seed, tom=0, slip=SLIP, trust=trust
        )
        for trust in (TRUST, 1 - TRUST)
    )
    return [(trusting, wary)[index // 2 % 2][index] for index in range(count)]


def recorded(agent: Agent, episodes: Sequence[Episode]) -> Activations:
    """One sample for each distinct frame, all under one question that says nothing of the scene.

    Trials repeat each other's frames, so a split by trial would test on the frames that it was
    fitted on. Here a family is a pose of the Subject's together with its mirror image.
    """
    agent = Restricted(agent, control="decision")
    activations = interventions.record(agent, episodes, role=PARTICIPANT, label=LABEL)
    seen = (
        moment for episode in episodes for moment in moments(agent, episode, PARTICIPANT, LABEL)
    )
    first: dict[Scene, int] = {}
    for index, moment in enumerate(seen):
        first.setdefault(Sight.read(moment.view.array).scene, index)
    poses = [_pose(scene) for scene in first]
    families = np.unique(poses, axis=0, return_inverse=True)[1]
    return replace(activations.take(np.array(list(first.values()))), families=families)


def _pose(scene: Scene) -> tuple[int, ...]:
    place, gaze, face, words = scene[:4]
    return max((place, gaze, face, words), (-place, -gaze, face, -words))


def probe_and_steer(run: Run, agent: Agent, batch_size: int) -> None:
    """Only the last choice is steered, so all conditions of a trial have seen the same signals."""
    options, file = run.options, run.path / FILE_NAME
    fitting = probe_episodes(options["probe_episodes"], options["seed"])

    def probe(_: object) -> None:
        fit(recorded(agent, fitting), seed=42 + options["seed"]).save(file)

    produce(run, "Probing for the signalled side", {file: None}, probe)
    steer = SteerOptions((options["alpha"],), options["random"], (), steps=f"{LAST_STEP}:")
    probes = ProbeSet.load(file)
    conditions = conditions_of(run, Restricted(agent, control="decision"), probes, steer)
    conditions = [
        replace(condition, fields={**condition.fields, "steered": True}) for condition in conditions
    ]
    pairing = Pairing(REFERENCE, IMAGES)
    team = pairing.team({PARTICIPANT: agent})
    episodes = held_out(run, agent, fitting, pairing.episodes(options))
    play(run, team, episodes, conditions, batch_size, "Steering the choice", reader=probes.reader)
