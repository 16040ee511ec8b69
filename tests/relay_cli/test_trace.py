"""`relay trace` and its page, steering at traced heads, and steering with a user's vectors."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import agents
import relay_env
from agents import Condition
from eval.card import Card, card
from eval.core.folders import only_checking
from eval.core.options import RunOptions
from eval.report.page import Page
from eval.reporting import publish
from eval.studies.card.options import CaseOptions
from eval.studies.routing.planted import Planted
from interventions import Shift
from interventions.vectors import read_vectors
from probes import ProbeSet
from relay_env.chain.case_questions import flipped, question
from relay_env.stories import generated
from relay_env.stories.files import CLEAN_FILE, clean_files
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from tests.eval.test_viewer import browser, tab, view  # noqa: F401
from tests.offline import Offline
from tests.reviewed import relay
from tests.tiny import save

SMALL = ("--pairs", 8, "--fit-pairs", 8, "--validation-pairs", 2, "--rank-pairs", 1)
VLM = ("--frames", 1, "--frame-size", 64, "--dtype", "float32")
STEER = ("--episodes", 2, "--validation-episodes", 2, "--random", 1)
MAPS = ["head-map", "route", "token-map", "read-and-used"]
PLANTED = """
from eval.studies.routing.planted import Planted
from relay_env.worlds import spec_of

def agent():
    return Planted({!r}, spec_of("chain").questions("holder_0"), 3)
"""


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def planted(folder, wiring):
    (folder / "wiring.py").write_text(PLANTED.format(wiring))
    return f"{folder / 'wiring.py'}:agent"


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(Page, "figure", lambda *_, **__: None)


@pytest.fixture(scope="module")
def routed(tmp_path_factory):
    """The agent's name, and its trace."""
    folder = tmp_path_factory.mktemp("routed")
    name = planted(folder, "routed")
    assert relay("trace", "--agent", name, "--fit-pairs", 12, "--out", folder / "run") == 0
    return name, folder / "run"


def test_the_trace_finds_the_planted_route_on_pairs_that_it_never_fitted(routed):
    agent, traced = Planted("routed", spec_of("chain").questions("holder_0"), 3), routed[1]
    figures = summary(traced)["trace"]
    assert figures["verdict"] == "belief"
    assert set(figures["sites"]) == {list(agent.sites)[row] for row in agent._carriers}
    faithfulness = {name: share["value"] for name, share in figures["faithfulness"].items()}
    assert faithfulness["trace 2"] == pytest.approx(1, abs=0.05)
    assert faithfulness["chance 2"] < 0.3 < faithfulness["trace 1"] < 0.7
    fitted = ProbeSet.load(traced).source["families"]["fit"]
    assert not {row["family"] for row in Run.read(traced).rows()} & set(fitted)
    assert (traced / "figures" / "faithfulness.png").exists()


@pytest.mark.parametrize(
    ("wiring", "verdict"),
    [
        ("routed, stuck on No", "belief"),
        ("means Yes", "spread"),
        ("action plan", "spread"),
        ("past the sites", "spread"),
        ("unused", "no route"),
        ("dormant path", "no route"),
    ],
)
def test_only_a_routed_belief_gets_that_verdict(wiring, verdict, tmp_path, undrawn):
    assert (
        relay("trace", "--agent", planted(tmp_path, wiring), *SMALL, "--out", tmp_path / "r") == 0
    )
    assert summary(tmp_path / "r")["trace"]["verdict"] == verdict


def test_a_stopped_trace_resumes_to_the_same_rows(routed, tmp_path, undrawn):
    name, whole = routed
    cut = shutil.copytree(whole, tmp_path / "run")
    for file in ("rows.jsonl", "sets.jsonl", "probe-heads.safetensors"):
        (cut / file).unlink()
    assert relay("report", cut) == 2
    assert relay("trace", "--agent", name, "--fit-pairs", 12, "--out", cut) == 0
    for table in ("rows", "sets", "patches"):
        assert list(Run.read(cut).rows(table)) == list(Run.read(whole).rows(table))


def test_a_write_at_the_traced_heads_turns_round_with_the_rule(routed, tmp_path, undrawn):
    name, traced = routed
    assert relay("steer", "--agent", name, "--probes", traced, *STEER, "--out", tmp_path) == 0
    early = {
        line: [by_rule[rule]["early_release"]["value"] for rule in ("usual", "reversed")]
        for line, by_rule in summary(tmp_path)["writing"].items()
        if "reversed" in by_rule
    }
    assert early["write crossed"] == [1, 0] and early["write not crossed"] == [0, 1]
    assert early["offset crossed"] == [1, 1]
    assert {"random crossed", "probe heads crossed", "probe heads not crossed"} < set(early)


def test_a_models_page_has_every_map_in_the_browser_and_in_wandb(tiny, tmp_path, view):  # noqa: F811
    import wandb

    wandb.teardown()  # it reads its environment once
    arguments = "--agent", tiny, *SMALL, *VLM, "--out", tmp_path, "--wandb"
    assert relay("trace", *arguments) == 0
    wandb.teardown()
    sent, said = Offline(tmp_path), summary(tmp_path)
    assert all(sent.logged(f"figures/{name}.path") for name in MAPS)
    page = view(Run.read(tmp_path), width=390)
    assert said["trace"]["verdict"] == "no route" and "headline" not in said
    assert page.inner_text(".answer").startswith("No, there is no route")
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) == len(MAPS) and min(widths) > 500
    assert "Which tokens carry it" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    prompt, survey = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("prompt", "survey")
    )
    [(start, end)] = prompt["frames"]
    assert set(prompt["tokens"][start:end]) == {"<image>"}
    assert {len(effects) for effects in survey["token_map"].values()} == {len(prompt["tokens"])}


def test_a_file_of_stories_is_traced_and_repeated_from_its_folder(tmp_path, capsys):
    model, file = save(tmp_path / "llama", "llama"), tmp_path / CLEAN_FILE
    file.write_bytes(clean_files(generated(18, orders=[1]))[CLEAN_FILE])
    assert relay("trace", file, "--agent", model, "--out", tmp_path / "few") == 2
    assert "takes 56 families" in capsys.readouterr().err
    assert relay("trace", file, "--agent", model, *SMALL, "--out", tmp_path / "run") == 0
    assert "options swapped" in capsys.readouterr().out
    assert (tmp_path / "run" / "figures" / "token-map.png").exists()
    file.unlink()
    with only_checking():
        assert relay("rerun", tmp_path / "run", "--out", tmp_path / "again") == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--agent", "oracle"), "has no sites"),
        (("--agent", "PLANTED", "--top", 29), "top"),
        (("--agent", "PLANTED", "--kind", "mlp"), "site kind"),
        (("--agent", "PLANTED", "--stories", "--world", "recall"), "does not go with stories"),
    ],
)
def test_what_cannot_be_traced_is_refused(flags, cause, routed, tmp_path, capsys):
    flags = [routed[0] if flag == "PLANTED" else flag for flag in flags]
    assert relay("trace", *flags, "--out", tmp_path / "run") == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_vectors_are_added_as_they_are_beside_controls(tiny, tmp_path, capsys, undrawn):
    agent = agents.load(tiny, frames=1, frame_size=64, dtype="float32")
    vectors = np.random.default_rng(0).normal(size=(4, agent.sites["residual.1"].width))
    np.save(file := tmp_path / "by-layer.npy", vectors)
    command = "steer", "--agent", tiny, "--vectors", file, "--layers", "1:2", *STEER, *VLM
    assert relay(*command, "--out", tmp_path / "run") == 0
    rows = {row["condition"]: row for row in reversed(list(Run.read(tmp_path / "run").rows()))}
    assert {"add -1", "random +1 #1", "other sites +1", "offset +1", "remove 1"} < set(rows)
    by_hand = Condition("by hand", [Shift({"residual.1": vectors[1]})], role="holder_0")
    [expected] = agents.run({"holder_0": agent}, relay_env.episodes(1), [by_hand])
    first = [row["decisions"][0]["margin"] for row in (rows["add +1"], expected, rows["none"])]
    assert first[0] == pytest.approx(first[1], abs=1e-4) != first[2]
    assert "with these vectors" in summary(tmp_path / "run")["question"]
    np.save(file, 2 * vectors)
    assert relay(*command, "--out", tmp_path / "run") == 2
    assert "other options" in capsys.readouterr().err
    file.unlink()
    with only_checking():
        assert relay("rerun", tmp_path / "run", "--out", tmp_path / "again") == 0


def test_vectors_are_read_by_site_or_by_layer_from_each_format(tmp_path):
    vector = np.arange(4.0)
    save_file({"layers.3": torch.arange(4).bfloat16()[None]}, tmp_path / "a.safetensors")
    np.savez(tmp_path / "b.npz", **{"3": vector})
    np.save(tmp_path / "c.npy", vector)
    for name, sites in (("a.safetensors", ()), ("b.npz", ()), ("c.npy", ["residual.3"])):
        [(site, read)] = read_vectors(tmp_path / name, sites).items()
        assert site == "residual.3" and read.tolist() == vector.tolist()


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        ("v.npz", {"head.0.1": np.ones(5)}, "has width 8, and its vector has 5"),
        ("v.npz", {"head.0.9": np.ones(8)}, "no site 'head.0.9'"),
        ("v.npz", {"head.0.1": np.full(8, np.nan)}, "not finite"),
        ("v.npz", {"head.0.1": np.ones((2, 8))}, "is no vector"),
        ("v.npz", {"head.0.1": np.array([{}])}, "cannot read vectors"),
        ("v.pt", {}, "can run code"),
        ("v.safetensors", {}, "cannot read vectors"),
    ],
)
def test_wrong_vectors_are_refused_with_the_cause(name, arrays, cause, routed, tmp_path, capsys):
    with (tmp_path / name).open("wb") as file:
        np.savez(file, **arrays)
    arguments = "--agent", routed[0], "--vectors", tmp_path / name, "--out", tmp_path / "run"
    assert relay("steer", *arguments) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


class Answering(Planted):
    """The routed wiring, under CARD's questions. It takes any other for the belief question."""

    def _cells(self, requests):
        cells = {question("holder_0", "intent").text: 0, flipped("holder_0").text: 1}
        return [cells.get(request.question.text, 4) for request in requests]


def test_card_puts_the_traced_heads_beside_those_with_the_best_probes(tmp_path, undrawn):
    agent = Answering("routed", spec_of("chain").questions("holder_0"), 3)
    sizes = {"cases": CaseOptions(bases=3), "probe_seeds": (42,), "contrast": "state"}
    options = Card("planted", heads="trace", run=RunOptions(out=tmp_path), **sizes)
    heads = publish(card(options, agent=agent)).summary["controls"]["heads"]
    carriers = {list(agent.sites)[row] for row in agent._carriers}
    assert set(ProbeSet.load(tmp_path / "traced.safetensors").top) == carriers
    plain, opposite = (heads[f"trace, {wording}"] for wording in ("plain", "flipped"))
    assert plain["steered"]["flip_rate"]["value"] == opposite["steered"]["flip_rate"]["value"] == 1
    shifts = [figures["steered"]["margin_shift"]["value"] for figures in (plain, opposite)]
    assert shifts[0] > 2 * abs(plain["random"]["margin_shift"]["value"]) and shifts[1] < 0
    assert "probe accuracy, plain" in heads
