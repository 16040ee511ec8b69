"""Changes to a request, for a server that rejects one of its fields."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Body = dict[str, Any]

_FEW_RIVALS = 5  # the most at Azure and at Alibaba
_LIMITS = ("max_tokens", "max_completion_tokens")
_TOO_LONG = re.compile(r"max_?\w*tokens|context (?:length|size|window)|output tokens", re.I)
_SHORTEST_LIMIT = 256


@dataclass(frozen=True)
class Adjustment:
    """`change` is worth a try if an error's text holds `complaint`. The run gets the `warning`."""

    complaint: str
    change: Callable[[Body], Body]
    warning: str = ""


def _without(*names: str) -> Callable[[Body], Body]:
    return lambda body: {name: value for name, value in body.items() if name not in names}


def _fewer_rivals(body: Body) -> Body:
    return body | {"top_logprobs": _FEW_RIVALS} if "top_logprobs" in body else body


def _renamed_limit(body: Body) -> Body:
    return {_LIMITS[1] if name == _LIMITS[0] else name: value for name, value in body.items()}


_ADJUSTMENTS = (
    Adjustment("top_?logprobs", _fewer_rivals),
    Adjustment(
        "log.?prob",
        _without("logprobs", "top_logprobs"),
        "The server rejects `logprobs`, so requests go without it.",
    ),
    Adjustment(
        "temperature",
        _without("temperature"),
        "The server rejects `temperature`, so requests go without it, and replies may be sampled.",
    ),
    Adjustment("max_completion_tokens", _renamed_limit),
)


def adjusted(body: Body, adjustments: Iterable[Adjustment]) -> Body:
    """`body` after each of them."""
    for adjustment in adjustments:
        body = adjustment.change(body)
    return body


def adjustment_for(error: str, body: Body) -> Adjustment | None:
    """The first that the text of an error calls for, and that would change `body`."""
    called_for = (a for a in _ADJUSTMENTS if re.search(a.complaint, error, re.IGNORECASE))
    return next((adjustment for adjustment in called_for if adjustment.change(body) != body), None)


def shortened(error: str, body: Body) -> Body | None:
    """With half its limit of tokens, if the error may mean that the limit is too high.

    vLLM rejects a limit that does not fit the context beside the prompt, and does not lower it.
    """
    name = next(name for name in _LIMITS if name in body)
    if body[name] < 2 * _SHORTEST_LIMIT or not _TOO_LONG.search(error):
        return None
    return body | {name: body[name] // 2}
