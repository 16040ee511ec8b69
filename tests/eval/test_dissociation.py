"""`relay dissociate`, on agents whose wiring is known and on a tiny model."""

import shutil

import numpy as np
import pytest
import torch

import agents
from agents.network import NetworkAgent
from interventions.dissociating import Clips, class_means, learn_write, place
from interventions.interchange import Location
from probes import ProbeSet
from relay_cli.main import main
from relay_env.worlds import spec_of
from relay_runs.folder import Run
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
        assert len(changed) == 4 and not np.any([*changed.values()])
    wins = [summary["won"][name]["value"] for name in ("none", "write belief", "write reality")]
    assert wins == [1, 0, 1] and summary["dissociated"] and summary["answer"].startswith("Yes")


def test_an_agent_that_goes_by_reality_is_not_said_to_hold_them_apart(relay):  # noqa: F811
    summary = relay(f"dissociate --agent {HERE}:tangled {SMALL} --learning-steps 2")
    assert summary["changed"]["write reality"]["usual"]["action"]["value"] > 0.4
    assert summary["twin_accuracy"]["value"] == 0
    assert not summary["dissociated"] and summary["answer"].startswith("Not in this run")


def test_each_pair_draws_its_own_control_and_given_writes_rerun_unless_mixed_up(tmp_path, capsys):
    line, first = (
        f"dissociate --agent {HERE}:planted {SMALL.replace('--fit-pairs 4', '')}",
        tmp_path / "a",
    )
    assert main(f"{line} --learning-steps 0 --out {first}".split()) == 0
    rows = [
        row for row in Run.read(first).rows("answers") if row["condition"] == "random belief #1"
    ]
    assert len({round(abs(row["margin"]), 4) for row in rows if row["about"] == "belief"}) >= 8
    assert main(f"{line} --writes {first} --out {tmp_path / 'b'}".split()) == 0
    shutil.copy(first / "reality.safetensors", first / "belief.safetensors")
    assert main(["rerun", str(tmp_path / "b"), "--out", str(tmp_path / "c")]) == 0
    assert main(f"{line} --writes {first} --out {tmp_path / 'd'}".split()) == 2
    assert "no learned write of belief" in capsys.readouterr().err


def clips_of(agent, count=4):
    world = spec_of("witness").configured(moves=1)
    pairs = world.pairs(world.episodes(2 * count, "fit"), ROLE)
    return Clips(agent, ROLE, world.questions(ROLE), "reality", pairs)


def test_the_class_means_are_the_planted_units_and_learning_frees_a_mixed_direction():
    clips, at = clips_of(planted()), Location(("now",))
    means = class_means(clips, at)
    for name, unit in zip(("belief", "reality"), np.eye(2, WIDTH), strict=True):
        assert means[name]["now"] == pytest.approx(np.stack([-unit, unit]), abs=1e-6)
    mixed = means["belief"]["now"] + means["reality"]["now"]
    start, freed = (
        learn_write(clips, "belief", at, {"now": mixed}, steps)["now"].direction
        for steps in (0, 100)
    )
    assert start[:2] == pytest.approx([0.5**0.5] * 2)
    assert freed[0] > 0.9 and abs(freed[1]) < 0.3


def test_a_model_is_written_at_its_attention_and_a_stored_write_gives_the_same_answers(
    tiny, tmp_path
):
    def dissociate(flags, out, agent=tiny):
        sizes = "--world witness --set moves=1 --pairs 1 --episodes 2 --frame-size 64"
        return main(f"dissociate --agent {agent} {sizes} {flags} --out {tmp_path / out}".split())

    assert dissociate("--fit-pairs 4 --learning-steps 2", "learned") == 0
    assert dissociate(f"--writes {tmp_path / 'learned'}", "given") == 0
    learned, given = (
        [row["margin"] for row in Run.read(tmp_path / name).rows("answers")]
        for name in ("learned", "given")
    )
    assert given == pytest.approx(learned, abs=1e-3) and len(set(given)) > len(given) / 2
    agent = agents.load(tiny, frame_size=64, memory="all")
    sites = ProbeSet.load(tmp_path / "given" / "reality.safetensors").top
    assert sites == tuple(f"attention.{layer}" for layer in range(len(agent.adapter.layers)))
    assert place(agent, [1]) == Location(("attention.1",), "question", 1)
    assert dissociate(f"--writes {tmp_path / 'learned'}", "other", f"{HERE}:planted") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--agent {HERE}:planted", "among the `facts`"),
        (f"--agent {HERE}:planted --world witness --fact first", "among the `facts`"),
        ("--agent tests.eval.test_witness_studies:planted --world witness", "reads no question"),
        (f"--agent {HERE}:planted --world witness --writes nowhere", "belief.safetensors"),
        (f"--agent {HERE}:planted --world witness --writes x --layers 0", "leave out --layers"),
        ("--agent oracle --world witness", "gives no gradients"),
    ],
)
def test_what_cannot_be_written_is_refused(flags, cause, tmp_path, capsys):
    assert main(["dissociate", *flags.split(), "--out", str(tmp_path / "run")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()
