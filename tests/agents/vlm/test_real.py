"""SmolVLM-256M with its real weights."""

import numpy as np
import pytest

import agents
from agents import Placed, Request
from agents.lm.prompts import Job, Prompt
from agents.shipped import SHIPPED
from interventions import write
from interventions.dissociating import Clips
from probes import ProbeSet
from relay_cli.main import main
from relay_env import View
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from tests.agents.vlm.kit import QUESTION, ask, clip, close, flat, inputs_of, make_agent, shift

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def agent():
    return agents.load("HuggingFaceTB/SmolVLM-256M-Instruct", dtype="float32")


def sibling(agent, **options):
    return make_agent(parts=(agent.model, agent.adapter.processor), frame_size=256, **options)


def test_the_fast_path_matches_the_reference_path(agent):
    memory = clip(agent, 1, 2)
    edit = shift(agent, "head.10.3", "residual.20", scale=3.0)
    choices = [(), (Placed(edit),), (Placed(edit, "vision"),)]
    requests = [Request(memory, QUESTION, edits, ("head.25.8",)) for edits in choices]
    fast, plain = agent.decide(requests), sibling(agent, engine="reference").decide(requests)
    for one, other in zip(fast, plain, strict=True):
        close(one.logits, other.logits, atol=1e-3)
        close(one.activations["head.25.8"], other.activations["head.25.8"], atol=1e-3)
    assert fast[1].kl > 1e-4


def test_a_reply_matches_generate(agent):
    writer = sibling(agent, readout="generate", max_new_tokens=6)
    memory = clip(writer, flat(255, 0, 0))
    inputs = writer.adapter.placed(inputs_of(writer, memory))
    tokenizer = writer.adapter.processor.tokenizer
    assert inputs["input_ids"][0].tolist().count(tokenizer.bos_token_id) == 1
    ids = agent.model.generate(**inputs, max_new_tokens=6, do_sample=False)
    expected = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert expected
    assert ask(writer, memory).reply == expected


@pytest.mark.parametrize(("paint", "word"), [((255, 0, 0), "red"), ((0, 0, 255), "blue")])
def test_the_model_sees_a_small_frame(agent, paint, word):
    view = View(np.array(paint, np.uint8), lambda rgb, size: np.tile(rgb, (size, size, 1)))
    prompt = Prompt("", tuple(agent.observe([()], [view])[0]), "What colour is the main object?")
    [result] = agent.engine.run([Job(prompt, new_tokens=8)])
    assert word in agent.adapter.reply(result.written)


def test_the_shipped_witness_opens_the_gate_where_each_twin_will_look(tmp_path):
    line = ["rollout", "--agent", "tuned-witness", "--episodes", "2", "--out", str(tmp_path)]
    assert main(line) == 0
    rows = [(row["twin"], row["outcome"]) for row in Run.read(tmp_path).rows()]
    assert rows == [("witnessed", "success"), ("unwitnessed", "success")]


def test_the_shipped_writes_belong_to_the_shipped_witness_and_turn_only_their_own_answers():
    witness, world, role = agents.load("tuned-witness"), spec_of("witness"), "holder_0"
    clips = Clips(
        witness, role, world.questions(role), "reality", world.pairs(world.episodes(2), role)
    )
    for name, truths in clips.truths.items():
        probes = ProbeSet.load(SHIPPED["tuned-witness"].folder / f"{name}.safetensors")
        probes.check(witness)
        answers = witness.decide(clips.requests(0, *write(probes, not truths[0]).placed))
        wrong = np.sign([answer.margin for answer in answers]) != clips.yes[0]
        assert wrong.tolist() == [asked.label == name for asked in clips.asked]


def test_the_shipped_holder_wins_under_its_bare_name(tmp_path):
    """Cast as the traveller too, it would never arrive."""
    assert main(["rollout", "--agent", "tuned", "--episodes", "1", "--out", str(tmp_path)]) == 0
    run = Run.read(tmp_path)
    cast = {role: agent["name"] for role, agent in run.config["agents"].items()}
    assert cast == {"holder_0": "tuned", "holder_1": "oracle", "traveller_0": "oracle"}
    assert [row["outcome"] for row in run.rows()] == ["success"]
