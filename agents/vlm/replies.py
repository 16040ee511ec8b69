"""Asking for an answer in a set form, and reading it back strictly."""

import json
import re
from collections.abc import Sequence

_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")


def instruction(options: Sequence[str], readout: str) -> str:
    ordered = list(reversed(options)) if len(options) == 2 else list(options)
    if readout == "generate":
        forms = " or ".join(json.dumps({"answer": option}) for option in ordered)
        return f"Reply with JSON only: {forms}"
    return f"Answer {', '.join(ordered[:-1])} or {ordered[-1]}."


def parse(reply: str, options: Sequence[str]) -> int | None:
    """The option that `reply` names, or None.

    A reply names an option if it is that word alone, or if the first whole JSON object in it that
    has an `answer` gives that word. Case, quotes and closing punctuation do not matter.
    """
    answer: object = reply
    for found in _FLAT_OBJECT.finditer(reply):
        try:
            fields = {key.lower(): value for key, value in json.loads(found.group()).items()}
        except (ValueError, RecursionError):
            continue
        if "answer" in fields:
            answer = fields["answer"]
            break
    if not isinstance(answer, str):
        return None
    word = answer.strip().strip("\"'`*.! \n").casefold()
    return next((i for i, option in enumerate(options) if option.casefold() == word), None)
