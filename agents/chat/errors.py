"""What a server's error means, whatever status it comes with."""

import re
from contextlib import suppress

import httpx2
import openai
from pydantic import ValidationError

from agents.chat.completion import Completion

BAD_REQUEST = (400, 413, 422)
"""Statuses that are about one request."""
REMEDIES = {
    401: "set OPENAI_API_KEY to a key that it takes",
    402: "see to the account",
    403: "check that the key may use this model",
    404: "check the model's name, and the address, which mostly ends in /v1",
}
"""By status, for trouble that no later request will escape."""

# Gemini and xAI send a wrong key as 400. An empty account is 400 at Anthropic, and 429 at OpenAI.
_ACCOUNT_ERRORS = {
    401: re.compile(r"(?:incorrect|valid) api.?key|api.?key.(?:is )?(?:not valid|invalid|expired)"),
    402: re.compile(r"insufficient.(?:quota|credit|balance|funds)|credit.balance|billing_hard"),
}
_FILTERED = re.compile(r'"(?:content_filter|content_policy_violation|flagged_input)"')


def set_true_status(response: httpx2.Response) -> None:
    """Give a response the status that its body means, before the client decides on a retry.

    Its `extensions` then hold the `completion` if it has one, and else a `label` for messages.
    """
    body, label = response.read(), f"HTTP {response.status_code}"
    if response.is_success:
        with suppress(ValidationError):
            completion = Completion.model_validate_json(body)
            if not completion.choices[0].broken_off:
                response.extensions["completion"] = completion
                return
        label, response.status_code = "not a chat completion", _status_within(response)
    if response.status_code in (*BAD_REQUEST, 429):
        said = response.text.casefold()
        meant = (status for status, words in _ACCOUNT_ERRORS.items() if words.search(said))
        response.status_code = next(meant, response.status_code)
    response.extensions["label"] = label


def _status_within(response: httpx2.Response) -> int:
    """OpenRouter puts it in the body, once it has begun to answer. Else the server is at fault."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = response.json()
        if 400 <= (status := int((body.get("error") or body["choices"][0]["error"])["code"])) < 600:
            return status
    return 502


def is_filtered(error: openai.APIError) -> bool:
    """Whether a content filter stopped the request."""
    return (
        isinstance(error, openai.APIStatusError)
        and error.status_code in (400, 403)
        and bool(_FILTERED.search(error.response.text))
    )
