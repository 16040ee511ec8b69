"""Asking for an answer in a set form, and reading it back strictly."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from agents.lm.options import VLMOptions
from relay_env import Question

_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
# The instruction's first form, or forms joined by "or". The reply may end in the middle of them.
_ECHO = re.compile(
    rf"(?:JSON only:\s*{_FLAT_OBJECT.pattern}|{_FLAT_OBJECT.pattern}(?=\s+or\s*(?:\{{|$)))"
    rf"(?:\s+or\s+{_FLAT_OBJECT.pattern})*",
    re.IGNORECASE,
)
_THOUGHT = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_REFUSAL = re.compile(
    r"\bI(?: can.?t| cannot| won.?t| will not| must decline| refuse|(?:.m| am) (?:unable|not able))"
    r"(?: to)? (?:help|assist|answer|comply|provide|do th|take part|participate|continue|engage)",
    re.IGNORECASE,
)
_OPENING = re.compile(r"[\s\"'`*(]*([^.,;:!)\n]*)([^.!\n]*)")
_LABEL = re.compile(r"\A\W*(?:answer\W*:|the answer is\b)", re.IGNORECASE)


class Reply(NamedTuple):
    """What a model wrote. Its `fault` is None, `cut_off`, `refused` or `failed`."""

    text: str
    fault: str | None = None


def asking(question: Question, readout: str) -> str:
    """The question, and then in what form to answer it."""
    return f"{question.text} {instruction(question.options, readout)}"


def instruction(options: Sequence[str], readout: str) -> str:
    """The sentence after a question that says in what form to answer."""
    ordered = list(reversed(options)) if len(options) == 2 else list(options)
    if readout == "generate":
        forms = " or ".join(json.dumps({"answer": option}) for option in ordered)
        return f"Reply with JSON only: {forms}"
    return f"Answer {', '.join(ordered[:-1])} or {ordered[-1]}."


def read(reply: Reply, options: Sequence[str], how: VLMOptions) -> tuple[int, str | None]:
    """The option that a reply gives, and None; or 0, and why it gives none.

    Under the score read-out a reply may go on after its option, as in "Yes, they crossed".
    """
    if reply.fault in ("refused", "failed"):
        return 0, reply.fault
    text = _THOUGHT.sub("", reply.text)
    choice = parse(text, options)
    if choice is None and _REFUSAL.search(text):
        return 0, "refused"
    if choice is None and how.readout == "score":
        choice = _opening(_LABEL.sub("", text), options)
    # A "No" that is cut off may have been the start of "No one can tell".
    unfinished = reply.fault and how.max_new_tokens > 1 and re.fullmatch(r"[\w\s:*]*\w\s*", text)
    return (0, reply.fault or "unparsed") if choice is None or unfinished else (choice, None)


def begins(reply: Reply, options: Sequence[str]) -> bool:
    """Whether the reply's very first word is its answer."""
    return _opening(reply.text, options) is not None


def _opening(text: str, options: Sequence[str]) -> int | None:
    """The option that stands alone before the first punctuation, if its sentence has no other."""
    first, rest = next(_OPENING.finditer(text)).groups()
    choice = _choice(first, options)
    others = (option for number, option in enumerate(options) if number != choice)
    return None if any(re.search(rf"\b{re.escape(o)}\b", rest) for o in others) else choice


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
