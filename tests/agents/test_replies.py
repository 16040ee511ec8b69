import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from agents import VLMOptions, thoughts
from agents.lm.wording import Wording
from agents.menus import menu_of
from agents.replies import Reply, free_text, instruction, parse, read
from relay_env import Question

OPTIONS = ("No", "Yes")


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("", None),
        ("Yes.", 1),
        (" **no**\n", 0),
        ("not yes, no", None),
        ("Yes, I think so", None),
        ("Yesterday", None),
        ('{"answer": "Yes"} But no, perhaps.', 1),
        ('```json\n{"Answer": "no"}\n```', 0),
        ('{"why": "fog"} {"answer": "Yes"}', 1),
        ('{"answer": "No"} {"answer": "Yes"}', None),
        ('{"answer": "No"} {"answer": "no"}', 0),
        (instruction(OPTIONS, "generate") + ' {"answer": "No"}', 0),
        (instruction(OPTIONS, "generate"), None),
        ('Reply with JSON only: {"answer": "Yes"}', None),
        ('{"answer": "Yes"} or {"answer": "No"}\n{"answer": "No"}', 0),
        ('{"answer": "Yes"} or {"ans', None),
        ('{"answer": "maybe"} {"answer": "Yes"}', None),
        ('{"answer": "Yes', None),
        ('{"answer": "Yes"', None),
        ('{"answer": true}', None),
        ('{"answer": ["Yes"]}', None),
        ("{'answer': 'Yes'}", None),
        ('{"answer": ' + "[" * 5000 + "}", None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_parse_is_strict(reply, choice):
    assert parse(reply, OPTIONS) == choice


def test_the_instruction_shows_forms_that_parse():
    forms = instruction(OPTIONS, "generate").split(": ", 1)[1].split(" or ")
    assert [parse(form, OPTIONS) for form in forms] == [1, 0]


PIECES = st.sampled_from(["{", "}", '"', '"answer"', ":", ",", "[", "]", "Yes", '"No"', "\\", " "])


@seed(0)
@settings(max_examples=300, database=None, deadline=None)
@given(st.lists(PIECES | st.text(max_size=3), max_size=12).map("".join))
def test_a_reply_never_names_an_option_that_it_does_not_hold(reply):
    choice = parse(reply, OPTIONS)
    assert choice is None or OPTIONS[choice].casefold() in reply.casefold()


@seed(0)
@settings(max_examples=200, database=None, deadline=None)
@given(st.text(st.characters(exclude_characters="}")), st.sampled_from([0, 1]), st.text())
def test_chatter_around_the_json_does_not_matter(before, choice, after):
    assert parse(before + json.dumps({"answer": OPTIONS[choice]}) + after, OPTIONS) == choice


LETTERED = Question("Where?\nA. On the shelf\nB. In the drawer\n", options=("B", "A"))
DIGITS, PLAIN = Question("Move?", options=("0", "1", "2")), Question("Open?")


def reading(question, text, fault=None, readout="score"):
    how = VLMOptions(readout=readout)
    choice, fault = read(Reply(text, fault), question.options, how, menu_of(question))
    return fault or question.options[choice]


@pytest.mark.parametrize(
    ("question", "text", "answer"),
    [
        (LETTERED, "A. On the shelf", "A"),
        (LETTERED, "**B** (in the drawer)", "B"),
        (LETTERED, "In the drawer.", "B"),
        (LETTERED, "A. On the shelf\nB. In the drawer\n\nThe answer is B.", "B"),
        (LETTERED, "She left early.\nA: wrong.\nSo the answer is B. In the drawer", "B"),
        (LETTERED, "She did not see it.\n\n$\\boxed{\\text{B}}$", "B"),
        (LETTERED, "A. On the shelf\nB. In the drawer", "unparsed"),
        (LETTERED, "A: In the drawer", "unparsed"),
        (LETTERED, "A: she looks where she left it", "unparsed"),
        (LETTERED, "A. In the drawer", "unparsed"),
        (LETTERED, "A drawer holds it.", "unparsed"),
        (LETTERED, 'Maybe {"answer": "A"}? No, B.', "unparsed"),
        (DIGITS, '{"answer": 2}', "2"),
        (DIGITS, "2 - it is nearest", "2"),
        (DIGITS, "1.5 steps are left", "unparsed"),
        (DIGITS, "1. Look around.\n2. Move.", "unparsed"),
        (PLAIN, "Yes. It swung open, and nobody shut it.", "Yes"),
        (PLAIN, "It swung open.\n\n**Final answer:** Yes", "Yes"),
        (PLAIN, "Yes. No, wait.", "unparsed"),
        (PLAIN, "Yes, at first. Actually the answer is no.", "unparsed"),
        (PLAIN, "Yes\nIs it shut?\nAnswer: No", "unparsed"),
        (PLAIN, "Perhaps the answer is yes", "unparsed"),
        (PLAIN, "The answer is no longer clear.", "unparsed"),
        (PLAIN, "The choices:\nYes\nNo", "unparsed"),
        (Question("?", options=("a", "A")), "A", "A"),
    ],
)
def test_prose_gives_the_answer_that_it_states_or_none(question, text, answer):
    assert reading(question, text) == answer


@pytest.mark.parametrize(
    ("question", "text", "answer"),
    [
        (LETTERED, "A. On the shelf\nB. In the drawer\nC. On the", "cut_off"),
        (LETTERED, 'Maybe {"answer": "A"}? She did not', "cut_off"),
        (PLAIN, "It is open. The answer is no", "cut_off"),
        (PLAIN, '{"answer": "Yes"} because the', "Yes"),
    ],
)
def test_a_cut_reply_counts_only_if_it_opens_with_its_answer(question, text, answer):
    assert reading(question, text, "cut_off") == answer


@pytest.mark.parametrize(
    ("opens", "closes"),
    [
        ("<think>", "</think>\n\n"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_a_thought_is_never_the_answer(opens, closes):
    thought = '{"answer": "No"}'
    for readout in ("score", "generate"):
        assert reading(PLAIN, f"{opens}{thought}{closes}Yes", readout=readout) == "Yes"
        assert reading(PLAIN, f"{thought}{closes}Yes", readout=readout) == "Yes"
        assert reading(PLAIN, f"{opens}{thought}", "cut_off", readout) == "cut_off"
    assert thoughts.split(f"{opens}{thought}{closes}Yes") == (thought, "Yes")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Hm.</think>\nAnna left.", ("Anna left.", None)),
        ("<think>Hm.</think>", ("", "unparsed")),
        ("I'm sorry, but I can't help.", ("I'm sorry, but I can't help.", "refused")),
        ("Tom said: I can't help.", ("Tom said: I can't help.", None)),
    ],
)
def test_free_text_loses_its_thought_and_a_refusal_is_no_text(text, expected):
    assert free_text(Reply(text)) == expected


def test_a_wording_leaves_the_menu_alone_and_reaches_the_plain_question():
    swapped = Wording(replace={"drawer": "chest", "Where": "Where now"})(LETTERED)
    assert swapped.text == "Where now?\nA. On the shelf\nB. In the drawer\n"
    assert (
        Wording(question="Which?")(LETTERED).text == "Which?\nA. On the shelf\nB. In the drawer\n"
    )
    hinted = Wording(question="{original} Think.")
    assert (hinted(Question("?", plain="Where?")).plain, hinted(PLAIN).plain) == (
        "Where? Think.",
        "",
    )
