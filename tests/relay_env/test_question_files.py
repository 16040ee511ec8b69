import json
import re
from string import ascii_uppercase

import pytest

from relay_env import InputError
from relay_env.stories import trials_of
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from tests.relay_env.test_stories import as_csv, as_jsonl

STORY = "Zoë puts the key in the red box. Max moves it to the bag, and Zoë is out."
OPTIONS = ["the red box", "the bag", "Max's hat"]
ROWS = [
    {"story": STORY, "question": "Where is it?", "answer": "the bag", "order": 0},
    {"story": STORY, "question": "Where will Zoë look?", "answer": "the red box", "order": 1},
]


def rows(*answers, **cells):
    changed = [{"answer": answer} for answer in answers] or [{}, {}]
    return [row | (cells or {"options": OPTIONS}) | changed[k] for k, row in enumerate(ROWS)]


@pytest.fixture
def read(tmp_path):
    def written(text, form="columns", split=None):
        (tmp_path / "questions.txt").write_text(text, "utf-8")
        return read_stories(tmp_path / "questions.txt", form, split)

    return written


def test_each_rotation_lists_the_right_option_under_the_right_letter(read):
    options = [f"place {number}" for number in range(26)]
    singles = {f"Option {a}": option for a, option in zip(ascii_uppercase, options, strict=True)}
    many, _ = read(as_csv(rows("S", "A", **singles)))
    two, _ = read(as_jsonl(rows(options=OPTIONS[:2])))
    for item, right in ((many, "place 18"), (two, "the bag")):
        trials = trials_of(item)
        letters = [trial.question.options[trial.right] for trial in trials]
        assert sorted(letters) == list(ascii_uppercase[: len(item.options)])
        for trial, letter in zip(trials, letters, strict=True):
            assert f"\n{letter}. {right}\n" in trial.question.text
    assert two.question().text == "Where is it?\nA. the red box\nB. the bag\n"
    assert [trial.key["rotation"] for trial in trials_of(many, 3)] == [0, 8, 17]


SINGLES = dict(zip(("Option A", "option_b", "OPTION-C"), OPTIONS, strict=True))
SAVED = {
    "bars": as_csv(rows(options=" | ".join(OPTIONS))),
    "semicolons": as_csv(rows(options="; ".join(OPTIONS)), delimiter=";"),
    "lines": as_csv(rows(choices="\n".join(OPTIONS))),
    "pandas' list": as_csv(rows()),
    "letters in one cell": as_csv(rows(options="(A) the red box, (B) the bag, (C) Max's hat")),
    "a dict": as_jsonl(rows(options=dict(zip("ABC", OPTIONS, strict=True)))),
    "columns, one unused": as_csv(rows("b", "A.", **SINGLES, option_d="")),
    "letter and text": as_jsonl(rows("B) the bag", "The red box.")),
    "numbers from 0": as_jsonl(rows(1, 0)),
    "a spreadsheet's numbers": as_csv([row | {"order": float(row["order"])} for row in rows()]),
    "columns that group nothing": as_jsonl([r | {"log": [1], "why": "x" * 300} for r in rows()]),
}


@pytest.mark.parametrize("way", SAVED)
def test_questions_as_people_save_them_read_alike(read, way):
    first, second = read(SAVED[way])
    assert (first.story, first.text, first.options) == (STORY, "Where is it?", tuple(OPTIONS))
    assert (first.right, second.right, second.factors) == (1, 0, {"order": 1})
    assert first.family == second.family


def test_a_value_in_two_spellings_is_one_group(read):
    table = [row | {"kind": kind} for row, kind in zip(rows(), ("Hard", "hard."), strict=True)]
    assert [item.factors["kind"] for item in read(as_csv(table))] == ["Hard", "Hard"]


def test_a_dataset_and_the_clean_copy_give_the_same_questions(read, tmp_path):
    import datasets

    further = {"family": 7, "reasoning": "She was out.", "chain": "Zoë", "Condition": "true"}
    table = [row | further for row in rows("B", "A")]
    questions = read(as_jsonl(table))
    assert questions[1].factors == {"file_condition": True, "order": 1}
    assert (questions[1].reasoning, questions[1].question().chain) == ("She was out.", ("Zoë",))
    assert read(clean_files(questions)[CLEAN_FILE].decode()) == questions
    labels = datasets.ClassLabel(names=["B", "A"])
    datasets.Dataset.from_list(table).cast_column("answer", labels).save_to_disk(tmp_path / "set")
    assert read_stories(tmp_path / "set") == questions


REFUSED = {
    "lacks the columns answer": as_csv(rows()).replace("answer", "label"),
    "needs its --format": json.dumps({"data": rows()}),
    "give the options either": as_csv(ROWS),
    "it has 1 options": as_csv(rows(options=", ".join(OPTIONS))),
    "it has 27 options": as_jsonl(rows(options=list(range(27)))),
    "option B is empty": as_csv(rows(**SINGLES | {"option_b": ""})),
    "'the bag' stands twice": as_jsonl(rows(options=[*OPTIONS, "The bag."])),
    "names options by their letters": as_jsonl(rows(options=[*OPTIONS, "Both A and B"])),
    "lists the options too": as_jsonl(rows(options=OPTIONS, question="A. the red box\nB. the bag")),
    "line 2: the answer 'D' is neither": as_jsonl(rows("A", "D")),
    "may count from 0 or from 1": as_jsonl(rows(2, 1)),
    "line 2: it repeats": as_jsonl([rows()[0], rows(options=OPTIONS[::-1])[0]]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_question_is_refused_with_the_cause(read, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(REFUSED[cause])


def test_splits_part_the_stories_and_stay_as_a_file_grows(read):
    table = [row | {"story": f"Story {k}"} for k in range(30) for row in rows()]
    stories = {
        (split, size): {item.story for item in read(as_jsonl(table[:size]), split=split)}
        for split in ("fit", "validation", "test")
        for size in (50, 60)
    }
    whole = [stories[split, size] for split, size in stories if size == 60]
    assert sum(map(len, whole)) == len(set.union(*whole)) == 30
    assert all(stories[split, 50] <= stories[split, 60] for split, _ in stories)

    named = [row | {"split": "Train" if k < 4 else "test"} for k, row in enumerate(table)]
    assert [item.story[-1] for item in read(as_jsonl(named), split="fit")] == list("0011")
    with pytest.raises(InputError, match="line 2: its story or family is also in the split fit"):
        read(as_jsonl([named[0], named[1] | {"split": "test"}]), split="fit")


def tombench_row(question, options, answer):
    return {
        "能力\nABILITY": "Belief: Location",
        "序号\nINDEX": 1,
        "故事": "钥匙在盒子里。",
        "STORY": STORY,
        "QUESTION": question,
        **{f"OPTION-{a}": o for a, o in zip("ABCD", [*options, *[float("nan")] * 2], strict=False)},
        "答案\nANSWER": answer,
    }


def test_tombench_is_read_with_the_slips_of_its_files(read):
    text = as_jsonl(
        [
            tombench_row("Where is it?", ["Box", "Bag", "Hat", "Tin"], "B"),
            tombench_row("Does Zoë know?", ["A. Yes", "B. No"], "B. "),
            tombench_row("How is Max?", ["Sad", "Glad", "Sad", "Calm"], "D"),
        ]
    )
    questions = read(text, "tombench")
    assert [(item.options, item.right) for item in questions] == [
        (("Box", "Bag", "Hat", "Tin"), 1),
        (("Yes", "No"), 1),
        (("Sad", "Glad", "Calm"), 2),
    ]
    assert questions[0].factors == {"ability": "Belief: Location"}
    with pytest.raises(InputError, match="no model be trained on it"):
        read(text, "tombench", "fit")


def hitom_file(later_answer="red_box"):
    story = "1 Ann and Bob entered the hall.\n2 The key is in the red_box.\n3 Ann exited the hall."
    asked = ("Where is the key really?", "Where does Ann think Bob thinks the key is?")
    table = [
        {
            "prompting_type": style,
            "deception": False,
            "question_order": 2 * k,
            "story": text,
            "question": question,
            "choices": "A. blue_tin, B. green_hat, C. red_box",
            "answer": later_answer if style == "VP" and k else "red_box",
        }
        for style, text in (("CoTP", f"{story}\n\n***"), ("VP", f"Give one letter.\n{story}\n\n"))
        for k, question in enumerate(asked)
    ]
    return json.dumps({"data": table}, indent=4)


def test_hitom_gives_each_question_once_and_marks_copies_that_disagree(read):
    plain, nested = read(hitom_file("blue_tin"), "hitom")
    assert plain.story.startswith("1 Ann") and plain.story.endswith("exited the hall.")
    assert (nested.options, nested.right) == (("blue_tin", "green_hat", "red_box"), 2)
    assert (plain.chain, nested.chain, plain.family) == ((), ("Ann", "Bob"), nested.family)
    assert [item.factors["copies_disagree"] for item in (plain, nested)] == [False, True]
    assert nested.factors["question_order"] == 2
