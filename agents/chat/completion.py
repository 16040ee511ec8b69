"""The little that is needed of a server's answer. The client itself checks none of it."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt

from agents import thoughts
from agents.replies import Reply

_FAULTS = {"content_filter": "refused", "length": "cut_off", "model_length": "cut_off"}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # OpenRouter, vLLM, DeepSeek
_END_OF_TURN = re.compile(r"<[^<>\s]+>")


class _Token(BaseModel):
    token: str
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    thinking: "str | list[_Part] | None" = None
    refusal: str | None = None

    @property
    def words(self) -> str:
        if isinstance(self.thinking, list):
            return "".join(part.words for part in self.thinking)
        return self.thinking or self.text or ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None

    @property
    def broken_off(self) -> bool:
        """Whether the server gave up partway, though its status says that all is well."""
        return bool(self.error) or self.finish_reason in _BROKEN_OFF

    @property
    def reply(self) -> Reply:
        """A thought that the server sets apart is put back before the answer, between marks."""
        message = self.message
        parts = message.content
        if not isinstance(parts, list):
            parts = [_Part(text=parts)]
        if refusal := message.refusal or "".join(part.refusal or "" for part in parts):
            return Reply(refusal, "refused")
        thought = message.reasoning_content or message.reasoning
        if not isinstance(thought, str):
            thought = "".join(part.words for part in parts if part.type != "text")
        answer = "".join(part.words for part in parts if part.type == "text")
        return Reply(thoughts.joined(thought, answer), _FAULTS.get(self.finish_reason or ""))

    def first_word(self) -> list[tuple[str, float]]:
        """The likeliest tokens, with their log-probabilities, where the answer's words begin."""
        first = next((t for t in self._answer_tokens() if any(map(str.isalnum, t.token))), None)
        rivals = (first.top_logprobs if first else None) or []
        # Servers write -9999 for a token whose probability they do not know.
        return [
            (rival.token, min(rival.logprob, 0.0))
            for rival in rivals
            if rival.logprob is not None and -9999 < rival.logprob < 1e-3
        ]

    def _answer_tokens(self) -> list[_Token]:
        """Some servers list a thought's tokens too, so the answer's are counted from the end."""
        tokens, reply = list((self.logprobs.content if self.logprobs else None) or []), self.reply
        while tokens and _END_OF_TURN.fullmatch(tokens[-1].token):
            tokens.pop()
        answer, tail = reply.answer.strip(), ""
        for first in reversed(range(len(tokens))):
            tail = tokens[first].token + tail
            if len(tail.strip()) >= len(answer):
                if tail.strip() == answer:
                    return tokens[first:]
                break
        # Tokens that hold parts of a character do not add up to their text.
        return [] if reply.thought else tokens


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None

    @property
    def output_tokens(self) -> int:
        """Gemini and xAI count a thought in the total alone."""
        beyond_prompt = (self.total_tokens or 0) - self.prompt_tokens if self.prompt_tokens else 0
        return max(self.completion_tokens or 0, beyond_prompt)


class Completion(BaseModel):
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: Usage | None = None
