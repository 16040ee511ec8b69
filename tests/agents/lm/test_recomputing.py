"""Learning within memory: each remedy gives the same gradients, and holds fewer bytes."""

import numpy as np
import pytest
import torch

from agents import Placed, Request
from agents.lm import gradient_checkpointing, gradients
from benchmarks import memory
from interventions import Swap
from interventions.learning import fit_bases, orthonormal
from relay_env import InputError
from tests.agents.vlm.kit import OTHER, QUESTION, Scale, clip, close, hook_count, make_agent
from tests.tiny import build
from train.lora import Tuner


def requests_of(agent, *edits):
    asked = [((1, 2), QUESTION), ((1, 3), OTHER), ((4,), QUESTION)]
    return [Request(clip(agent, *views), question, edits) for views, question in asked]


def running_out(agent, until):
    """The gradient of a pass runs out of memory, until the remedy `until` is in force."""

    def check(_):
        if gradient_checkpointing._least.get() < until:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def watch(_, args, output):
        if output.requires_grad:
            output.register_hook(check)

    return agent.adapter.layers[2].register_forward_hook(watch)


def tuned(until, dtype):
    agent = make_agent(parts=build(), dtype=dtype)
    tuner, requests = Tuner(agent, 2, 2, 0.01, 0), requests_of(agent)

    def objective(batch):
        batch.notes["tries"] = batch.notes.get("tries", 0) + 1
        states = gradients.after_frames(agent.engine, list(map(agent.prompt, requests)), 1)
        scores = batch.score(requests)[:, 1] * torch.tensor(batch.rng.normal(size=3))
        return scores.prod() + states.square().mean(), {"tries": batch.notes["tries"]}

    hooks = hook_count(agent.model)
    with running_out(agent, until):
        rows = list(tuner.run(objective, 2))
    assert hook_count(agent.model) == hooks
    return rows, torch.cat([weight.grad.flatten() for weight in tuner.weights])


@pytest.mark.parametrize(("dtype", "remedies"), [("float32", (1, 2, 7)), ("mixed", (2,))])
def test_tuning_backs_off_to_the_same_gradients(dtype, remedies, caplog):
    rows, slopes = tuned(0, dtype)
    assert not caplog.text and slopes.abs().max() > 0.01
    for until in remedies:
        again, found = tuned(until, dtype)
        assert again == [pytest.approx(row, rel=1e-3) for row in rows]
        close(found, slopes, atol=1e-3 if until > gradient_checkpointing.REDO_MLPS else 1e-6)
    assert caplog.text.count("Memory ran out") == sum(remedies)


def test_a_subspace_is_learned_alike_whatever_the_memory(monkeypatch):
    agent, site = make_agent(), "residual.1"
    values = np.random.default_rng(0).normal(size=(4, 2, 3, 48)).astype(np.float32)

    def loss(bases, _):
        swap = Placed(Swap(bases, {site: torch.from_numpy(values[0, 0])}, bases), "question")
        edits = swap, Placed(Scale(("head.2.0",), 2.0))
        return -agent.log_probabilities(requests_of(agent, *edits))[:, 1].mean()

    def learned(until):
        with running_out(agent, until):
            maps = {site: orthonormal(values[1, 0, :2].copy(), np.random.default_rng(0))}
            return fit_bases(maps, loss, 2)[site]

    usual = learned(0)
    close(learned(2), usual, atol=1e-6)
    with pytest.raises(InputError, match="single prompt"):
        learned(99)
    monkeypatch.setattr(gradients, "free_bytes", lambda _: 1)
    passes = []
    with agent.adapter.layers[2].mlp.up_proj.register_forward_hook(lambda *_: passes.append(1)):
        close(learned(0), usual, atol=1e-6)
    assert len(passes) == 2 * 3  # in each step: once, again for the pack, and again for the MLP


def test_each_remedy_holds_fewer_bytes_and_the_estimate_is_near():
    sizes = memory.FAMILIES["LLaVA-NeXT-Video-7B"]
    model, tokens = memory.model_of(sizes._replace(layers=4, vocabulary=8)), 256
    stored, packs, mlps = (memory.step_bytes(model, 3, tokens, thrift) for thrift in range(3))
    assert stored > 2.5 * packs > 3 * mlps > 0
    layers = model.get_decoder().layers
    wanted = [
        gradient_checkpointing.thrift_for(layers, [tokens] * 3, free, False)
        for free in (packs, stored)
    ]
    assert (
        wanted[0] == gradient_checkpointing.REDO_MLPS
        and wanted[1] >= gradient_checkpointing.REDO_PACKS
    )
    assert (
        gradient_checkpointing.thrift_for(layers, [tokens] * 3, 6 * stored, False)
        == gradient_checkpointing.STORE
    )
