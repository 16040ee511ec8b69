import numpy as np
import pytest
import torch

import agents
import relay_env
from agents import Condition, Placed, Request
from agents.network import NetworkAgent
from interventions import Shift
from relay_env import InputError

ROLE = "holder_0"
WORLD = relay_env.episodes(1)[0].start()
VIEW, QUESTION = WORLD.view(ROLE), WORLD.turn(ROLE, "primitive").question


def gru(options=6, **settings):
    torch.manual_seed(0)
    cell, head = torch.nn.GRUCell(484, 5), torch.nn.Linear(5, options)

    def update(cells, state):
        return {"h": cell(cells.flatten(1) / 8, state["h"])}

    module = torch.nn.ModuleList([cell, head])
    return NetworkAgent(module, update, lambda state: head(state["h"]), {"h": 5}, **settings)


def test_an_edit_comes_after_the_update_and_stays_in_the_state():
    agent, shift = gru(), torch.arange(5.0)
    (cell, head), x = agent.module, torch.tensor(VIEW.array).flatten() / 8
    [memory] = agent.observe([agent.start(ROLE)], [VIEW])
    edits = (Placed(Shift({"h": shift.numpy()})),)
    plain, edited = agent.decide([Request(memory, QUESTION), Request(memory, QUESTION, edits)])
    [later] = agent.decide([Request(agent.observe([edited.memory], [VIEW])[0], QUESTION)])
    with torch.no_grad():
        states = cell(x), cell(x) + shift, cell(x, cell(x) + shift)
        for decision, h in zip((plain, edited, later), states, strict=True):
            assert decision.logits == pytest.approx(head(h).log_softmax(0).numpy(), abs=1e-5)
    assert plain.kl == 0 < edited.kl


def test_the_gradient_is_that_of_the_margin():
    agent = gru(2, control="decision")
    request = Request(agent.start(ROLE), relay_env.Question("?"), gradients=("h",))
    weights = agent.module[1].weight.detach().numpy()
    assert agent.decide([request])[0].gradients["h"] == pytest.approx(
        weights[1] - weights[0], abs=1e-6
    )


def test_episodes_and_conditions_do_not_share_a_memory():
    agent, episodes = gru(), relay_env.episodes(3, max_cycles=6)
    push = Condition("push", [Shift({"h": np.ones(5)})], steps={2})
    together = agents.run({ROLE: agent}, episodes, [push, agents.NO_EDIT])[1::2]
    for row, episode in zip(together, episodes, strict=True):
        [alone] = agents.run({ROLE: agent}, [episode])
        found, expected = ([one["margin"] for one in r["decisions"]] for r in (row, alone))
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_policy_for_other_options_is_refused():
    with pytest.raises(InputError, match="scores 4 options, and its turn has 6"):
        agents.run({ROLE: gru(4)}, relay_env.episodes(1))
