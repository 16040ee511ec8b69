import json
import re
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import relay_runs
from eval.studies.stories import question_audit as cues
from eval.studies.stories.question_audit import audit_questions
from relay_env.stories import MultipleChoice
from tests.eval.test_stories import llama, relay, summary_of  # noqa: F401
from tests.relay_env.test_question_files import hitom_file
from tests.relay_env.test_stories import as_csv
from tests.standin import serving

PLACES = ["box", "cup", "dish", "hat"]


def questions_file(folder, count):
    """The first place is right at order 1, and the last at order 0. Every third has two options."""
    rows = []
    for number in range(count):
        first, last, *others = PLACES[number % 4 :] + PLACES[: number % 4]
        story = f"On day {number} Ann puts the key in the {first}. Bob takes it to the {last}."
        options = "|".join(sorted([first, last, *(others if number % 3 else [])]))
        asked = [("Where is it?", last), ("Where does Ann think it is?", first)]
        rows += [
            {"story": story, "question": text, "options": options, "answer": right, "Order": order}
            for order, (text, right) in enumerate(asked)
        ]
    (folder / "questions.csv").write_text(as_csv(rows))
    return folder / "questions.csv"


def test_a_perfect_agent_scores_all_and_a_constant_one_chance_also_in_a_rerun(tmp_path):
    file, run = questions_file(tmp_path, 3), tmp_path / "run"
    perfect = summary_of(run, file, "--agent", "oracle")
    constant = summary_of(tmp_path / "constant", file, "--agent", "always-no")
    assert perfect["headline"]["accuracy"]["value"] == 1
    assert (perfect["accuracy"]["value"], perfect["every_order"]["value"]) == (1, 1)
    assert constant["accuracy"]["value"] == pytest.approx((1 / 2 + 1 / 4 + 1 / 4) / 3)
    assert constant["every_order"]["value"] == 0
    assert any("what needs twins is left out" in finding for finding in perfect["findings"])
    assert not any("same place" in finding for finding in perfect["findings"])
    file.unlink()
    assert relay("rerun", run, "--out", tmp_path / "again") == 0
    rows = relay_runs.load(tmp_path / "again")
    assert rows["correct"].all() and rows.groupby("order").size().to_dict() == {0: 10, 1: 10}


def test_scaffolds_and_columns_are_told_apart_through_a_server(tmp_path):
    def respond(asked):
        """It goes by reality, unless it has thought first. It will not speak of day 2."""
        if "step by step" in asked.text:
            return "Hm."
        first, last = re.search(r"in the (\w+)\. .* to the (\w+)", asked.text).groups()
        place = first if "reasoned" in asked.text and "Ann think" in asked.text else last
        letter = re.search(rf"([A-D])\. {place}", asked.text)[1]
        return "I cannot answer." if "day 2" in asked.text else letter

    with serving(respond) as server:
        words = ("--agent", "chat:m", "--base-url", server.url, "--scaffolds", "none", "chain")
        summary = summary_of(tmp_path / "run", questions_file(tmp_path, 3), *words)
    by_order = {
        name: [level["accuracy"]["value"] for level in scores["by_factor"]["order"].values()]
        for name, scores in summary["agents"].items()
    }
    assert by_order == {"none": [1, 0], "chain": [1, 1]}
    [change] = (line["change"] for line in summary["scaffolds"])
    assert (change["value"], change["n"]) == (0.5, 4)
    assert any("8 of 20 questions got no answer" in warning for warning in summary["warnings"])


def test_option_scores_are_those_of_a_plain_loop(llama, tmp_path):  # noqa: F811
    (file := tmp_path / "hitom.json").write_text(hitom_file("blue_tin"))
    words = ("--format", "hitom", "--agent", llama, "--rotations", 2)
    summary = summary_of(tmp_path / "run", file, *words)
    assert "1 of these 2 questions twice" in summary["doubt"] and "llama" in summary["question"]
    assert any("In 100% of the answers it picks" in finding for finding in summary["findings"])
    row = json.loads((tmp_path / "run" / "rows.jsonl").read_text().splitlines()[1])
    item = json.loads((tmp_path / "run" / "stories.jsonl").read_text().splitlines()[0])
    menu = "A. green_hat\nB. red_box\nC. blue_tin\n"
    text = f"{item['briefing']}\n{item['story']}\n\n{item['question']}\n{menu} Answer A, B or C."
    tokenizer = AutoTokenizer.from_pretrained(llama)
    turn = [{"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    prompt += tokenizer.encode("Answer:", add_special_tokens=False)
    model = AutoModelForCausalLM.from_pretrained(llama).requires_grad_(False)

    def logprob(word):
        ids = tokenizer.encode(word, add_special_tokens=False)
        logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(1)[range(len(ids)), ids].sum()

    for letter, score in row["scores"].items():
        spellings = (letter, f" {letter}", letter.lower(), f" {letter.lower()}")
        total = torch.stack(list(map(logprob, spellings))).logsumexp(0)
        assert score == pytest.approx(float(total), abs=1e-4)
    assert row["correct"] == (max(row["scores"], key=row["scores"].get) == "B")


def test_the_audit_finds_each_groups_shortcut_and_gives_a_blind_cue_chance():
    questions = []
    for number in range(8):
        options = tuple(f"{place}{number}" for place in ("box", "cup", "hat"))
        story = f"It goes from the {options[2]} by the {options[0]} to the {options[1]}."
        for text, right in (("Where is it?", 1), ("Where was it?", 2)):
            item = MultipleChoice("", number, story, text, options, right)
            questions.append(replace(item, factors={"asks": text, "id": len(questions)}))
    audit = audit_questions(questions)
    accuracy = {cue: figures["accuracy"]["value"] for cue, figures in audit["cues"].items()}
    assert [accuracy.pop(cue) for cue in (cues.FIRST, cues.LAST, cues.BY_WORDING)] == [0.5, 0.5, 1]
    assert list(accuracy.values()) == pytest.approx([1 / 3] * 4)
    assert [level["best"] for level in audit["by_factor"]["asks"].values()] == [
        cues.LAST,
        cues.FIRST,
    ]
    assert audit["untabled"] == ["id"]
    always_no = [replace(item, options=("Yes", "No"), right=1) for item in questions]
    assert audit_questions(always_no)["cues"][cues.USUAL]["accuracy"]["value"] == 1
