"""The little that is needed of a server's answer. The client itself checks none of it."""

from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt


class _Token(BaseModel):
    token: str
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def fault(self) -> str | None:
        if self.message.refusal or self.finish_reason == "content_filter":
            return "refused"
        return "cut_off" if self.finish_reason == "length" else None

    def first_word(self) -> list[tuple[str, float]]:
        """The likeliest tokens, with their log-probabilities, where the reply's words begin."""
        tokens = (self.logprobs.content if self.logprobs else None) or []
        first = next((token for token in tokens if any(map(str.isalnum, token.token))), None)
        rivals = (first.top_logprobs if first else None) or []
        # Servers write -9999 for a token whose probability they do not know.
        return [
            (rival.token, min(rival.logprob, 0.0))
            for rival in rivals
            if rival.logprob is not None and -9999 < rival.logprob < 1e-3
        ]


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class Completion(BaseModel):
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: _Usage | None = None
