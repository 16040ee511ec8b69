"""Edits in batches give what calling each edit gives, in a number of operations that is fixed."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

import interventions
from agents import Placed, Request
from benchmarks import host
from benchmarks.hollow import hollow_agent
from interventions import Bridge, Shift, Swap
from interventions.patching import Overwrite
from probes import Activations, fit
from relay_env import InputError
from tests.agents.vlm.kit import OTHER, QUESTION, Scale, clip, close, differ, make_agent

SITES = ("head.0.1", "head.0.3", "attn_out.1.2", "residual.1", "head.2.0")
RECORDED = ("residual.3", "head.2.0", "head.0.3")


def probes_at(agent, sites):
    rng = np.random.default_rng(0)
    values = {s: rng.normal(size=(16, agent.sites[s].width)).astype(np.float32) for s in sites}
    noise = Activations(values, np.arange(16) % 2 == 0, np.arange(16) // 2)
    return fit(noise, top=min(len(sites), 16), method="mean-difference").transferred(agent)


def drawn(agent, seed, *shape):
    generator = torch.Generator().manual_seed(seed)
    return {s: torch.randn(*shape, agent.sites[s].width, generator=generator) / 4 for s in SITES}


def every_kind(agent):
    probes = probes_at(agent, SITES)
    reads = ("head.0.1", "residual.0", "head.1.2")
    weights = np.random.default_rng(1).normal(size=sum(agent.sites[s].width for s in reads))
    reader = replace(probes.reader, sites=reads, weights=weights.astype(np.float32), bias=0.3)
    later = {site: z.numpy() for site, z in drawn(agent, 2).items() if site in SITES[3:]}
    return [
        Shift(drawn(agent, 0)),
        interventions.remove(probes, 3.0, times_sigma=True),
        interventions.swap(probes, 1, strength=2.0),
        Swap(drawn(agent, 3, 2), drawn(agent, 4, 5), drawn(agent, 5, 2), 0.5),
        Swap(drawn(agent, 3, 3), drawn(agent, 4), drawn(agent, 5, 1), one_way=True),
        *(Bridge(replace(probes, reader=reader), later, 2.0, 3.0, at) for at in (-99, 0.5, 99)),
        *(Overwrite(drawn(agent, 6, *rows)) for rows in ((), (1,), (3,))),
        Scale(SITES, 0.5),
    ]


@pytest.mark.parametrize("tokens", ["last", "question", "vision"])
def test_a_pass_of_every_kind_of_edit_equals_calling_each(tokens):
    fast, plain = make_agent(), make_agent(engine="reference")
    placed = [Placed(edit, tokens) for edit in every_kind(fast)]
    asked = [(), *((edit,) for edit in placed), tuple(placed[:8]), tuple(placed[7::-1] * 2)]
    requests = [
        Request(clip(fast, *views), question, edits, RECORDED)
        for views, question in (((1, 2), QUESTION), ((3,), OTHER))
        for edits in asked
    ]
    found, expected = fast.decide(requests), plain.decide(requests)
    for decision, reference in zip(found, expected, strict=True):
        close(decision.logits, reference.logits)
        assert tuple(decision.activations) == RECORDED
        for site in RECORDED:
            close(decision.activations[site], reference.activations[site], atol=1e-3)
    last = [decision.activations["residual.3"] for decision in found[: len(asked)]]
    assert all(differ(last[0], edited) for edited in last[1:])
    assert differ(last[6], last[8])  # the bridge's two sides


def test_an_edit_that_is_being_learned_is_read_anew_at_each_step():
    agent = make_agent()
    bases = {site: z.requires_grad_() for site, z in drawn(agent, 0, 2).items()}
    edit = Placed(Swap(bases, drawn(agent, 1, 4), bases), "question")
    requests = [Request(clip(agent, seed), QUESTION, (edit,)) for seed in (1, 2)]
    for _ in range(2):
        slopes = [
            torch.autograd.grad(path.log_probabilities(requests)[:, 1].sum(), [*bases.values()])
            for path in (agent, make_agent(engine="reference"))
        ]
        for basis, slope, expected in zip(bases.values(), *slopes, strict=True):
            close(slope, expected)
            basis.data += 0.1


@dataclass(eq=False)
class Centre:
    """It mixes its tokens, so it would show if it were given those of other answers too."""

    branches: bool
    calls: list = field(default_factory=list)
    reads, writes = ("head.0.0",), ("head.1.0", "head.1.1")

    def __call__(self, site, z, seen):
        self.calls.append(site)
        sign = (1 if z.sum() > 0 else -1) if self.branches else z.sum().sign()
        return sign * (z - z.mean(0)) + seen["head.0.0"][-1]


@pytest.mark.parametrize(("branches", "calls"), [(False, 2), (True, 1 + 2 * 5)])
def test_a_users_edit_is_called_once_for_all_answers_and_sees_one_at_a_time(branches, calls):
    fast, edit = make_agent(), Centre(branches)
    requests = [Request(clip(fast, n), QUESTION, (Placed(edit, "question"),)) for n in range(5)]
    found = fast.decide(requests)
    assert len(edit.calls) == calls
    expected = make_agent(engine="reference").decide(requests)
    close([answer.logits for answer in found], [answer.logits for answer in expected])


def test_a_subclass_is_called_and_a_tensor_of_another_width_is_refused():
    class Idle(Swap):
        def __call__(self, site, z, seen):
            return z

    class IdleShift(Shift):
        __call__ = Idle.__call__

    agent = make_agent()
    parts, plain = [drawn(agent, seed, 1) for seed in range(3)], Request(clip(agent, 1), QUESTION)
    edited = replace(plain, edits=(Placed(Idle(*parts)), Placed(IdleShift(drawn(agent, 0)))))
    close(*(answer.logits for answer in agent.decide([plain, edited])))
    with pytest.raises(InputError, match=r"head\.0\.0 has width 16.*\(32,\)"):
        agent.decide([replace(plain, edits=(Placed(Overwrite({"head.0.0": np.ones(32)})),))])


def test_64_edits_take_few_more_operations_than_4():
    agent = hollow_agent(frame_size=56)
    probes = host.reading_early(agent, probes_at(agent, [*agent.sites][::29]))
    request = Request(clip(agent, 1), QUESTION, record=probes.reader.sites)
    for kind, make in host.makers(agent, probes).items():
        few, many = (host.operations(agent, request, [*map(make, range(n))]) for n in (4, 64))
        assert 1000 < few <= many <= 1.3 * few, kind
