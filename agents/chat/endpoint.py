"""Sending requests to one server: several at once, each paid for once, and within a budget."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import cast

import httpx2
import openai

from agents.chat.adjustments import Adjustment, Body, adjusted, adjustment_for, shortened
from agents.chat.cache import ReplyCache, described, tokens_in
from agents.chat.completion import Completion, Usage
from agents.chat.errors import BAD_REQUEST, REMEDIES, is_filtered, set_true_status
from agents.lm.options import VLMOptions
from relay_env import InputError
from relay_runs.folder import Row
from relay_runs.keys import api_key, redacted, without_keys
from relay_runs.progress import LOG_SECONDS, say

MOST_FAILURES = 16
"""After so many failed requests in a row, the server is taken to be down."""
_RESUME = "Finished work and all replies are saved"
_CHARACTERS_A_TOKEN, _TOKENS_AN_IMAGE = 4, 256
_SMALLEST_CONTEXT = 512  # tokens; a lower count says that the server counts in another way
_PIECE = re.compile(r"[^\w\s]?\w+(?:'\w+)?|[^\w\s]+")  # tokenizers part a text at least so
_CUT_PROMPTS = (
    "The server cut some prompts to fit its context, so those requests count as failed. Give it a "
    "longer context, and repeat the command."
)


class Endpoint:
    """A server's chat completions. `warn` is told of whatever the server will not do."""

    def __init__(self, options: VLMOptions) -> None:
        self._url = (options.base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        url = _checked(self._url)
        self.address = redacted(self._url.rstrip("/"))
        self.cache = ReplyCache()
        self.warn: Callable[[str], None] = say
        self._options, self._stopping = options, Event()
        self._adjustments: dict[Adjustment, None] = {}
        self._failures = 0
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
                event_hooks={"request": [self._unless_stopping], "response": [set_true_status]},
            ),
        )

    def has_reply(self, body: Body) -> bool:
        """Whether the request has been paid for already."""
        return self._cached(body) is not None

    def complete(self, bodies: Sequence[Body]) -> list[Row]:
        """A reply to each: its `text`, its `fault`, and the rivals for its `first_word`."""
        names = list(map(_checksum, bodies))
        replies = dict(zip(names, map(self._cached, bodies), strict=True))
        missing = {n: body for n, body in zip(names, bodies, strict=True) if not replies[n]}
        replies |= zip(missing, self._fetch(missing), strict=True)
        if None in replies.values():
            raise InputError(
                f"stopped at the budget of {self._options.token_budget:,} tokens. "
                f"{described(self.cache.usage)} {_RESUME}; the same command with a larger "
                "--token-budget resumes it"
            )
        for adjustment in list(self._adjustments):
            if adjustment.warning:
                self.warn(adjustment.warning)
        rows = cast(list[Row], [replies[name] for name in names])
        causes = list(map(_cut_prompt, bodies, rows))
        if any(causes):
            self.warn(_CUT_PROMPTS)
        return [_failed(cause) if cause else row for cause, row in zip(causes, rows, strict=True)]

    def _cached(self, body: Body) -> Row | None:
        """A reply to a cut prompt is stored for its tokens, and is not used."""
        reply = self.cache.get(_checksum(body))
        return None if reply is None or _cut_prompt(body, reply) else reply

    def _fetch(self, bodies: Mapping[str, Body]) -> list[Row | None]:
        """On any stop, requests in flight are waited for. They are charged, so they are kept."""
        self._stopping.clear()
        with ThreadPoolExecutor(self._options.concurrency) as pool:
            try:
                replies = []
                for reply in pool.map(self._reply, bodies, bodies.values()):
                    replies.append(reply)
                    self._show_usage()
                return replies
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
            reply = self._row(self._send(body), body)
        except openai.APIError as error:
            if not is_filtered(error):
                return _failed(self._failure(error))
            reply = {"text": self._cause(error), "fault": "refused", "first_word": []}
            reply |= {"input_tokens": 0, "output_tokens": 0, "estimated": False}
        self._failures = 0
        self.cache.put({"request": name, "served_model": body["model"], **reply})
        return reply

    def _send(self, body: Body) -> Completion:
        """An error may only quote a field, so an adjustment is kept only once it has worked."""
        tried = dict(self._adjustments)
        body = adjusted(body, tried)
        while True:
            try:
                response = self._client.chat.completions.with_raw_response.create(**body)
            except openai.APIStatusError as error:
                said = error.response.text if error.status_code in (*BAD_REQUEST, 403) else ""
                if adjustment := adjustment_for(said, body):
                    tried[adjustment], body = None, adjustment.change(body)
                elif shorter := shortened(said, body):
                    body = shorter
                else:
                    raise
            else:
                self._adjustments.update(tried)
                return cast(Completion, response.http_response.extensions["completion"])

    def _row(self, completion: Completion, body: Body) -> Row:
        choice, usage = completion.choices[0], completion.usage or Usage()
        text, fault = choice.reply
        return {
            "text": without_keys(text, self._url),
            "fault": fault,
            "first_word": [[without_keys(t, self._url), p] for t, p in choice.first_word()],
            "input_tokens": usage.prompt_tokens or _estimate(body["messages"][0]["content"]),
            "output_tokens": usage.output_tokens or _estimate(text),
            "estimated": not usage.prompt_tokens or usage.completion_tokens is None,
        }

    def _cause(self, error: openai.APIError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"no reply within {self._options.timeout:g} s"
        cause = str(error.__cause__ or error)
        if isinstance(error, openai.APIStatusError):
            cause = f"{error.response.extensions['label']}: {error.response.text}"
        cause = redacted(without_keys(cause, self._url, shortest=3))
        return "".join(filter(str.isprintable, " ".join(cause.split())))[:300]

    def _failure(self, error: openai.APIError) -> str:
        """The cause, for the row. If the next request would fare no better, the run stops."""
        cause, status = self._cause(error), getattr(error, "status_code", 0)
        # One bad request says nothing of the next, unless the server has never taken any.
        if status not in BAD_REQUEST or not self.cache.usage["requests"]:
            self._failures += 1
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            remedy = "check the address, and that the server is running"
        elif 300 <= status < 400:
            remedy = "give the address that it redirects to"
        elif self._failures >= MOST_FAILURES:
            remedy = f"{MOST_FAILURES} requests in a row have failed, so see to the server"
        elif not (remedy := REMEDIES.get(status, "")):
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


def _checksum(body: Body) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:32]


def _failed(cause: str) -> Row:
    return {"text": cause, "fault": "failed", "first_word": []}


def _cut_prompt(body: Body, reply: Row) -> str | None:
    """The evidence, if the server has dropped part of the prompt, as Ollama does with no error.

    A word takes a token at least, and so do the marks after it.
    """
    tokens = reply.get("input_tokens", 0)
    if tokens < _SMALLEST_CONTEXT or tokens == _estimate(body["messages"][0]["content"]):
        return None
    pieces = sum(len(_PIECE.findall(_text_of(turn["content"]))) for turn in body["messages"])
    if tokens >= 0.9 * pieces:
        return None
    return f"the server cut the prompt: it counted {tokens:,} tokens for {pieces:,} words and marks"


def _text_of(content: str | list[Body]) -> str:
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def _estimate(content: str | list[Body]) -> int:
    if isinstance(content, str):
        return -(-len(content) // _CHARACTERS_A_TOKEN)
    return sum(_estimate(part["text"]) if "text" in part else _TOKENS_AN_IMAGE for part in content)


def _hide_keys(record: logging.LogRecord) -> bool:
    """The HTTP library logs each request's whole address."""
    record.msg, record.args = redacted(record.getMessage()), ()
    return True
