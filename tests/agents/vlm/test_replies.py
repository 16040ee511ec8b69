import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from agents.replies import instruction, parse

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
