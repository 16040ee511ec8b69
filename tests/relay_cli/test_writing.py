"""`relay probe --method das`, writing in closed loop, and the showcase."""

import json
import shutil
from html import unescape

import pytest

import relay_env
from eval.core.episode_statistics import effect_sizes, episode_table
from relay_cli.main import main
from relay_env import InputError
from relay_runs.folder import Run

WIRED = "tests.wired:routed"
SEARCH = f"probe --agent {WIRED} --method das --episodes 40 --shuffles 3"
VLM = "--frame-size 64 --dtype float32"


def relay(line):
    return main(line.split())


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("das")
    assert relay(f"{SEARCH} --out {out}") == 0
    return out


def test_the_search_sets_every_cell_and_no_control_does(found):
    figures = summary(found)["interchange"]
    follows = {name: [cell["value"] for cell in own["follows"]] for name, own in figures.items()}
    assert follows["interchange"] == follows["write"] == [1, 1, 1, 1]
    assert follows["none"] == [0, 0, 0, 0]
    # A push toward Yes is right where a crossing calls for Yes, and wrong in the other cells.
    assert follows["offset"] == [1, 0, 0, 1]
    assert max(follows["shuffled labels"]) < 0.9
    assert summary(found)["shuffles"] == {"write": 1, "null": [0] * 3, "as_good": 0}
    assert len({file.read_bytes() for file in found.rglob("shuffled*")}) == 3
    assert figures["random"]["changed"]["value"] < figures["interchange"]["changed"]["value"] == 1


def test_the_three_sets_of_pairs_share_no_layout(found):
    from probes import ProbeSet

    fitted = set(ProbeSet.load(found).source["families"]["fit"])
    tested = {row["family"] for row in Run.read(found).rows()}
    assert len(fitted) == len(tested) == 8 and not fitted & tested


def test_a_stopped_search_resumes_to_the_same_rows(found, tmp_path):
    out = shutil.copytree(found, tmp_path / "run")
    for name in ("rows.jsonl", "probes.safetensors", "shuffled.safetensors", "distances.json"):
        (out / name).unlink()
    assert relay(f"report {out}") == 2
    assert relay(f"{SEARCH} --out {out}") == 0
    assert list(Run.read(out).rows()) == list(Run.read(found).rows())


def test_one_run_shows_a_write_under_both_rules_and_an_offset_cannot_follow(found, tmp_path):
    sizes = "--episodes 4 --validation-episodes 4 --random 1"
    assert relay(f"steer --agent {WIRED} --probes {found} {sizes} --out {tmp_path}") == 0
    early = {
        line: [own[rule]["early_release"]["value"] for rule in ("usual", "reversed")]
        for line, own in summary(tmp_path)["writing"].items()
        if "reversed" in own
    }
    assert early["none"] == early["write not crossed"] == [0, 1]
    assert early["write crossed"] == [1, 0]
    assert early["offset crossed"] == [1, 1]
    assert {"random crossed", "shuffled not crossed"} < set(early)
    answer = summary(tmp_path)["answer"]
    assert "believe 'crossed' changes the share of early releases by up to 100" in answer
    by_chance = max(
        abs(share - usual)
        for line in ("random crossed", "random not crossed")
        for share, usual in zip(early[line], early["none"], strict=True)
    )
    assert ("does not show that a belief was written" in answer) == (by_chance >= 0.5)


def test_an_edit_that_matters_only_later_has_an_effect_and_one_after_a_parting_has_none():
    def row(condition, *answers):
        decisions = [
            {"step": step, "role": "r", "margin": m, "choice": int(m > 0), "edited": bool(edited)}
            for step, (m, edited) in enumerate(answers)
        ]
        about = {"episode": "e", "family": 0, "role": "r", "return": 0, "outcome": "success"}
        return about | {"condition": condition, "decisions": decisions}

    rows = [
        row("none", (-9, 0), (-9, 0), (9, 0), (9, 0)),
        row("later", (-9, 0), (-9, 1), (-3, 1), (-50, 1)),
        row("parted", (1, 0), (50, 1)),
    ]
    assert effect_sizes(episode_table(rows)) == {"later": (0 + 12) / 2}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"probe --agent {WIRED} --method das --top 1", "--top does not go with"),
        (f"probe --agent {WIRED} --ranks 2", "--ranks is for --method das"),
        (f"probe --agent {WIRED} --method das --layers 3", "a layer"),
        (f"probe --agent {WIRED} --method das --tokens vision", "no tokens"),
        (f"steer --agent {WIRED} --probes FOUND --alpha 3", "--alpha does not go with"),
        ("rollout --set rule=sideways", "usual, reversed"),
    ],
)
def test_options_that_would_be_ignored_are_refused(line, message, found, tmp_path, capsys):
    assert relay(f"{line.replace('FOUND', str(found))} --out {tmp_path}") == 2
    assert message in capsys.readouterr().err


def test_the_reversed_rule_changes_the_briefing_and_nothing_else():
    asked, returns = [], []
    for rule in ("usual", "reversed"):
        world, total = relay_env.episodes(1, rule=rule)[0].start(), 0
        asked.append(set())
        while world.agents:
            asked[-1] |= {world.turn("holder_0", "decision").question} - {None}
            total += world.step(relay_env.world.expert_actions(world))[1]["holder_0"]
        returns.append(total)
    cells = relay_env.worlds.spec_of("chain").questions("holder_0").cells
    assert [q.briefing for own in asked for q in own] == [cells[0].briefing, cells[2].briefing]
    assert returns[0] == returns[1] > 0
    with pytest.raises(InputError, match="rule"):
        relay_env.parallel_env(rule="other")


WITNESS = "tests.eval.test_dissociation:planted"


def test_the_showcase_leads_with_a_planted_witness_and_claims_nothing_of_a_random_model(
    tiny, tmp_path, capsys
):
    sizes = f"--layer 1 --pairs 4 --episodes 2 --witness {WITNESS}"
    assert relay(f"demo --stock {tiny} --tuned {tiny} {sizes} {VLM} --out {tmp_path}") == 0
    page = summary(tmp_path)
    assert page["answer"] == summary(tmp_path / "witness")["answer"]
    assert page["answer"].startswith("Yes") and "taught" not in page["doubt"]
    start = next(k for k, said in enumerate(page["findings"]) if said.startswith("A second story"))
    assert not any("subspace" in said for said in page["findings"][:start])
    claims = page["findings"][start + 1 : start + 8]
    assert claims[0].startswith("Not in this run") and "taught" not in claims[0]
    assert all(claim.startswith("Not shown") for claim in claims[2:])
    assert "write reality" in capsys.readouterr().out
    assert '+ traced heads: "crossed"' in unescape((tmp_path / "report.html").read_text("utf-8"))
    clips = {path.stem for path in (tmp_path / "clips").glob("*.mp4")}
    assert clips == {"usual", "reversed", "false-belief"}
    assert (tmp_path / "figures" / "head-map.png").exists()
    played = [
        row for row in Run.read(tmp_path).rows() if row["condition"] in ("stock model", "none")
    ]
    assert all("reading" in decision for row in played for decision in row["decisions"])
