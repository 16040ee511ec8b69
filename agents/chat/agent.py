"""A model behind a server as an Agent. It is shown what a local model is, and has no sites."""

import io
import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agents import replies
from agents.chat.cache import TABLE, ReplyCache
from agents.chat.endpoint import Body, Endpoint
from agents.lm.context import History, Picture, parts_of, remembered
from agents.lm.options import VLMOptions
from agents.protocol import Abilities, Decision, Request
from agents.replies import Reply
from agents.sites import Site, require_sites
from relay_env import InputError, View
from relay_runs.folder import Row, Run

Parts = list[str | Picture]

_RIVALS = 20  # the most that OpenAI's protocol allows
_LOCAL_OPTIONS = {"video", "engine", "device", "dtype", "revision", "steer_during"}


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
        own = {n: value for n, value in options.identity.items() if n not in _LOCAL_OPTIONS}
        self.obs = options.obs or "text"  # a server does not say whether it takes pictures
        about = {"name": f"chat:{model}", "obs": self.obs, "address": self.endpoint.address}
        self.identity = own | about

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
            _parts(request, replies.asking(request.question, readout)) for request in requests
        ]
        scoring = {"logprobs": True, "top_logprobs": _RIVALS} if readout == "score" else {}
        found = self._complete(prompts, self.options.max_new_tokens, **scoring)
        return list(map(self._decision, requests, prompts, found))

    def write(self, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
        """Free text in reply to each question's own words."""
        prompts = [_parts(request, request.question.text) for request in requests]
        return [Reply(row["text"], row["fault"]) for row in self._complete(prompts, max_tokens)]

    def _complete(self, prompts: Sequence[Parts], max_tokens: int, **more: Any) -> list[Row]:
        fields = {"model": self.model, "max_tokens": max_tokens, "temperature": 0, **more}
        messages = ([{"role": "user", "content": _content(parts)}] for parts in prompts)
        return self.endpoint.complete([{**fields, "messages": own} for own in messages])

    def _decision(self, request: Request, parts: Parts, row: Row) -> Decision:
        """The reply must name an option. Log-probabilities alone would turn a refusal into one."""
        question, reply = request.question, Reply(row["text"], row["fault"])
        prompt = "\n".join(part if isinstance(part, str) else "[frame]" for part in parts)
        choice, fault = replies.read(reply, question.options, self.options)
        fields: dict[str, Any] = {"reply": reply.text, "prompt": prompt, "fault": fault}
        logits = _logits(row["first_word"], question.options)
        if fault or not np.isfinite(logits[choice]) or not replies.begins(reply, question.options):
            if self.options.temperature and not fault:
                self.endpoint.warn("--temperature has no effect on answers with no margin.")
            return Decision.certain(choice, question, **fields)
        mass = min(1.0, float(np.exp(logits).sum()))
        return Decision(logits, self.options.temperature, answer_mass=mass, **fields)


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
    words = [(token.strip().casefold(), value) for token, value in rivals if token.strip()]
    names, logits = [option.casefold() for option in options], []
    for name in names:
        whole = [value for word, value in words if word == name]
        begun = [
            value
            for word, value in words
            if len(word) > 2 and [own for own in names if own.startswith(word)] == [name]
        ]
        logits.append(np.logaddexp.reduce(whole or begun, initial=-math.inf))
    return np.array(logits)
