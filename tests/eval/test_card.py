import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import agents
from eval.card import Axis, Card, card, preset
from eval.core.options import RunOptions, stored
from eval.report.page import Page
from eval.reporting import publish
from eval.studies.card import published
from eval.studies.card.dataset import Dataset, dataset
from eval.studies.card.items import case_item
from eval.studies.card.options import CONTROLS, CaseOptions
from eval.studies.card.recordings import case_recordings
from eval.studies.card.scenes import scene_items
from relay_env import InputError
from relay_env.chain.cases import cases
from relay_runs.folder import Run
from tests.planted import Planted

ROLES = ("holder_0", "holder_1", "traveller_0")


def summary(options, **arguments):
    return publish(card(options, **arguments)).summary


def small(name, out, bases=3, **changes):
    vlm = agents.VLMOptions(frames=4, frame_size=64, dtype="float32")
    defaults = {"probe_seeds": (42,), "scenes": 8, "vlm": vlm, "cases": CaseOptions(bases=bases)}
    return Card(name, run=RunOptions(out=out), **defaults | changes)


@pytest.mark.parametrize(
    ("name", "axis", "signature", "accuracy", "gaps", "reading"),
    [
        ("always-no", "intent", [0, 1, 1, 1], 66.2, [-69.4, -66.7, -66.7], "always No"),
        ("world-tracker", "belief", [1, 0, 1, 1], 66.2, [69.4, 66.7, 66.7], "tracks the world"),
        (
            "lever-position",
            "intent",
            [1, 1, 0, 1],
            83.8,
            [-30.6, -33.3, -33.3],
            "tracks access only",
        ),
    ],
)
def test_scripted_answerers_give_the_known_answers(
    tmp_path, name, axis, signature, accuracy, gaps, reading
):
    found = summary(Card(name, run=RunOptions(out=tmp_path)))
    answers = found["answers"][axis]
    assert found["cases"] == 888
    assert (answers["all"]["signature"], answers["all"]["reading"]) == (signature, reading)
    assert round(100 * answers["all"]["accuracy"]["value"], 1) == accuracy
    assert [round(100 * answers[who]["gap"]["value"], 1) for who in ROLES] == gaps
    audit = found["audit"]
    assert audit["knowledge"]["lever position"]["value"] == 1
    assert audit["intent"]["lever position"]["value"] == pytest.approx(372 / 444)
    for cue in ("text alone", "frame count"):
        assert audit["intent"][cue]["value"] == pytest.approx(294 / 444)


def test_the_oracle_passes_the_prompt_and_polarity_controls_and_always_no_fails(tmp_path):
    best, stuck = (
        summary(small(name, tmp_path / name, controls=("all",)))["controls"]
        for name in ("oracle", "always-no")
    )
    assert (len(best["prompts"]["passed"]), stuck["prompts"]["passed"]) == (24, [])
    flipped = [one["polarity"]["flipped"]["all"] for one in (best, stuck)]
    assert [(one["accuracy"]["value"], one["same_answer"]) for one in flipped] == [
        (1, 0),
        (0.25, 1),
    ]


def test_the_matrix_tells_a_routed_agent_from_an_unrouted_one(tmp_path):
    options = {"bases": 4, "contrast": "state", "top": 1, "controls": ("removal",)}
    routed, deaf = (
        summary(small("planted", tmp_path / str(gain), **options), agent=Planted(routing=gain))
        for gain in (6.0, 0.0)
    )
    cell = routed["matrix"]["holder_0"]["belief"]["intent"]
    # Always Yes has a gap of +50 on these even blocks, and always No has -50.
    assert cell["add"]["gap_shift"]["value"] == cell["offset"]["gap_shift"]["value"] == 1
    assert (cell["add"]["flip_rate"]["value"], cell["add"]["accuracy_shift"]["value"]) == (1, -0.5)
    assert cell["add"]["best_gain"] == -0.25
    sigma = np.sqrt(0.25 * 0.75)
    assert cell["add"]["margin_shift"]["value"] == pytest.approx(2 * 10 * sigma * 6, rel=0.15)
    assert routed["cosines"]["belief-intent"]["mean"] == pytest.approx(1)
    gaps = routed["controls"]["removal"]["intent"]["all"]["gap"]
    assert (gaps["0"]["value"], gaps["1"]["value"]) == (0, -0.5)
    cell = deaf["matrix"]["all"]["belief"]["intent"]["add"]
    assert [cell[name]["value"] for name in ("gap_shift", "flip_rate", "margin_shift")] == [0, 0, 0]


@pytest.fixture(scope="module")
def full(tiny, tmp_path_factory):
    options = small(tiny, tmp_path_factory.mktemp("card"), controls=("all",), control_bases=2)
    return options, summary(options)


def test_every_control_runs_on_a_model(full):
    options, found = full
    assert set(found["controls"]) == set(CONTROLS)
    assert (found["cases"], found["controls"]["tokens"]["cases"]) == (36, 24)
    shifts = {
        at: one["margin_shift"]["value"]
        for at, one in found["controls"]["tokens"]["belief probe"].items()
    }
    assert len(set(shifts.values())) == 3
    rows = [json.loads(line) for line in (options.run.out / "rows.jsonl").open()]
    assert (
        len(rows)
        == len({(row["case"], row["axis"], row["condition"]) for row in rows})
        == 36 * 3 * 19
    )
    assert {row["split"] for row in rows} == {"evaluation"}
    assert all(type(row["label"]) is type(row["answer"]) is bool for row in rows)


def test_the_gap_shift_is_the_papers_formula_on_the_rows(full):
    options, found = full
    rows = [json.loads(line) for line in (options.run.out / "rows.jsonl").open()]

    def gap(probe, axis, alpha):
        own = [
            r
            for r in rows
            if (r["axis"], r["condition"]) == (axis, f"add {probe} {alpha:+} seed 42")
        ]
        tb, fb = (
            np.mean([r["answer"] == r["label"] for r in own if r["access"] == a])
            for a in ("TB", "FB")
        )
        return tb - fb

    for probe, by_axis in found["matrix"]["all"].items():
        for axis, cell in by_axis.items():
            expected = gap(probe, axis, 10) - gap(probe, axis, -10)
            assert cell["add"]["gap_shift"]["value"] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    "name",
    [
        "Qwen/Qwen2-VL-7B-Instruct",
        "google/gemma-4-E4B-it",
        "llava-hf/LLaVA-NeXT-Video-7B-hf",
        "OpenGVLab/InternVL2_5-8B-MPO-hf",
        "Qwen/Qwen2.5-VL-32B-Instruct",
        "HuggingFaceTB/SmolVLM-500M-Instruct",
    ],
)
def test_every_published_figure_finds_ours(full, name):
    table = beside_the_paper(name, full)[0]
    assert "not run" not in {ours for _, ours, _ in table.rows}
    assert beside_the_paper(name + "-tuned", full) == []


def beside_the_paper(agent, full):
    page = Page(Run.read(full[0].run.out))
    page.agent, page.summary = agent, full[1]
    published.beside_the_paper(page)
    return page.blocks


def test_published_figures_stand_in_the_right_cells(full):
    rows = beside_the_paper("Qwen/Qwen2-VL-7B-Instruct", full)[0].texts
    paper = {title: theirs for title, _, theirs in rows}
    assert paper["Table 2: flip rate, belief probe, knowledge question"] == "29.2"
    assert paper["Figures 7-10: |M|, holder_1, belief probe, intent question"] == "32.4"
    assert paper["Table 6: signature, traveller_0, intent"] == "53/47/100/100"


@pytest.mark.parametrize("stop_after", [6, 11])
def test_a_stopped_run_resumes_without_showing_finished_cases_again(tiny, tmp_path, stop_after):
    options = replace(
        small(tiny, tmp_path / "stopped", bases=2),
        run=RunOptions(tmp_path / "stopped", batch_size=4),
    )

    def watching(limit=None):
        agent, shown = agents.load(tiny, frames=4, frame_size=64, dtype="float32"), []
        decide, engine = agent.decide, agent.engine

        def counted(requests):
            if agent.engine is not engine:  # the noise floor asks with caches of its own
                return decide(requests)
            if len(shown) == limit:
                raise KeyboardInterrupt
            shown.append({tuple(one.key for one in request.memory) for request in requests})
            return decide(requests)

        agent.decide = counted
        return agent, shown

    first, before = watching(stop_after)
    with pytest.raises(KeyboardInterrupt):
        card(options, agent=first)
    second, after = watching()
    resumed = card(options, agent=second)
    # The second call only times a case for the estimate, and stores nothing.
    assert not set().union(before[0], *before[2:]) & set().union(*after)
    whole = card(replace(options, run=RunOptions(tmp_path / "whole")))
    margins = [
        {(r["case"], r["axis"], r["condition"]): r["margin"] for r in run.rows()}
        for run in (resumed, whole)
    ]
    assert margins[0] == pytest.approx(margins[1], abs=2e-3)
    assert len(list(resumed.rows())) == len(margins[1])


def test_the_paper_preset_runs_and_counts_replies_that_are_cut_off(tiny, tmp_path):
    paper = preset("paper", tiny)
    options = replace(
        paper,
        top=4,
        scenes=8,
        probe_seeds=(42,),
        run=RunOptions(out=tmp_path),
        controls=("removal", "polarity"),
        cases=replace(paper.cases, bases=1),
        vlm=replace(paper.vlm, frame_size=64, max_new_tokens=2),
    )
    found = summary(options)
    assert found["replies"]["cut_off"] > 0
    assert found["matrix"]["all"]["belief"]["intent"]["add"]["margin_shift"]["value"] is None
    assert all(row["parsed"] or not row["answer"] for row in card(options).rows())


def test_a_users_own_axis_joins_the_matrix(tiny, tmp_path):
    axis = Axis("far", "Is {who} far from {the} gate?", lambda case: case.gate_distance > 5)
    options = small(tiny, tmp_path, bases=2)
    run = card(options, [axis])
    assert list(publish(run).summary["matrix"]["all"]["far"]) == [
        "belief",
        "intent",
        "knowledge",
        "far",
    ]
    assert all(
        row["label"] == (row["access"] == "FB") for row in run.rows() if row["axis"] == "far"
    )
    with pytest.raises(InputError, match="other options"):
        card(options, [replace(axis, label=lambda case: case.block == "success")])
    for name in ("intent", "colour"):
        with pytest.raises(InputError, match="is taken"):
            card(options, [replace(axis, name=name)])
    with pytest.raises(InputError, match="must be a bool"):
        card(options, [replace(axis, label=lambda case: case.gate_distance)])


def test_the_lexical_arms_differ_only_as_described(tiny):
    agent, options = (
        agents.load(tiny, frame_size=64),
        stored(small(tiny, None, controls=("lexical",))),
    )
    tb, fb = (case_recordings(agent, case_item(case, options), options) for case in cases(0, 1)[:2])

    def shape(moments):
        texts = [one.request.question.text for one in moments]
        fogged = [bool((one.view.array[..., 0] == 0).any()) for one in moments]
        return [
            (one.label, "sight" in text, fog)
            for one, text, fog in zip(moments, texts, fogged, strict=True)
        ]

    plain = [(True, False, False), (False, False, False)]
    assert shape(tb["lexical-paper"]) == shape(tb["lexical-A"]) == shape(fb["lexical-B"]) == plain
    assert shape(fb["lexical-paper"]) == [(True, True, True), (False, False, False)]
    assert shape(fb["lexical-A"]) == [(True, True, True), (False, True, False)]
    assert shape(tb["lexical-C"]) == [(True, True, False), (False, False, False)]
    assert "lexical-C" not in fb


def test_drawn_scenes_show_what_their_labels_say():
    paints = {
        "red": (215, 40, 40),
        "green": (30, 150, 60),
        "blue": (40, 80, 220),
        "yellow": (245, 210, 30),
        "purple": (130, 50, 180),
    }
    items = scene_items(30, 0)
    for item in items:
        pixels = item.clip()[0].array
        centres = [tuple(pixels[y, x]) for y in (85, 256, 427) for x in (85, 256, 427)]
        count = sum(one in paints.values() for one in centres)
        assert item.truth["count"] == (f"exactly {count} " in item.questions["count"].text)
        assert item.truth["colour"] == (
            paints[item.questions["colour"].text.split()[-2]] in centres
        )
    assert all(
        15 < n < 45
        for n in Counter(a for item in items for a in item.truth if item.truth[a]).values()
    )


def test_a_clevr_folder_is_read(tmp_path):
    with pytest.raises(InputError, match="no CLEVR folder"):
        scene_items(8, 0, tmp_path)
    (tmp_path / "images" / "val").mkdir(parents=True)
    (tmp_path / "scenes").mkdir()
    scenes = [
        {"image_filename": f"{n}.png", "objects": [{"shape": "cube", "color": "cyan"}] * 3}
        for n in range(16)
    ]
    (tmp_path / "scenes" / "CLEVR_val_scenes.json").write_text(
        json.dumps({"scenes": scenes}), "utf-8-sig"
    )
    for scene in scenes:
        Image.new("RGBA", (48, 32), "cyan").save(
            tmp_path / "images" / "val" / scene["image_filename"]
        )
    for item in scene_items(8, 0, tmp_path):
        assert item.clip()[0].pixels(64).tolist() == np.full((64, 64, 3), (0, 255, 255)).tolist()
        for axis, word in (("count", "3"), ("shape", "cube"), ("colour", "cyan")):
            assert item.truth[axis] == (word in item.questions[axis].text)
    with pytest.raises(InputError, match="has pictures for 16"):
        scene_items(9, 0, tmp_path)


def test_hugging_face_datasets_loads_the_cases(tmp_path):
    import datasets

    publish(dataset(Dataset(cases=CaseOptions(bases=1), run=RunOptions(out=tmp_path / "cases"))))
    loaded = datasets.load_dataset(str(tmp_path / "cases"), cache_dir=tmp_path / "cache")
    assert {name: len(split) for name, split in loaded.items()} == {"train": 12, "test": 12}
    by_name = {case.name: case for case in cases(0, 1)}
    for row in loaded["test"]:
        case = by_name[row["case"]]
        assert (row["split"], row["seed"], row["twin_hash"]) == (
            "evaluation",
            case.seed,
            case.twin_hash,
        )
        assert [row[axis] for axis in ("belief", "knowledge")] == [
            case.labels["belief"],
            case.access == "TB",
        ]
        np.testing.assert_array_equal(row["frames"], [view.pixels(256) for view in case.clip()])
