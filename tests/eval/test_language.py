"""Text models in the commands: each world's memory, the evidence in the prompt, and --prompts."""

import json
import shutil

import gymnasium
import pytest

import agents
import relay_env
from agents import Request
from agents.lm.wording import Wording
from eval.report.entries import Entry
from eval.report.language import lost_evidence
from eval.report.page import Page
from eval.report.seeds import seed_means, standing
from relay_cli.main import main
from relay_env import InputError, Question
from relay_env.worlds import WORLDS, spec_of
from relay_runs.folder import Run
from tests import tiny

pytestmark = pytest.mark.whole_clips

ASKED = Question("Should you go left?", briefing="Go left, and not right.")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(tiny.save(tmp_path_factory.mktemp("llama"), "llama"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("eval.report.episodes.clips", lambda *_: [])  # most of a report's time


def relay(line, folder=None):
    assert main([*line.split(), *(["--out", str(folder)] if folder else [])]) == 0
    return folder and (Run.read(folder), json.loads((folder / "summary.json").read_text()))


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("world", list(WORLDS))
def test_a_text_model_gets_the_narration_of_every_world(world, model):
    agent, now = agents.load(model), relay_env.episodes(1, world=world)[0].start()
    role = next(role for role in now.agents if now.turn(role, "primitive").question)
    view = now.view(role)
    [memory] = agent.observe([agent.start(role)], [view])
    [decision] = agent.decide([Request(memory, now.turn(role, "primitive").question)])
    assert view.text.strip() and view.text.strip() in decision.prompt
    assert view.legend in decision.prompt and decision.margin is not None


def test_a_users_env_of_numbers_is_narrated():
    spec = relay_env.WorldSpec(lambda: gymnasium.make("CartPole-v1"))
    view = spec.episodes(1)[0].start().view(spec.roles[0])
    told = json.loads(view.text.removeprefix("You observe ").removesuffix("."))
    assert told == pytest.approx(view.array.tolist(), abs=6e-4)


def test_witness_keeps_the_whole_history_unless_told_otherwise(model, tmp_path):
    line = f"rollout --world witness --agent holder_0={model} --episodes 2"
    run, summary = relay(line, tmp_path / "all")
    assert len({row["prompts"][0] for row in run.rows() if row["condition"] == "none"}) == 2
    assert run.options["memory"] is None and summary["evidence"] == {"memory": "all", "lost": 0}

    run, summary = relay(f"{line} --frames 1", tmp_path / "window")
    assert len({row["prompts"][0] for row in run.rows() if row["condition"] == "none"}) == 1
    assert summary["evidence"] == {"memory": "window", "lost": 16, "checked": 16}
    assert any("evidence had left the prompt" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    ("world", "frames", "lost"), [("chain", 1, False), ("recall", 2, True), ("recall", 99, False)]
)
def test_a_window_loses_the_evidence_only_where_it_is_too_short(world, frames, lost):
    count, checked = lost_evidence(
        relay_env.episodes(4, world=world), "holder_0", {"frames": frames}
    )
    assert checked and count == checked * lost


def test_a_recall_folder_that_began_with_a_window_is_found_and_resumes_with_it(model, tmp_path):
    line = f"rollout --world recall --agent {model} --episodes 2"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eval.core.teams._defaults_of", lambda *_: {})
        relay(line)
    [folder] = (tmp_path / "runs").iterdir()
    config = json.loads((folder / "config.json").read_text())
    del config["code"]  # as the first release wrote it
    (folder / "config.json").write_text(json.dumps(config))
    rows = list(Run.read(folder).rows())
    (folder / "rows.jsonl").unlink()
    relay(line)
    assert list((tmp_path / "runs").iterdir()) == [folder]
    assert [r["prompts"] for r in Run.read(folder).rows()] == [r["prompts"] for r in rows]
    assert spec_of("recall").memory == "all"


def test_phrases_swap_in_one_sweep_and_whole_texts_can_keep_the_original():
    wording = Wording.read("replace: {left: right, right: left}\nquestion: 'Quick: {original}'")
    new = wording(ASKED)
    assert (new.briefing, new.text) == ("Go right, and not left.", "Quick: Should you go right?")
    assert Wording.read(wording.text) == wording
    assert Wording.read("briefing: Yes\n")(ASKED).briefing == "Yes"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one or more of the keys"),
        ("breifing: Hello", "briefing"),
        ("question: Now: go?", "no YAML"),
        ("question: {original}", "must be a text"),
        ("question: Is {role} there?", r"holds \{role\}"),
        ("question: ''", "is empty"),
        ("replace: [left]", "old words: new words"),
        ("replace: {a: b, a: c}", "given twice"),
        ("#" * 70_000, "at most 65,536 bytes"),
    ],
    ids=range(9),
)
def test_a_faulty_file_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=rf"prompts\.yaml: .*{cause}"):
        agents.load("oracle", prompts=written(tmp_path / "prompts.yaml", text))


def test_two_rules_may_not_get_one_briefing(model):
    agent = agents.load(model, prompts="briefing: Play well.\n")
    usual, _, reversed_rule, _ = spec_of("witness").questions("holder_0").cells
    assert "Play well.\nShould" in agent.decide([Request((), usual)])[0].prompt
    with pytest.raises(InputError, match="same words to two briefings"):
        agent.decide([Request((), reversed_rule)])


def test_prompts_that_can_have_no_effect_are_refused(model, tmp_path, capsys):
    typo = written(tmp_path / "typo.yaml", "replace: {Should you open the right gate: Open it}")
    line = ["rollout", "--world", "witness", "--prompts"]
    assert main([*line, str(typo), "--agent", model]) == 2
    assert "nearest is 'Should you open the right-hand gate?'" in " ".join(
        capsys.readouterr().err.split()
    )
    assert main([*line, str(written(typo, "question: Open?")), "--agent", "oracle"]) == 2
    assert "--prompts is for a model" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"missing\.yaml: no such file"):
        agents.load(model, prompts="missing.yaml")


def test_a_grid_over_wordings_and_a_rerun_without_the_file(model, tmp_path, capsys):
    file = written(tmp_path / "box.yaml", "replace: {gate: door, unicorn: horse}")
    options = {"world": "witness", "agent": f"holder_0={model}", "episodes": 4}
    study = {"command": "rollout", "options": options, "grid": {"prompts": [None, "box.yaml"]}}
    written(tmp_path / "study.yaml", json.dumps(study))
    _, summary = relay("run study.yaml", tmp_path / "grid")
    own, reworded = (Run.read(folder) for folder in sorted((tmp_path / "grid/cells").iterdir()))
    before, after = ([r for r in run.rows() if r["condition"] == "none"] for run in (own, reworded))
    assert all(
        "gate" not in r["prompts"][0].split("\n")[3] and "door?" in r["prompts"][0] for r in after
    )
    shifts = [
        b["decisions"][0]["margin"] - a["decisions"][0]["margin"]
        for a, b in zip(before, after, strict=True)
    ]
    assert f"moves most with box.yaml, by {sum(shifts) / 4:+.3f}" in " ".join(summary["findings"])
    assert any("'unicorn'" in warning for warning in reworded.warnings())

    written(file, "replace: {gate: hatch}")
    assert main(["run", "study.yaml", "--out", "grid"]) == 2
    assert "prompts was" in capsys.readouterr().err
    file.unlink()
    shutil.copytree(reworded.path, tmp_path / "alone")
    again, _ = relay("rerun alone", tmp_path / "again")
    assert [row.get("prompts") for row in again.rows()] == [
        row.get("prompts") for row in reworded.rows()
    ]


def test_figures_that_are_not_about_episodes_stand_side_by_side(tmp_path):
    def entry(verdict, accuracy):
        summary = {"verdict": verdict, "probes": {"reader": accuracy}}
        return Entry(
            "run", Run(tmp_path, {"command": "routing", "options": {}, "agents": {}}), {}, summary
        )

    variants = {"usual": [entry("routed", 0.9)], "a.yaml": [entry("unused", 0.6)]}
    entries = [run for [run] in variants.values()]
    page = Page(entries[0].run)
    answer = standing(page, seed_means(page, variants), entries, "across seeds")
    assert answer.startswith("The verdict: usual, routed (1); a.yaml, unused (1).")
    assert "The probe accuracy is highest for usual, 90%†, and lowest for a.yaml, 60%†" in answer
