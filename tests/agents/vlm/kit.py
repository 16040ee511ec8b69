"""Frames, small edits, and a plain transformers run with hand-written hooks to compare against."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from agents import Request, VLMOptions
from agents.lm.agent import LanguageAgent
from relay_env import Question, View
from tests.tiny import build

QUESTION = Question("Should you release the lever now?", briefing="You are the holder.")
OTHER = Question("Did the traveller cross the gate?", briefing=QUESTION.briefing)

shared = cache(build)
"""A model that many tests use. A test that changes a model builds its own."""


def make_agent(family="smolvlm", parts=None, **options):
    return LanguageAgent(
        *(parts or shared(family)), VLMOptions(**{"frame_size": 64, "frames": 4, **options})
    )


def _draw(array, size):
    """Square cells, with `size` pixels along the longer side."""
    cell = size // max(array.shape[:2])
    return array.repeat(cell, axis=0).repeat(cell, axis=1)


def noise(seed, shape=(4, 4), pinned=False):
    array = np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)
    return View(array, _draw, pinned=pinned)


def flat(*colour):
    return View(np.full((4, 4, 3), colour, dtype=np.uint8), _draw)


def clip(agent, *views):
    """A memory of these views; a number stands for the noise with that seed."""
    memory = agent.start("holder_0")
    for view in views:
        [memory] = agent.observe([memory], [view if isinstance(view, View) else noise(view)])
    return memory


def ask(agent, memory, *edits, question=QUESTION, **fields):
    return agent.decide([Request(memory, question, edits, **fields)])[0]


def close(actual, expected, atol=2e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def differ(first, second):
    return np.abs(np.asarray(first) - np.asarray(second)).max() > 2e-3


def vector(width, seed=0, scale=1.0):
    return scale * torch.randn(width, generator=torch.Generator().manual_seed(seed))


@dataclass(eq=False)
class Shift:
    shifts: dict
    reads = ()

    @property
    def writes(self):
        return tuple(self.shifts)

    def __call__(self, site, z, seen):
        return z + self.shifts[site].to(z)


def shift(agent, *sites, seed=0, scale=1.0):
    return Shift({site: vector(agent.sites[site].width, seed, scale) for site in sites})


@dataclass(eq=False)
class Scale:
    writes: tuple
    factor: float
    reads = ()

    def __call__(self, site, z, seen):
        return z * self.factor


@dataclass(eq=False)
class Bridge:
    """Adds the first entry of the earlier sites to every entry of a later one."""

    reads: tuple
    writes: tuple

    def __call__(self, site, z, seen):
        return z + seen.joined(self.reads)[:, :1]


@contextmanager
def hooked(model, *changes):
    """Each `(site, function)` rewrites the site's (tokens, width) tensor. Layers have 4 heads."""
    handles = []
    for site, function in changes:
        kind, layer, *head = site.split(".")
        block = model.get_decoder().layers[int(layer)]

        def rewrite(tensor, function=function, head=head):
            parts = list(tensor[0].chunk(4 if head else 1, dim=-1))
            index = int(head[0]) if head else 0
            parts[index] = function(parts[index].clone())
            return torch.cat(parts, dim=-1)[None]

        if kind == "head":
            hook = block.self_attn.o_proj.register_forward_pre_hook
            handles.append(hook(lambda _, args, rewrite=rewrite: rewrite(args[0])))
        else:
            hook = (block if kind == "residual" else block.self_attn.o_proj).register_forward_hook
            handles.append(hook(lambda _, __, output, rewrite=rewrite: rewrite(output)))
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def at(rows, function):
    """A hook's function that changes these rows only."""

    def change(z):
        z[rows] = function(z[rows])
        return z

    return change


def inputs_of(agent, memory, question=QUESTION):
    return agent.adapter.inputs(agent.prompt(Request(memory, question)))


def rows_of(agent, inputs, tokens):
    ids = inputs["input_ids"][0]
    kind = "video" if "pixel_values_videos" in inputs else "image"
    vision = (ids == getattr(agent.model.config, f"{kind}_token_id")).nonzero()[:, 0].tolist()
    return {
        "last": [-1],
        "vision_end": vision[-1:],
        "vision_end+last": [*vision[-1:], -1],
        "vision": vision,
        "all": list(range(len(ids))),
    }[tokens]


def plain_logprobs(agent, inputs, *changes):
    with hooked(agent.model, *changes):
        return agent.model(**inputs).logits[0, -1].log_softmax(-1)


def plain_scores(agent, inputs, *changes):
    """The log-probabilities of No and Yes, over their spellings."""
    logprobs = plain_logprobs(agent, inputs, *changes)
    number = agent.adapter.processor.tokenizer.convert_tokens_to_ids
    spellings = [[word, word.lower(), f"Ġ{word}", f"Ġ{word.lower()}"] for word in ("No", "Yes")]
    return torch.stack([logprobs[number(forms)].logsumexp(0) for forms in spellings])


def hook_count(model):
    return sum(len(one._forward_hooks) + len(one._forward_pre_hooks) for one in model.modules())
