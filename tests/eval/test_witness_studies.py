"""The generic studies in the witness world, on an agent whose wiring is known."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

from agents.network import NetworkAgent
from eval.core import shortcuts
from eval.core.twins import twin_accuracy
from eval.report import replay, viewer
from relay_cli.main import main
from relay_env.pairs import to_decision
from relay_env.worlds import spec_of
from tests.released.test_released import touched
from train.reward import stops

HERE = "tests.eval.test_witness_studies"
STAR, QUESTION = 3, 12


def planted(tangled=False):
    """Its memory holds the belief and reality in a unit each. If `tangled`, reality
    gives both of its answers."""

    def update(cells, state):
        tiles, memory = cells[..., 0], state["memory"].clone()
        star = (tiles[:, 0, 3:] == STAR).sum(1) - (tiles[:, 0, :2] == STAR).sum(1)
        inside = (cells[:, 2, :, 2] > 3).any(1)
        memory[:, 0] = torch.where((star != 0) & inside, star, memory[:, 0])
        memory[:, 1] = torch.where(star != 0, star, memory[:, 1])
        memory[:, 2] = (tiles == QUESTION).flatten(1).any(1)
        return {"memory": memory}

    def act(state):
        belief, reality, asked = state["memory"].T[:3]
        side = torch.where((asked > 0.5) | tangled, reality, belief)
        return torch.stack([0 * side, -side, side], dim=1) * 20

    return NetworkAgent(torch.nn.Module(), update, act, {"memory": 400})


def tangled():
    return planted(tangled=True)


@pytest.fixture
def relay(tmp_path, monkeypatch):
    """Runs a command, and gives its summary."""
    monkeypatch.setattr(shortcuts, "EPISODES", 12)
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)
    monkeypatch.chdir(tmp_path)

    def run(line, out="run"):
        assert main([*line.split(), "--out", out]) == 0
        return json.loads((tmp_path / out / "summary.json").read_text())

    return run


def test_twin_accuracy_needs_both_twins_and_leaves_out_broken_pairs():
    rows = pd.DataFrame(
        {
            "family": [1, 1, 2, 2, 3, 3, 4, 5, 5],
            "correct": [True, True, True, False, False, False, True, True, True],
            "unanswered": [0] * 8 + [1],
        }
    )
    found = twin_accuracy(rows)
    assert (found["value"], found["n"]) == (pytest.approx(1 / 3), 3)
    assert twin_accuracy(rows[:1])["n"] == 0


def test_the_audit_finds_a_cue_that_gives_the_answer_away_and_no_other(monkeypatch):
    monkeypatch.setattr(shortcuts, "EPISODES", 60)
    world = spec_of("witness")
    leaky = replace(world, shortcuts={"reality": "", "intent": ""})
    found = shortcuts.audit(leaky, "holder_0")
    assert {name: own["value"] for name, own in found["labels"].items()} == {
        "reality": 0,
        "intent": 1,
    }
    assert found["length"]["value"] == 0 and found["unordered"]["value"] < 0.7
    clips = [to_decision(e, "holder_0")[0] for e in world.episodes(60, "validation")]
    differ = [
        (a[-7].array != b[-7].array).any() for a, b in zip(clips[::2], clips[1::2], strict=True)
    ]
    backward = [own["value"] for own in found["frames"]["from the end"]]
    assert backward[:7] == [0] * 6 + [pytest.approx(sum(differ) / 30)]
    assert max(own["value"] for way in found["frames"].values() for own in way) < 0.6


def test_the_audit_finds_the_frame_before_the_closing_that_gives_the_classic_world_away(
    monkeypatch,
):
    monkeypatch.setattr(shortcuts, "EPISODES", 24)
    frames = shortcuts.audit(spec_of("witness").configured(classic=True), "holder_0")["frames"]
    before = [frame["value"] for frame in frames["before 'remembering', without repeats"]]
    assert before[:3] == [0, 1, 0]


def test_a_report_leads_with_twin_accuracy_and_names_the_partner(relay, capsys):
    agents = f"holder_0={HERE}:planted traveller_0=world-tracker"
    summary = relay(f"rollout --world witness --agent {agents} --episodes 4")
    assert summary["answer"].split(". ")[1].startswith("Twin accuracy is 100%")
    assert summary["conditions"]["none"]["all"]["success"]["value"] == 0.5
    assert summary["shortcuts"]["labels"]["reality"]["value"] == 0
    assert "traveller_0 is played by world-tracker" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("agent", "along", "flips"),
    [("planted", "--along", [[1, 0], [0, 1]]), ("tangled", "", [[0, 0], [1, 1]])],
)
def test_two_labels_are_apart_only_if_each_write_flips_its_own_answer(relay, agent, along, flips):
    line = f"probe --world witness --set ask=reality --agent {HERE}:{agent} --episodes 32"
    summary = relay(f"{line} --apart reality {along}")
    changed = summary["apart"]["changed"]
    assert flips == [
        [changed[f"write {name}"][asked]["value"] for asked in ("intent", "reality")]
        for name in ("belief", "reality")
    ]
    assert summary["apart"]["dissociated"] == (agent == "planted")
    if along:
        belief = {row["steps_before"]: row for row in summary["along"]["belief"]}
        earliest, *closed = (belief[k]["reader"]["value"] for k in (max(belief), 5, 0))
        assert earliest < 0.7 and closed == [1, 1]
        assert belief[0]["pixels"]["value"] == 0.5


def test_steering_shows_in_the_choices_where_the_returns_tie(relay):
    agent = f"--world witness --agent {HERE}:planted"
    relay(f"probe {agent} --episodes 16", "probes")
    small = "--episodes 16 --validation-episodes 2 --random 0 --remove"
    summary = relay(f"steer {agent} --probes probes --event choosing --alpha 3 {small}")
    assert summary["primary"]["return"]["value"] == 0
    assert summary["primary"]["choice"]["choice"]["value"] == 1
    assert "Steering moves the choice" in summary["answer"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--apart belief", "another label"),
        ("--apart realty", "Did you mean 'reality'"),
        ("--along --contrast statement", "leave out --contrast"),
        ("--along --method das", "does not go with"),
    ],
)
def test_bad_flags_are_refused(flags, cause, tmp_path, capsys):
    line = f"probe --world witness --agent {HERE}:planted {flags} --out {tmp_path}/run"
    assert main(line.split()) == 2 and cause in capsys.readouterr().err


def test_surgery_takes_the_role_and_the_settings_that_an_agent_was_trained_with(relay, monkeypatch):
    monkeypatch.setattr("eval.studies.surgery.reading.PROBE_LAYOUTS", 6)
    monkeypatch.setattr("eval.studies.surgery.reading.SHUFFLES", 1)
    small = "--demonstrations 24 --updates 2 --episodes 2"
    relay(f"train imitation --world witness --role traveller_0 --set moves=5 {small}", "agent")
    assert "Twin accuracy is" in relay("surgery --agent agent --layouts 1")["answer"]
    rows = pd.read_json("run/rows.jsonl", lines=True)
    assert set(zip(rows["role"], rows["moves"], strict=True)) == {("traveller_0", 5)}


def test_lora_tunes_on_a_belief_that_is_settled_before_the_one_decision(relay, tiny):
    small = "--steps 2 --polish 1 --examples 8 --layouts 4 --checkpoints 1 --checkpoint-pairs 4"
    world = "--world witness --set moves=1 --episodes 2 --obs text --dtype float32"
    summary = relay(f"train lora {world} --agent {tiny} {small}")
    assert summary["conditions"]["none"]["all"]["twin_accuracy"]["n"] == 1
    assert summary["training"]["step"] == 3


def test_the_reward_objective_weighs_the_gate_alone_and_not_the_extra_question():
    for episode in spec_of("witness").configured(ask="reality").episodes(2):
        yes = to_decision(episode, "holder_0")[1].labels("holder_0")["intent"]
        found = stops(planted(), episode, "holder_0")
        assert found.returns == ([1.5, -0.5] if yes else [-0.5, 1.5])
