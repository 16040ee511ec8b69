"""Sending requests to one server: several at once, each paid for once, and within a budget."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any, cast

import httpx2
import openai
from pydantic import ValidationError

from agents.chat.cache import ReplyCache, described, tokens_in
from agents.chat.completion import Completion
from agents.lm.options import VLMOptions
from relay_env import InputError
from relay_runs.folder import Row
from relay_runs.keys import api_key, redacted, without_keys
from relay_runs.progress import LOG_SECONDS, say

Body = dict[str, Any]

MOST_FAILURES = 16
"""After so many failed requests in a row, the server is taken to be down."""
_RESUME = "Finished work and all replies are saved"
_BAD_REQUEST = (400, 413, 422)
_REMEDIES = {
    401: "set OPENAI_API_KEY to a key that it takes",
    402: "see to the account",
    403: "check that the key may use this model",
    404: "check the model's name, and the address, which mostly ends in /v1",
}
# Fields that some servers reject, and what is then sent in their place.
_SUBSTITUTES = {"logprobs": None, "temperature": None, "max_tokens": "max_completion_tokens"}
_CHARACTERS_A_TOKEN, _TOKENS_AN_IMAGE = 4, 256


class Endpoint:
    """A server's chat completions. `warn` is told of whatever the server will not do."""

    def __init__(self, options: VLMOptions) -> None:
        self._url = (options.base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        url = _checked(self._url)
        self.address = redacted(self._url.rstrip("/"))
        self.cache = ReplyCache()
        self.warn: Callable[[str], None] = say
        self._options, self._stopping = options, Event()
        self._rejected: dict[str, None] = {}
        self._failures: list[str] = []
        self._shown = time.monotonic()
        logging.getLogger("httpx2").addFilter(_hide_keys)
        self._client = openai.OpenAI(
            base_url=url.copy_with(query=None, fragment=None),
            default_query=dict(url.params),
            api_key=api_key() or "none",
            timeout=options.timeout,
            max_retries=options.retries,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # nothing goes to an address that the user did not give
                event_hooks={"request": [self._unless_stopping], "response": [_retry_rubbish]},
            ),
        )

    def complete(self, bodies: Sequence[Body]) -> list[Row]:
        """A reply to each: its `text`, its `fault`, and the rivals for its `first_word`."""
        names = [hashlib.sha256(json.dumps(body).encode()).hexdigest()[:32] for body in bodies]
        replies = {name: self.cache.get(name) for name in names}
        missing = {n: body for n, body in zip(names, bodies, strict=True) if not replies[n]}
        replies |= zip(missing, self._fetch(missing), strict=True)
        if None in replies.values():
            raise InputError(
                f"stopped at the budget of {self._options.token_budget:,} tokens. "
                f"{described(self.cache.usage)} {_RESUME}; the same command with a larger "
                "--token-budget resumes it"
            )
        for field in list(self._rejected):
            if not _SUBSTITUTES[field]:
                self.warn(f"The server rejects `{field}`, so requests go without it.")
        return cast(list[Row], [replies[name] for name in names])

    def _fetch(self, bodies: Mapping[str, Body]) -> list[Row | None]:
        """On any stop, requests in flight are waited for. They are charged, so they are kept."""
        self._stopping.clear()
        with ThreadPoolExecutor(self._options.concurrency) as pool:
            try:
                found = []
                for reply in pool.map(self._reply, bodies, bodies.values()):
                    found.append(reply)
                    self._show_usage()
                return found
            finally:
                self._stopping.set()

    def _show_usage(self) -> None:
        if time.monotonic() - self._shown > LOG_SECONDS:
            self._shown = time.monotonic()
            say(described(self.cache.usage))

    def _unless_stopping(self, _: httpx2.Request) -> None:
        if self._stopping.is_set():
            raise openai.OpenAIError("the run is stopping")

    def _reply(self, name: str, body: Body) -> Row | None:
        """None once the budget is spent. A failed request is not kept, so it may be sent again."""
        budget = self._options.token_budget
        if budget is not None and tokens_in(self.cache.usage) >= budget:
            return None
        try:
            reply = self._kept(self._send(body), body)
        except openai.APIError as error:
            if error.code != "content_filter":
                return {"text": self._failure(error), "fault": "failed", "first_word": []}
            reply = {"text": self._cause(error), "fault": "refused", "first_word": []}
            reply |= {"input_tokens": 0, "output_tokens": 0, "estimated": False}
        self._failures = []
        self.cache.put({"request": name, "served_model": body["model"], **reply})
        return reply

    def _send(self, body: Body) -> Completion:
        fields = dict(body)
        for field in list(self._rejected):
            if field in fields:
                value, substitute = fields.pop(field), _SUBSTITUTES[field]
                fields |= {substitute: value} if substitute else {}
        if "logprobs" not in fields:
            fields.pop("top_logprobs", None)
        try:
            response = self._client.chat.completions.with_raw_response.create(**fields)
        except openai.APIStatusError as error:
            if not (rejected := _rejected_field(error, fields)):
                raise
            self._rejected[rejected] = None
            return self._send(body)
        return Completion.model_validate_json(response.content)

    def _kept(self, completion: Completion, body: Body) -> Row:
        choice, usage = completion.choices[0], completion.usage
        text = choice.message.refusal or choice.message.content or ""
        counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return {
            "text": without_keys(text, self._url),
            "fault": choice.fault,
            "first_word": [[without_keys(t, self._url), p] for t, p in choice.first_word()],
            "input_tokens": counts[0] or _estimate(body["messages"][0]["content"]),
            "output_tokens": counts[1] or _estimate(text),
            "estimated": not counts[0] or counts[1] is None,
        }

    def _cause(self, error: openai.APIError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"no reply within {self._options.timeout:g} s"
        cause = str(error.__cause__ or error)
        if isinstance(error, openai.APIStatusError):
            status = error.response.extensions.get("rubbish", f"HTTP {error.status_code}")
            cause = f"{status}: {error.response.text}"
        cause = redacted(without_keys(cause, self._url, shortest=3))
        return "".join(filter(str.isprintable, " ".join(cause.split())))[:300]

    def _failure(self, error: openai.APIError) -> str:
        """The cause, for the row. If the next request would fare no better, the run stops."""
        cause, status = self._cause(error), getattr(error, "status_code", 0)
        if status not in _BAD_REQUEST:
            self._failures.append(cause)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            remedy = "check the address, and that the server is running"
        elif 300 <= status < 400:
            remedy = "give the address that it redirects to"
        elif len(self._failures) >= MOST_FAILURES:
            remedy = f"{MOST_FAILURES} requests in a row have failed, so see to the server"
        elif not (remedy := _REMEDIES.get(status, "")):
            return cause
        raise InputError(
            f"cannot use the server at {self.address} ({cause}); {remedy}. {_RESUME}, and the same "
            "command resumes it"
        ) from None


def _checked(address: str) -> httpx2.URL:
    """No message repeats the address: in one that cannot be parsed, a key cannot be found."""
    if not address:
        raise InputError(
            "a chat agent needs its server's address, and there is no default: give --base-url or "
            "set OPENAI_BASE_URL, as in http://127.0.0.1:8000/v1"
        )
    if not (api_key().isascii() and api_key().isprintable()):
        raise InputError("OPENAI_API_KEY holds a character that no key has; copy it again")
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or len(address.split()) > 1:
        raise InputError("the server's address must look like http://127.0.0.1:8000/v1")
    return url


def _retry_rubbish(response: httpx2.Response) -> None:
    """Pass a success that holds no completion for a server's fault, which the client retries."""
    if response.is_success:
        try:
            Completion.model_validate_json(response.read())
        except ValidationError:
            response.status_code, response.extensions["rubbish"] = 502, "not a chat completion"


def _rejected_field(error: openai.APIStatusError, fields: Body) -> str | None:
    """A complaint about the value of `max_tokens` is no reason to rename it."""
    said = error.response.text if error.status_code in (*_BAD_REQUEST, 403) else ""
    named = (f for f, other in _SUBSTITUTES.items() if f in fields and (other or f) in said)
    return next(named, None)


def _estimate(content: str | list[Body]) -> int:
    if isinstance(content, str):
        return -(-len(content) // _CHARACTERS_A_TOKEN)
    return sum(_estimate(part["text"]) if "text" in part else _TOKENS_AN_IMAGE for part in content)


def _hide_keys(record: logging.LogRecord) -> bool:
    """The HTTP library logs each request's whole address."""
    record.msg, record.args = redacted(record.getMessage()), ()
    return True
