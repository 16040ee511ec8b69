"""`relay dissociate`, on agents whose wiring is known and on a tiny model."""

import numpy as np
import pytest
import torch

import agents
from agents.network import NetworkAgent
from interventions.dissociating import Clips, differences, moved, turned
from interventions.interchange import Location
from relay_cli.main import main
from relay_env.worlds import spec_of
from tests.eval.test_witness_studies import relay  # noqa: F401

HERE, ROLE = "tests.eval.test_dissociation", "holder_0"
SMALL = "--world witness --fit-pairs 4 --pairs 8 --episodes 4"
STAR, WATCHING, WIDTH = 3, 4, 400


def wired(read):
    """Units 0 and 1 hold the belief and reality, as +1 or -1. `read` takes them from its state."""

    def update(cells, state):
        tiles, memory = cells[..., 0], state["memory"].clone()
        star = (tiles[:, 0, 3:] == STAR).sum(1) - (tiles[:, 0, :2] == STAR).sum(1)
        watching = (cells[:, 2, :, 2] == WATCHING).any(1)
        memory[:, 0] = torch.where((star != 0) & watching, star, memory[:, 0])
        memory[:, 1] = torch.where(star != 0, star, memory[:, 1])
        return {"memory": memory, "now": memory}

    def act(state, questions):
        belief, reality = read(state["now"])
        signs = [
            (-1) ** ("left" in q.text) * (-1) ** ("Block" in q.briefing and "Should" in q.text)
            for q in questions
        ]
        is_reality = torch.tensor([q.label == "reality" for q in questions])
        side = torch.where(is_reality, reality, belief) * torch.tensor(signs)
        return torch.stack([-side, side], dim=1) * 4

    sites = {"now": WIDTH, "memory": WIDTH}
    how = {"fleeting": ["now"], "reads_questions": True, "control": "decision"}
    return NetworkAgent(torch.nn.Module(), update, act, sites, **how)


def planted():
    return wired(lambda z: (z[:, 0], z[:, 1]))


def tangled():
    """Reality gives all its answers."""
    return wired(lambda z: (z[:, 1], z[:, 1]))


def test_each_write_changes_its_own_answers_under_both_rules_and_the_team_loses(relay):  # noqa: F811
    summary = relay(f"dissociate --agent {HERE}:planted {SMALL} --set ask=reality")
    for rule in ("usual", "reversed"):
        changed = {
            edit: [by_rule[rule][about]["value"] for about in ("action", "belief", "reality")]
            for edit, by_rule in summary["changed"].items()
        }
        assert changed.pop("write belief") == [1, 1, 0] and changed.pop("write reality") == [
            0,
            0,
            1,
        ]
        assert changed == {"random belief": [0, 0, 0], "random reality": [0, 0, 0]}
    wins = [summary["won"][name]["value"] for name in ("none", "write belief", "write reality")]
    assert wins == [1, 0, 1] and summary["dissociated"] and summary["answer"].startswith("Yes")


def test_an_agent_that_goes_by_reality_is_not_said_to_hold_them_apart(relay):  # noqa: F811
    summary = relay(f"dissociate --agent {HERE}:tangled {SMALL} --learning-steps 2")
    assert summary["changed"]["write reality"]["usual"]["action"]["value"] > 0.4
    assert summary["twin_accuracy"]["value"] == 0
    assert not summary["dissociated"] and summary["answer"].startswith("Not in this run")


def clips_of(agent, count=4):
    world = spec_of("witness").configured(moves=1)
    pairs = world.pairs(world.episodes(2 * count, "fit"), ROLE)
    return Clips(agent, ROLE, world.questions(ROLE), "reality", pairs)


def test_the_differences_are_the_planted_units_and_turning_frees_a_mixed_vector():
    clips, at = clips_of(planted()), Location(("now",))
    vectors = differences(clips, [at])[at]
    assert vectors == pytest.approx(2 * np.eye(2, WIDTH), abs=1e-6)
    assert moved(clips, at, vectors / 2) == pytest.approx(clips.about / 2)
    mixed = np.zeros((2, WIDTH), np.float32)
    mixed[:, :2] = [[1.4, 1.4], [1.4, 1.4]]
    freed = turned(clips, at, mixed, 200)
    assert np.linalg.norm(freed, axis=1) == pytest.approx(np.linalg.norm(mixed, axis=1))
    assert (np.diag(freed) > 1.4).all() and abs(freed[[0, 1], [1, 0]]).max() < 0.9


def test_a_model_is_searched_over_layers_and_tokens_and_its_vectors_keep_their_length(tiny, relay):  # noqa: F811
    where = "--layers 0 1 --tokens question frame:-1 --learning-steps 1 --validation-pairs 1"
    sizes = "--fit-pairs 4 --pairs 1 --episodes 2 --frame-size 64 --dtype float32"
    summary = relay(f"dissociate --agent {tiny} --world witness --set moves=1 {where} {sizes}")
    assert len(summary["tried"]) == 4 and not summary["dissociated"]
    clips = clips_of(agents.load(tiny, frame_size=64, memory="all"))
    at = Location(("residual.0",), "question")
    start = differences(clips, [at])[at]
    after = turned(clips, at, start, 1)
    assert np.linalg.norm(after, axis=1) == pytest.approx(np.linalg.norm(start, axis=1), rel=1e-4)
    assert not np.allclose(after, start, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--agent {HERE}:planted", "among the `facts`"),
        (f"--agent {HERE}:planted --world witness --fact first", "among the `facts`"),
        ("--agent tests.eval.test_witness_studies:planted --world witness", "reads no question"),
        ("--agent oracle --world witness", "gives no gradients"),
    ],
)
def test_what_cannot_be_written_is_refused(flags, cause, tmp_path, capsys):
    assert main(["dissociate", *flags.split(), "--out", str(tmp_path / "run")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()
