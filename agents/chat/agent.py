"""A model behind a server as an Agent. It is shown what a local model is, and has no sites."""

import io
import math
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agents import replies
from agents.chat.adjustments import Body
from agents.chat.cache import TABLE, ReplyCache
from agents.chat.endpoint import Endpoint
from agents.lm.context import History, Picture, parts_of, remembered
from agents.lm.options import VLMOptions
from agents.menus import menu_of
from agents.protocol import Abilities, Decision, Request
from agents.replies import Reply
from agents.sites import Site, require_sites
from relay_env import InputError, Question, View
from relay_runs.folder import Row, Run

Parts = list[str | Picture]

_RIVALS = 20  # the most that OpenAI's protocol allows
_TIE = 1e-9  # servers round, and in a tie the option that was written must lead
_LOCAL_OPTIONS = {"video", "engine", "device", "dtype", "revision", "steer_during", "prompt_format"}


class ChatAgent:
    """Its decisions have margins where the server gives log-probabilities.

    Args:
        model: The model's name on the server.
        options: How it plays, and how the server is reached.
    """

    def __init__(self, model: str, options: VLMOptions) -> None:
        if not model.strip():
            raise InputError("give the model's name on its server, as in chat:MODEL")
        self.model, self.options, self.endpoint = model, options, Endpoint(options)
        self.sites: Mapping[str, Site] = {}
        self.abilities = Abilities(options.control, margins=False, pictures=True, text=True)
        in_use = {n: value for n, value in options.identity.items() if n not in _LOCAL_OPTIONS}
        self.obs = options.obs or "text"  # a server does not say whether it takes pictures
        about = {"name": f"chat:{model}", "obs": self.obs, "address": self.endpoint.address}
        self.identity = in_use | about
        self._thinks = False

    def keep_replies_in(self, run: Run) -> None:
        """From now on the run's folder holds the replies, and the budget is that of the run."""
        self.endpoint.cache, self.endpoint.warn = ReplyCache(run.ledger(TABLE)), cache(run.warn)
        now = self.endpoint.address
        for begun in {agent.get("address", now) for agent in run.config["agents"].values()} - {now}:
            run.warn(f"This run was set up with the server at {begun}, and also used {now}.")

    def views_in(self, memory: History) -> tuple[View, ...]:
        return tuple(shown.view for shown in memory)

    def start(self, role: str) -> History:
        return ()

    def observe(self, memories: Sequence[History], observations: Sequence[View]) -> list[History]:
        pairs = zip(memories, observations, strict=True)
        return [remembered(history, view, self.options, self.obs) for history, view in pairs]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        readout = self.options.readout
        prompts = [
            _parts(request, replies.asking(request.question, readout, request.allowed))
            for request in requests
        ]
        scoring = {"logprobs": True, "top_logprobs": _RIVALS} if readout == "score" else {}

        def unanswered(number: int, reply: Reply) -> bool:
            return self._read(reply, requests[number].question)[1] == "cut_off"

        # A scored answer is read at its likeliest word, as a local model's is.
        fields = [scoring or self._sampling(*pair) for pair in zip(requests, prompts, strict=True)]
        rows = self._complete(prompts, fields, self.options.max_new_tokens, unanswered)
        return list(map(self._decision, requests, prompts, rows))

    def write(self, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
        """Free text in reply to each question's own words."""
        prompts = [_parts(request, request.question.text) for request in requests]
        fields = list(map(self._sampling, requests, prompts))
        rows = self._complete(prompts, fields, max_tokens, lambda _, reply: reply.spent_on_thought)
        return list(map(_reply_in, rows))

    def _sampling(self, request: Request, parts: Parts) -> Body:
        shown = [part if isinstance(part, str) else part.key for part in parts]
        sampling, seed = self.options.sampling_for(request, shown)
        return {**asdict(sampling), "seed": seed % 2**31} if sampling.temperature else {}

    def _complete(
        self,
        prompts: Sequence[Parts],
        fields: Sequence[Body],
        max_tokens: int,
        needs_more: Callable[[int, Reply], bool],
    ) -> list[Row]:
        """A reply to each prompt. One that `needs_more` is asked for again, with room to think.

        Once the model has been seen to think, every new request has that room from the start.
        """
        usual = {"model": self.model, "max_tokens": max_tokens, "temperature": 0}
        brief = [
            {**usual, **more, "messages": [{"role": "user", "content": _content(parts)}]}
            for parts, more in zip(prompts, fields, strict=True)
        ]
        roomy = [body | {"max_tokens": max_tokens + self.options.thinking_tokens} for body in brief]
        paid = self.endpoint.has_reply
        sent = [
            long if paid(long) or (self._thinks and not paid(short)) else short
            for short, long in zip(brief, roomy, strict=True)
        ]
        rows = self.endpoint.complete(sent)
        self._thinks |= any(_reply_in(row).spent_on_thought for row in rows)
        again = [
            n for n, row in enumerate(rows) if sent[n] != roomy[n] and needs_more(n, _reply_in(row))
        ]
        for number, row in zip(
            again, self.endpoint.complete([roomy[n] for n in again]), strict=True
        ):
            rows[number] = row
        return rows

    def _read(self, reply: Reply, question: Question) -> tuple[int, str | None]:
        return replies.read(reply, question.options, self.options, menu_of(question))

    def _decision(self, request: Request, parts: Parts, row: Row) -> Decision:
        """The reply's words decide. Log-probabilities only add a margin, where they bear it out."""
        question, reply = request.question, _reply_in(row)
        prompt = "\n".join(part if isinstance(part, str) else "[frame]" for part in parts)
        choice, fault = self._read(reply, question)
        fields: dict[str, Any] = {"reply": reply.answer, "reasoning": reply.thought or None}
        fields |= {"prompt": prompt, "fault": fault}
        logits = _logits(row["first_word"], question.options)
        graded = np.isfinite(logits[choice]) and logits[choice] == logits.max()
        if fault or not graded or not _taken_at_answer(row, question.options):
            if self.options.temperature and not fault:
                self.endpoint.warn("--temperature has no effect on answers with no margin.")
            return Decision.certain(choice, question, **fields)
        mass = min(1.0, float(np.exp(logits).sum()))
        logits[:choice][logits[:choice] == logits[choice]] -= _TIE
        return Decision(logits, self.options.temperature, answer_mass=mass, **fields)


def _reply_in(row: Row) -> Reply:
    return Reply(row["text"], row["fault"])


def _taken_at_answer(row: Row, options: Sequence[str]) -> bool:
    """Whether the row's rivals are those of the option, and not of a word or thought before it."""
    reply, best = _reply_in(row), max(logprob for _, logprob in row["first_word"])
    likeliest = tuple(_word(token) for token, logprob in row["first_word"] if logprob == best)
    return replies.begins(reply, options) and _word(reply.answer).startswith(likeliest)


def _word(text: str) -> str:
    return text.strip().lstrip("\"'`*([ ").casefold()


def _parts(request: Request, text: str) -> Parts:
    require_sites(
        {}, [*request.record, *(s for placed in request.edits for s in placed.edit.writes)]
    )
    return parts_of(request.question.briefing, request.memory, text)


def _content(parts: Parts) -> str | list[Body]:
    """Text alone goes as one string, which is all that some servers take."""
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": _data_url(part)}}
        for part in parts
    ]


@lru_cache(256)
def _data_url(picture: Picture) -> str:
    Image.fromarray(picture.pixels).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def _logits(rivals: Sequence[tuple[str, float]], options: Sequence[str]) -> NDArray[np.float64]:
    """Each option's log-probability, summed over its spellings; -inf if it is not among them.

    An option that is no whole token counts by the tokens that begin it and no other option.
    """
    words = [(_word(token), value) for token, value in rivals if _word(token)]
    names, logits = [option.casefold() for option in options], []
    for name in names:
        whole = [value for word, value in words if word == name]
        begun = [
            value
            for word, value in words
            if len(word) > 2 and [other for other in names if other.startswith(word)] == [name]
        ]
        logits.append(np.logaddexp.reduce(whole or begun, initial=-math.inf))
    return np.array(logits)
