"""The ways to say which tokens of a prompt an edit or a record applies to."""

import re
from functools import lru_cache
from typing import NamedTuple

from relay_env.errors import InputError

TOKENS = ("last", "vision_end", "vision_end+last", "vision", "question", "all")
"""The choices that have names. `question` is all that follows the last view."""

_NUMBER = r"-?[0-9]+"
_FORMS = {
    "token": rf"{_NUMBER}|({_NUMBER})?:({_NUMBER})?",
    "frame": _NUMBER,
    "passage": _NUMBER,
    "text": r"(?s).*\S.*",
}
_EXAMPLES = "token:5, token:-8:-2, frame:0, passage:-1 or 'text:some words'"


class Choice(NamedTuple):
    """`frame:0` has the form `frame` and the argument `0`. A named choice has no argument."""

    form: str
    argument: str = ""

    @property
    def is_single(self) -> bool:
        """Whether it is one token in any prompt, so that its record is a vector."""
        return self.form in ("last", "vision_end") or (
            self.form == "token" and ":" not in self.argument
        )

    @property
    def follows_reply(self) -> bool:
        """Whether an edit also applies to each token that the model writes."""
        return self.form in ("last", "vision_end+last", "question", "all")


def parse_tokens(tokens: str, what: str = "tokens") -> Choice:
    """Read a choice of tokens, or refuse it.

    Args:
        tokens: One of `TOKENS`; `token:I` or `token:START:STOP`; `frame:I` for a picture;
            `passage:I` for a view's words; or `text:WORDS` for the tokens that last spell those
            words. Numbers count as Python's indices do.
        what: What an error calls it.
    """
    if not isinstance(tokens, str) or not (choice := _parsed(tokens)):
        raise InputError(
            f"{what} must be one of {', '.join(TOKENS)}, or a span such as {_EXAMPLES}; "
            f"not {tokens!r}"
        )
    return choice


@lru_cache(1024)
def _parsed(tokens: str) -> Choice | None:
    form, _, argument = tokens.partition(":")
    known = tokens in TOKENS or (form in _FORMS and re.fullmatch(_FORMS[form], argument))
    return Choice(form, argument) if known else None
