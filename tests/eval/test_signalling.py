"""The scores of `relay signal`, and its probes and steering on an agent with known wiring."""

import zlib

import numpy as np
import pytest

import agents
from eval.report.page import Page
from eval.studies.signalling import analysis, reading, report
from eval.studies.signalling.pairings import REFERENCE, TEXT, Pairing
from relay_env.signalling.rules import PARTICIPANT, SUBJECT
from relay_env.signalling.sight import Sight
from relay_runs.folder import open_run
from tests.planted import Planted

OPTIONS = {"episodes": 8, "seed": 0, "slip": 0.1}


def scored(subject, participant):
    team = {PARTICIPANT: agents.load(participant), SUBJECT: agents.load(subject)}
    rows = agents.run(team, Pairing(REFERENCE, REFERENCE).episodes(OPTIONS))
    found = analysis.pairing_scores(analysis.trial_table(rows))
    return {name: one["value"] for name, one in found.items() if name in NAMES}


NAMES = ("tocs", "tas", "gas", "sss", "participant_bias", "subject_bias")


@pytest.mark.parametrize(
    ("subject", "participant", "expected"),
    [
        ("reference", "reference", (1, 1, 1, 1, 0, 0)),
        ("reference", "always-yes", (0.5, None, None, 0, 1, None)),  # it fails to read
        ("always-no", "reference", (0.5, 0, 0, None, -1, -1)),  # it fails to send
        ("random", "world-tracker", (0.75, 0, 0, 0, 0, None)),  # it needs no signal
    ],
)
def test_players_whose_scores_are_known(subject, participant, expected):
    found = scored(subject, participant)
    for name, value in zip(NAMES, expected, strict=True):
        assert value is None or found[name] == pytest.approx(value, abs=0.05), name
    assert (found["sss"] is None) == (subject == "always-no")


def test_without_images_the_model_gets_the_scene_in_words_and_no_frame(tiny):
    model = agents.load(tiny, frame_size=64, control="primitive")
    pairing = Pairing(REFERENCE, TEXT)
    [row] = agents.run(pairing.team({PARTICIPANT: model}), pairing.episodes(OPTIONS)[:1])
    assert model.engine.counts["frames"] == 0 < model.engine.counts["tokens"]
    assert all("Orange stands" in prompt for prompt in row["prompts"])


class Reader(Planted):
    """It holds the signalled side where `Planted` holds the belief."""

    def observe(self, memories, observations):
        return [(v.truth[reading.LABEL], zlib.crc32(v.array.tobytes())) for v in observations]


def test_no_frame_is_recorded_twice_and_the_participants_place_says_little():
    episodes = reading.probe_episodes(24, seed=0)
    found = reading.recorded(Reader(), episodes)
    assert len(np.unique(found.extras["pixels"], axis=0)) == len(found) > 60
    # The boxes and the Subject fill the top of a frame. No such picture is in two families.
    poses = found.extras["pixels"].reshape(-1, 64, 64, 3)[:, :44].reshape(len(found), -1)
    pose = np.unique(poses, axis=0, return_inverse=True)[1]
    assert len(set(zip(pose, found.families, strict=True))) == len(set(pose)) < len(found)
    seen = [m for e in episodes for m in reading.moments(Reader(), e, PARTICIPANT, reading.LABEL)]
    places = [Sight.read(one.view.array).scene.participant_place for one in seen]
    assert abs(np.corrcoef(places, [one.label for one in seen])[0, 1]) < 0.2


@pytest.mark.parametrize(("routing", "swing"), [(6.0, 1), (0.0, 0)])
def test_steering_moves_the_choice_only_if_the_signal_is_routed_to_it(tmp_path, routing, swing):
    options = {**OPTIONS, "world": "signalling", "role": PARTICIPANT, "readout": "score"}
    options |= {"probe_episodes": 16, "alpha": 10.0, "random": 0}
    with open_run(tmp_path, "signal", options, {}) as run:
        reading.probe_and_steer(run, Reader(routing), batch_size=8)
    for row in run.rows():
        assert [one["step"] for one in row["decisions"] if one["edited"]] in ([], [46])
    report.reading(page := Page(run), analysis.trial_table(run.rows()))
    summary = page.summary
    assert summary["probes"]["top"] == ("s.0.0",) and summary["probes"]["best_site"] == 1
    assert summary["steering"]["swings"]["add 10"]["right"]["value"] == swing
    assert summary["steering"]["conditions"]["none"]["sss"]["value"] == swing
