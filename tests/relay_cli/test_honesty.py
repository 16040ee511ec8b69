"""A report claims no more than its run shows, and one folder never holds two agents."""

import json
import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import agents
import interventions
import relay_env
import relay_runs
from agents import Condition
from eval.card import Card, CaseOptions, RunOptions, card
from eval.report import replay
from interventions import Shift, Steered
from probes import Activations, ProbeSet, fit
from tests.planted import ACTION, Planted
from tests.relay_cli.test_commands import read, relay, rows
from tests.reviewed import MAP, played

VLM = ["--frame-size", 64, "--dtype", "float32"]
FEW = ["--episodes", 2, "--validation-episodes", 2, "--random", 1, "--no-bridge"]


@pytest.fixture(autouse=True)
def _quick_and_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def probed(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("probes")
    assert relay("probe", "--agent", tiny, "--episodes", 16, *VLM, "--out", out) == 0
    return out


@pytest.fixture
def steer(tiny, probed):
    def run(*flags, out="out"):
        assert (
            relay("steer", "--agent", tiny, "--probes", probed, *VLM, *FEW, *flags, "--out", out)
            == 0
        )
        return read(Path(out, "summary.json"))

    return run


def warned(summary, words):
    return [warning for warning in summary["warnings"] if words in warning]


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_another_agent_under_the_same_options_gets_another_folder_or_is_refused():
    def answers(agent, out=None):
        options = Card("mine", cases=CaseOptions(bases=2), top=1, run=RunOptions(out=out))
        run = card(options, agent=agent)
        return run.path, {row["answer"] for row in run.rows() if row["condition"] == "none"}

    def pushed(amount):
        return Steered(Planted(), Condition("push", [Shift({"s.4.0": amount * ACTION})]))

    found = [answers(agent) for agent in (Planted(), pushed(9), pushed(1), pushed(9))]
    assert [said for _, said in found] == [{False}, {True}, {False}, {True}]
    assert len({path for path, _ in found}) == 3
    with pytest.raises(relay_env.InputError, match=r"another agent.*edits was"):
        answers(pushed(2), found[1][0])


def test_two_scripts_are_two_agents():
    options = Card("mine", cases=CaseOptions(bases=1))
    runs = [card(options, agent=agents.load(name)) for name in ("always-no", "always-yes")]
    assert [{row["answer"] for row in run.rows()} for run in runs] == [{False}, {True}]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("chat_template.jinja", "Assistant", "Helper"), ("config.json", '"silu"', '"gelu"')],
)
def test_a_model_that_was_edited_since_does_not_resume(tiny, capsys, file, old, new):
    path = shutil.copytree(tiny, "model") / Path(file)
    command = ["rollout", "--agent", "holder_0=model", "--episodes", 1, *VLM, "--out", "out"]
    assert relay(*command) == 0
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert relay(*command) == 2
    assert f"holder_0's {path.stem} was" in said(capsys)


def test_a_default_folder_keeps_its_dtype_on_other_hardware(tiny, monkeypatch):
    command = ["rollout", "--agent", f"holder_0={tiny}", "--episodes", 2, "--frame-size", 64]
    monkeypatch.setenv("RELAY_NATIVE_BFLOAT16", "1")
    assert relay(*command) == 0
    [folder] = Path("runs").iterdir()
    whole = (folder / "rows.jsonl").read_text()
    (folder / "rows.jsonl").write_text("")
    monkeypatch.setenv("RELAY_NATIVE_BFLOAT16", "0")
    assert relay(*command) == 0
    assert read(folder / "config.json")["agents"]["holder_0"]["dtype"] == "split"
    assert (list(Path("runs").iterdir()), (folder / "rows.jsonl").read_text()) == ([folder], whole)


def test_rows_from_another_run_are_refused_by_name(capsys):
    own, other = played(Path("a")), played(Path("b"), "always-no")
    own.append(other.rows())
    for folders in (["a"], ["b", "a"]):
        assert relay("report", *folders) == 2
        assert "test-0-TB" in said(capsys)


@pytest.mark.parametrize("setting", [{"slip": 0.3}, {"set": {"trust": 0.6}}])
def test_any_setting_of_the_world_unpairs_two_runs(setting):
    game = {"world": "signalling", "role": "participant_0", "slip": 0.1}
    for name, own in (("a", game), ("b", game | setting), ("c", game)):
        played(Path(name), "reference", **own)
    assert relay("report", "a", "b", "c", "--out", "all") == 0
    summary = read(Path("all/summary.json"))
    assert ["against_first" in line for line in summary["compared"]] == [False, False, True]
    assert warned(summary, "differ in their world")


def test_copies_of_one_episode_are_one_sample_and_chance_makes_them_many(steer):
    Path("map.txt").write_text(MAP)
    summary = steer("--layout", "map.txt", "--episodes", 8)
    for figures in summary["conditions"].values():
        assert (figures["all"]["return"]["n"], figures["all"]["return"]["low"]) == (1, None)
    assert summary["conditions"]["oracle"]["change"]["wilcoxon_p"] == 1
    assert warned(summary, "count as one sample")
    assert (
        relay("rollout", "--agent", "random", "--layout", "map.txt", "--episodes", 4, "--out", "r")
        == 0
    )
    assert read(Path("r/summary.json"))["conditions"]["none"]["all"]["return"]["n"] == 4


def test_an_edit_that_never_applied_is_no_result_and_the_bridge_obeys_its_steps(steer):
    summary = steer("--steps", "500:", "--bridge")
    assert not any(made["edited"] for row in rows(Path("out")) for made in row["decisions"])
    assert "bridge" in summary["conditions"] and warned(summary, "never applied")
    assert not [text for text in summary["findings"] if "Primary" in text or "recovers" in text]


def test_python_callers_hear_of_edits_and_records_that_never_took_place():
    late = Condition("late", offset=1.0, steps=range(500, 501))
    with pytest.warns(UserWarning, match="'late' never applied"):
        agents.run({"holder_0": Planted()}, relay_env.episodes(1), [late])
    blind = relay_env.episodes(2)[1:]
    with pytest.raises(relay_env.InputError, match="`belief` never holds"):
        interventions.record(Planted(), blind, when="belief")


def test_a_wrecking_strength_is_flagged_and_a_mild_one_is_not(steer):
    [warning] = warned(steer("--alpha", 0.5, 100_000), "may be damage")
    assert "alpha 100000" in warning


def test_a_card_run_is_steered_along_each_axis_at_the_sites_that_are_chosen(tiny, capsys):
    small = ["--bases", 4, "--probe-seeds", 42, "--top", 2, "--frames", 2]
    assert relay("card", "--agent", tiny, *VLM, *small, "--out", "card") == 0
    command = ["steer", "--agent", tiny, *VLM, *FEW, "--probes", "card", "--axis", "belief"]
    assert relay(*command, "knowledge", "--sites", "head.1.*", "--top", 3, "--out", "out") == 0
    summary, table = read(Path("out/summary.json")), relay_runs.load("out")
    returns = table.groupby("condition")["return"].mean()
    for axis in ("belief", "knowledge"):
        fitted = ProbeSet.load(f"card/probes/{axis}-42.safetensors")
        used = ProbeSet.load(f"out/probes/{axis}.safetensors")
        in_layer = [fitted[site].selection for site in fitted.probes if fitted[site].layer == 1]
        assert all(site.startswith("head.1.") for site in used.top)
        assert [fitted[site].selection for site in used.top] == sorted(in_layer)[::-1][:3]
        change = returns[f"add {axis} +10"] - returns["none"]
        assert summary["axes"][axis]["+10"]["return"]["value"] == pytest.approx(change)
        score = np.mean([fitted[site].test for site in used.top])
        [finding] = [text for text in summary["findings"] if f"statement on {axis}" in text]
        assert f"at {score:.0%} [" in finding and "the wording alone" in finding
    agent = agents.load(tiny, frame_size=64, dtype="float32")
    by_hand = Condition("add", [interventions.add(used, 10)])
    [row] = agents.run({"holder_0": agent}, relay_env.episodes(1), [by_hand])
    stored = table[table["condition"] == "add knowledge +10"]["decisions"].iloc[0]
    assert stored[0]["margin"] == pytest.approx(row["decisions"][0]["margin"], abs=1e-4)
    for flags, cause in (("intnet", "Did you mean 'intent'"), ("--layers 9:", "lies in layers")):
        assert relay(*command, *flags.split(), "--out", "bad") == 2
        assert cause in said(capsys)


def test_an_absurd_strength_leaves_no_folder(tiny, probed, capsys):
    assert (
        relay("steer", "--agent", tiny, "--probes", probed, "--alpha", "1e300", "--out", "o") == 2
    )
    assert "1,000,000" in said(capsys) and not Path("o").exists()


def test_an_effect_under_the_noise_floor_is_called_too_small(steer):
    narrow = steer("--alpha", 0.001, 10, "--dtype", "bfloat16", out="narrow")["noise"]
    wide = steer("--alpha", 0.001, 10, out="wide")["noise"]
    assert wide["effect"] < 1e-4 < 1e-3 < narrow["effect"] and narrow["float32_compared"]
    assert "add +0.001" in narrow["too_small"] and "add +10" not in wide["too_small"]
    margins = [
        made["margin"]
        for row in rows(Path("narrow"))
        for made in row["decisions"]
        if "margin" in made
    ]
    ties = sum(abs(margin) <= narrow["margin"] for margin in margins)
    assert (narrow["ties"], narrow["answers"]) == (ties, len(margins))
    assert "too small to measure in this dtype" in Path("narrow/report.html").read_text()


def test_a_run_that_lacks_its_baselines_is_unfinished_and_a_rare_figure_shows_its_own_n(steer):
    steer("--episodes", 4)
    kept = [row for row in rows(Path("out")) if row["condition"] != "always-no"]
    kept[0]["delay"], kept[0]["access"] = 8, "TB"
    for row in kept[1:]:
        row["delay"] = None
    Path("out/rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))
    assert relay("report", "out") == 0
    assert read(Path("out/summary.json"))["unfinished"] == "always-no have yet to play"
    assert "8.0† (n = 1)" in Path("out/report.html").read_text()


def test_probe_intervals_cover_chance_on_noise_and_match_scipy_on_a_sure_probe(probed):
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        labels, families = np.repeat(np.arange(40) % 2 == 0, 3), np.repeat(np.arange(40), 3)
        values = np.repeat(rng.normal(size=(40, 4)), 3, axis=0).astype(np.float32)
        found = fit(Activations({"s": values}, labels, families)).scores["intervals"]["best_site"]
        covered.append(found["low"] <= 0.5 <= found["high"])
    assert np.mean(covered) >= 0.95
    sure = fit(Activations({"s": values + 99 * labels[:, None].astype("f")}, labels, families))
    low = stats.binomtest(10, 10).proportion_ci().low
    assert sure.scores["intervals"]["best_site"] == pytest.approx(
        {"value": 1, "low": low, "high": 1, "n": 10}
    )
    assert warned(read(probed / "summary.json"), "may be at chance")


def test_twins_that_look_alike_are_refused_and_the_pixel_control_sees_every_frame(tiny, capsys):
    command = ["probe", "--agent", tiny, "--world", "recall", "--episodes", 48, *VLM, "--out", "p"]
    command += ["--memory", "window"]
    assert relay(*command) == 2
    assert "raise --frames" in said(capsys) and not Path("p").exists()
    assert relay(*command, "--frames", 3) == 0
    scores = ProbeSet.load("p").scores
    assert scores["pixel_frames"] == 3 and scores["pixels"] > 0.8


@pytest.mark.parametrize(
    "flags", ["--temperature 1", "--control primitive", "--device cuda:7", "--video"]
)
def test_an_option_that_no_agent_can_obey_is_refused(capsys, flags):
    assert relay("rollout", *flags.split(), "--out", "out") == 2
    assert f"{flags.split()[0]} " in said(capsys) and not Path("out").exists()


def test_a_size_that_no_agent_needs_is_named_in_the_report():
    assert (
        relay("rollout", "--episodes", 1, "--frame-size", 64, "--device", "cpu", "--out", "o") == 0
    )
    assert read(Path("o/summary.json"))["warnings"] == ["--frame-size has no effect on oracle."]


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("card --agent oracle --bases 1 --alpha 3 --top 2", ["--alpha", "--top"]),
        ("card --agent oracle --bases 1 --preset quick", []),
        ("signal --episodes 2 --no-ablations --random 2", ["--random"]),
        ("signal --episodes 2 --no-ablations", []),
    ],
)
def test_an_option_of_a_stage_that_does_not_run_is_named_in_the_report(command, unused):
    assert relay(*command.split(), "--out", "o") == 0
    warnings = read(Path("o/summary.json"))["warnings"]
    assert [text.split()[0] for text in warnings if "has no effect" in text] == unused


def test_a_stopped_training_says_how_far_it_got_and_a_finished_ones_hint_runs(capsys):
    command = ["train", "ppo", "--world", "recall", "--set", "delay=2", "--steps", 1, "--width", 4]
    assert relay(*command, "--episodes", 2) == 0
    [folder] = Path("runs").iterdir()
    hint = read(folder / "summary.json")["findings"][-1].partition("relay ")[2]
    assert " " not in folder.name and relay(*shlex.split(hint), "--episodes", 2, "--out", "a") == 0
    assert [row["actions"] for row in rows(Path("a"))] == [
        row["actions"] for row in rows(folder)[:2]
    ]
    assert read(Path("a/summary.json"))["warnings"] == []

    from agents.checkpoint import load_checkpoint, save_checkpoint

    whole = load_checkpoint(folder / "policy.safetensors")
    whole.progress["steps"] = 58_514
    save_checkpoint(folder / "policy.safetensors", whole)
    assert relay(*shlex.split(hint), "--episodes", 2, "--out", "b") == 0
    assert warned(read(Path("b/summary.json")), "step 4,096 of 58,514 (7%)")


def test_a_trained_folder_knows_its_world():
    lessons = ["--demonstrations", 4, "--updates", 1, "--episodes", 2]
    assert relay("train", "imitation", "--world", "tmaze3", *lessons, "--out", "gru") == 0
    assert relay("rollout", "--agent", "gru", "--episodes", 1, "--out", "out") == 0
    assert read(Path("out/config.json"))["options"]["world"] == "tmaze3"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("config.json", '"options": {', '"options": null, "x": {'),
        ("rows.jsonl", '"return":', '"return":null,"x":'),
    ],
)
def test_a_null_in_a_folder_is_named(capsys, file, old, new):
    path = played(Path("run")).path / file
    path.write_text(path.read_text().replace(old, new))
    assert relay("report", "run") == 2
    assert "damaged" in said(capsys)


@pytest.mark.parametrize(
    "flags",
    ["report ~no-such-user/x", "rollout --out ~no-such-user/x", "rollout --agent ~no-such-user/x"],
)
def test_nobodys_home_is_bad_input(capsys, flags):
    assert relay(*flags.split()) == 2
    assert "no home folder" in said(capsys)


def test_a_clip_holds_a_few_frames_however_long_its_episode_is(monkeypatch):
    monkeypatch.setattr(replay, "MOST_FRAMES", 200)
    [episode] = relay_env.episodes(1, grace=None, max_cycles=120)
    [row] = agents.run({"holder_0": agents.load("always-no")}, [episode])
    next(replay.side_by_side(episode, [row]))
    tracemalloc.start()
    sizes = [frame.nbytes for frame in replay.side_by_side(episode, [row])]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(sizes) == 121 and peak < 20 * sizes[0]
