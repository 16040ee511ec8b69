import json
import re
from dataclasses import replace

import pytest
from PIL import Image
from safetensors.torch import load_file

import relay_runs
from eval.core.options import RunOptions
from eval.studies.stories import audit as cues
from eval.studies.stories import routing
from eval.studies.stories.audit import audit
from eval.studies.stories.options import PatchOptions
from eval.studies.training.options import StoryTuning
from eval.studies.training.stories import train_stories
from relay_cli.main import main
from relay_env.stories import generated
from relay_env.stories.files import CLEAN_FILE, clean_files
from tests.standin import INPUT, OUTPUT, serving
from tests.story_readers import place_for
from tests.tiny import save
from train.stories import teach

READERS = "tests.story_readers"
NO_VERDICT = ("--routing-pairs", 0)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "llama", "llama")


def relay(*words):
    return main(list(map(str, words)))


def summary_of(out, *words):
    assert relay("stories", *words, "--out", out) == 0
    return json.loads((out / "summary.json").read_text())


def values(estimates):
    return {name: estimate["value"] for name, estimate in estimates.items()}


def written(folder, stories):
    folder.mkdir(exist_ok=True)
    (folder / CLEAN_FILE).write_bytes(clean_files(stories)[CLEAN_FILE])
    return folder / CLEAN_FILE


def test_the_audit_finds_a_planted_cue_and_none_in_generated_stories():
    stories = generated(18)
    clean = audit(stories)
    assert clean["word"] is None
    for cue in (cues.WORDS, cues.NEGATION, cues.LENGTH, cues.ORDER):
        assert clean["cues"][cue]["twin_accuracy"]["value"] == 0
    assert clean["cues"][cues.WORD_ORDER]["accuracy"]["low"] < 0.5
    assert clean["cues"][cues.LAST]["accuracy"]["value"] < 0.75

    endings = {"seen": "She does look.", "unseen": "She doesn't."}
    leaky = audit([replace(story, endings=endings) for story in stories])["cues"]
    assert leaky[cues.NEGATION]["twin_accuracy"]["value"] == 1
    assert leaky[cues.LENGTH]["accuracy"]["value"] == 0.5

    named = [
        replace(s, endings={t: getattr(s.queries["belief"], t) for t in endings}) for s in stories
    ]
    assert audit(named)["best"] == cues.LAST


def test_the_audit_finds_a_cue_in_word_order_and_in_one_family_or_says_that_it_cannot():
    def ordered(story):
        left, moved = f"{story.chain[0]} leaves", "it is moved"
        endings = {"seen": f"{moved} before {left}", "unseen": f"{left} before {moved}"}
        return replace(story, family=0, endings=endings)

    stories = list(map(ordered, generated(18)))
    result = audit(stories)
    assert result["best"] == cues.WORD_ORDER and not result["untested"]
    assert result["cues"][cues.WORD_ORDER]["accuracy"]["low"] > 0.8
    assert result["cues"][cues.WORDS]["accuracy"]["value"] == 0.5
    assert audit(stories[:1])["untested"] == [cues.WORD_ORDER]


def test_readers_with_known_habits_get_their_scores_and_verdicts(tmp_path):
    readers = [f"{READERS}:{name}" for name in ("exact", "acts_on_reality", "realist")]
    summary = summary_of(tmp_path, "--agent", *readers, "--pairs", 8)
    found = list(summary["agents"].values())
    assert [list(values(own["twin_accuracy"]).values()) for own in found] == [
        [1, 1, 1],
        [1, 0, 1],
        [0, 0, 1],
    ]
    assert [own["belief_not_action"]["value"] for own in found] == [0, 1, 0]
    assert values(found[2]["belief_by_twin"]) == {"seen": 1, "unseen": 0}
    assert [own["verdict"] for own in found] == ["used", "stated, but unused", "inconclusive"]
    rows = relay_runs.load(tmp_path)
    assert {"pair", "condition", "question", "twin", "correct"} <= set(rows)
    assert rows.groupby("agent").size().to_dict() == dict.fromkeys(readers, 8 * 3 * 2 * 2)


def test_a_refusal_is_counted_and_never_scored(tmp_path):
    summary = summary_of(tmp_path, "--agent", f"{READERS}:refuses_to_act", "--pairs", 4)
    assert values(summary["twin_accuracy"]) == {"belief": 1, "action": None, "reality": 1}
    assert summary["unanswered"] == {"refused": 16}
    assert any("no routing verdict" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("wiring", ["routed", "unused"])
def test_a_planted_belief_gets_its_routing_verdict(tmp_path, wiring):
    sizes = ("--pairs", 8, "--probe-pairs", 16)
    summary = summary_of(tmp_path, "--agent", f"{READERS}:{wiring}", *sizes)
    assert (summary["verdict"], summary["decoding"]["value"]) == (wiring, 1)


@pytest.mark.parametrize(
    ("wiring", "slot_moves_reality", "router"),
    [("with_router", 1, 1), ("without_router", 1, 0), ("with_tagged_slots", 0, 1)],
)
def test_planted_agents_get_the_right_slot_and_router_table(
    tmp_path, wiring, slot_moves_reality, router
):
    sizes = ("--pairs", 2, *NO_VERDICT, "--router-stories", 16, "--router-steps", 4)
    summary = summary_of(tmp_path, "--agent", f"{READERS}:{wiring}", "--router", *sizes)
    table = summary["slot_and_router"]
    assert list(table["routes"]) == ["stated", "derived"] and table["layers"]["slot"] == 1
    for route in table["routes"].values():

        def shares(condition, outcome, route=route):
            return [own[outcome]["value"] for own in route["shares"][condition].values()]

        assert route["found"] == {"slot": bool(slot_moves_reality), "router": bool(router)}
        assert shares("slot", "donor's value") == [1, slot_moves_reality]
        assert shares("slot", "other frame") == [0, 0]
        assert shares("slot, wrong position", "unchanged") == [1, 1]
        assert max(shares("slot, random", "donor's value")) <= 0.25
        if router:
            assert shares("router", "other frame") == [1, 1] and table["layers"]["router"] == 1
            assert shares("router, wrong position", "unchanged") == [1, 1]
        assert max(shares("router, random" if router else "router", "other frame")) <= 0.25


@pytest.mark.parametrize("size", [1, 3])
def test_probes_and_patches_never_share_a_family(size):
    stories = [replace(story, family=k // size) for k, story in enumerate(generated(54))]
    recorded, tested = routing.divided(stories, PatchOptions(), seed=0)
    assert not {story.family for story in recorded} & {story.family for story in tested}
    assert routing.enough(recorded) and routing.enough(tested)


def test_a_models_run_on_a_file_is_the_same_in_shards_and_from_its_folder_alone(llama, tmp_path):
    file, whole = written(tmp_path, generated(16, orders=[1])), tmp_path / "whole"
    summary = summary_of(whole, file, "--agent", llama)
    assert summary["tested_pairs"] == 8 and not summary["unfinished"]
    file.unlink()
    for shard in ("1/2", "2/2"):
        assert (
            relay(
                "stories",
                whole / CLEAN_FILE,
                "--agent",
                llama,
                *NO_VERDICT,
                "--pairs",
                4,
                "--batch-size",
                2,
                "--out",
                tmp_path / "shards",
                "--shard",
                shard,
            )
            == 0
        )
    assert relay("rerun", tmp_path / "shards", "--out", tmp_path / "again") == 0
    first, *others = (relay_runs.load(tmp_path / name) for name in ("whole", "shards", "again"))
    for rows in others:
        assert list(rows["margin"]) == pytest.approx(list(first["margin"][:48]), abs=1e-4)


def test_a_study_file_varies_the_stories(tmp_path):
    options = {"agent": f"{READERS}:exact", "pairs": 2, "routing_pairs": 0}
    study = {"command": "stories", "options": options, "grid": {"orders": [1, 3]}}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    assert relay("run", tmp_path / "study.yaml", "--out", tmp_path / "grid") == 0
    summary = json.loads((tmp_path / "grid" / "summary.json").read_text())
    assert [own["belief, twin accuracy"]["value"] for own in summary["variants"]] == [1, 1]
    assert set(relay_runs.load(tmp_path / "grid")["order"]) == {1, 3}


def test_twins_may_differ_in_their_pictures_alone(tiny, llama, tmp_path, capsys):
    for name in ("red", "blue"):
        Image.new("RGB", (30, 20), name).save(tmp_path / f"{name}.png")
    file = written(tmp_path, generated(2))
    pictures = {"seen": "", "unseen": "", "image_seen": "red.png", "image_unseen": "blue.png"}
    lines = [json.dumps(json.loads(line) | pictures) for line in file.read_text().splitlines()]
    file.write_text("\n".join(lines))
    summary = summary_of(tmp_path / "run", file, "--agent", tiny, "--frame-size", 64)
    assert cues.PIXELS in summary["audit"]["cues"]
    margins = relay_runs.load(tmp_path / "run").groupby("twin")["margin"].apply(list)
    assert margins["seen"] != pytest.approx(margins["unseen"], abs=1e-4)
    for more, cause in (((), "takes no pictures"), (("--obs", "text"), "are alike")):
        assert relay("stories", file, "--agent", llama, *more, "--out", tmp_path / "no") == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--agent oracle", "reads no text"),
        (f"--agent {READERS}:exact --router", "gives no gradients"),
        ("--format bigtom", "needs a file"),
        ("--orders 4", "orders must be one of 1, 2, 3"),
        ("missing.csv", "cannot read missing.csv"),
        ("missing.csv --router", "--router is for generated stories"),
        ("--router-steps 3", "is for --router"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, capsys, words, cause):
    assert relay("stories", *words.split(), "--out", tmp_path) == 2
    assert cause in capsys.readouterr().err


def test_a_stopped_tuning_resumes_to_the_same_adapter_which_then_loads(
    llama, tmp_path, monkeypatch
):
    words = ("train", "stories", "--agent", llama, "--steps", 2, "--examples", 1, "--pairs", 1)
    assert relay(*words, "--out", tmp_path / "whole") == 0
    options = StoryTuning(str(llama), 2, 1, pairs=1, run=RunOptions(tmp_path / "cut"))

    def stopping(agent, size, step):
        if step.done:
            raise KeyboardInterrupt
        return teach(agent, size, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("train.stories.teach", stopping)
        train_stories(options)
    assert len(list(train_stories(options).rows())) == 12
    whole, cut = (load_file(tmp_path / n / "adapter_model.safetensors") for n in ("whole", "cut"))
    assert any(weight.any() for name, weight in whole.items() if "lora_B" in name)
    assert all(whole[name].equal(cut[name]) for name in whole)


def test_scaffolds_are_compared_through_a_server_within_one_budget(tmp_path, capsys):
    def respond(asked):
        """It goes by reality, unless it has thought first."""
        if "step by step" in asked.text:
            return "Hm."
        story, _, question = asked.text.rpartition(".\n")
        chain = re.findall(r"does (\w+)|will (\w+)", question) * ("reasoned" in story)
        return place_for(story, ["".join(names) for names in chain])

    with serving(respond) as server:
        words = ("--agent", "chat:m", "--base-url", server.url, "--scaffolds", "none", "chain")
        words += ("--pairs", 2, "--orders", 1, "--verbs", "thinks", "--concurrency", 1, *NO_VERDICT)
        budget = 30 * (INPUT + OUTPUT)
        assert relay("stories", *words, "--token-budget", budget, "--out", tmp_path) == 2
        assert "budget" in capsys.readouterr().err and len(server.asked) == 30
        summary = summary_of(tmp_path, *words)
    assert len({asked.text for asked in server.asked}) == len(server.asked)
    changes = [(own["question"], own["change"]["value"]) for own in summary["scaffolds"]]
    assert changes == [("belief", 1), ("action", 1)]
