"""Asking for an answer in a set form, and reading it back strictly."""

import json
import re
from collections.abc import Sequence

_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
# The instruction's first form, or forms joined by "or". The reply may end in the middle of them.
_ECHO = re.compile(
    rf"(?:JSON only:\s*{_FLAT_OBJECT.pattern}|{_FLAT_OBJECT.pattern}(?=\s+or\s*(?:\{{|$)))"
    rf"(?:\s+or\s+{_FLAT_OBJECT.pattern})*",
    re.IGNORECASE,
)


def instruction(options: Sequence[str], readout: str) -> str:
    """The sentence after a question that says in what form to answer."""
    ordered = list(reversed(options)) if len(options) == 2 else list(options)
    if readout == "generate":
        forms = " or ".join(json.dumps({"answer": option}) for option in ordered)
        return f"Reply with JSON only: {forms}"
    return f"Answer {', '.join(ordered[:-1])} or {ordered[-1]}."


def parse(reply: str, options: Sequence[str]) -> int | None:
    """The option that `reply` names, or None.

    A reply names an option if it is that word alone, or if all the whole JSON objects in it that
    have an `answer` give that word. An echo of the instruction's forms does not count. Case,
    quotes and closing punctuation do not matter.
    """
    answers: list[object] = []
    for found in _FLAT_OBJECT.finditer(_ECHO.sub("", reply)):
        try:
            fields = {key.lower(): value for key, value in json.loads(found.group()).items()}
        except (ValueError, RecursionError):
            continue
        if "answer" in fields:
            answers.append(fields["answer"])
    choices = {_choice(answer, options) for answer in answers or [reply]}
    return choices.pop() if len(choices) == 1 else None


def _choice(answer: object, options: Sequence[str]) -> int | None:
    if not isinstance(answer, str):
        return None
    word = answer.strip().strip("\"'`*.! \n").casefold()
    return next((i for i, option in enumerate(options) if option.casefold() == word), None)
