import json
import re
import shutil
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file

import agents
import relay_env
from agents import Request, VLMOptions
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import after_frames
from interventions.recording import moments
from relay_cli.main import main
from relay_env import InputError, worlds
from relay_runs.folder import Run
from tests.tiny import build
from train import reward
from train.lora import Batch, Tuner
from train.seeing import teach_seeing
from train.supervised import Steady, Supervised

ROLE = "holder_0"
QUIZ = worlds.quiz("chain", ROLE)
EPISODES = relay_env.episodes(6, split="fit")
SMALL = "--frame-size 64 --dtype float32 --examples 4 --checkpoints 1 --checkpoint-pairs 4"


def requests_for(agent):
    found = list(moments(agent, EPISODES[0], ROLE, "belief"))[-2:]
    return [Request(one.request.memory, question) for one in found for question in QUIZ.cells[1:3]]


def margins(agent):
    return [one.margin for one in agent.decide(requests_for(agent))]


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma3"])
def test_packed_gradients_equal_those_of_plain_forward_passes(family):
    agent = LanguageAgent(*build(family), VLMOptions(frame_size=64))
    weight = agent.adapter.layers[0].self_attn.v_proj.weight.requires_grad_()
    requests = requests_for(agent)
    packed = agent.log_probabilities(requests)
    yes = agent.adapter.option_ids(("No", "Yes"))[1]
    plain = torch.stack(
        [
            agent.model(**agent.adapter.inputs(agent.prompt(one)))
            .logits[0, -1]
            .log_softmax(-1)[yes]
            .logsumexp(0)
            for one in requests
        ]
    )
    torch.testing.assert_close(packed[:, 1], plain, atol=1e-4, rtol=0)
    ours, theirs = (torch.autograd.grad(one.sum(), weight)[0] for one in (packed[:, 1], plain))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", [Supervised, Steady])
def test_the_action_objective_teaches_the_right_answer_in_each_cell(kind):
    agent = LanguageAgent(*build(), VLMOptions(frames=1, frame_size=64))
    truth = {
        one.request.memory: one.label
        for episode in EPISODES
        for one in moments(agent, episode, ROLE, "belief")
    }
    yes_if_seen = dict(zip(QUIZ.cells, (True, False, False, True), strict=True))
    asked = set()

    def oracle(requests):
        asked.update(one.question for one in requests)
        yes = torch.tensor([truth[one.memory] == yes_if_seen[one.question] for one in requests])
        assert yes.float().mean() == 0.5
        return torch.stack([~yes, yes], dim=1).float().log()

    objective = kind(agent, EPISODES, ROLE, QUIZ, 16, action=True)
    assert objective(Batch(oracle, np.random.default_rng(0), 0.5, {})) == (
        0,
        {"accuracy": 1, "ranked_rightly": 1},
    )
    assert asked == set(QUIZ.cells)


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma3"])
def test_a_shortened_pass_gives_the_state_of_a_whole_one(family):
    agent = LanguageAgent(*build(family), VLMOptions(frame_size=64))
    requests = requests_for(agent)
    whole = agent.decide(
        [replace(r, record=("residual.0",), record_at="question") for r in requests]
    )
    expected = np.stack([decision.activations["residual.0"][0] for decision in whole])
    states = after_frames(agent.engine, list(map(agent.prompt, requests)), 0)
    np.testing.assert_allclose(states.detach(), expected, atol=1e-4)


def test_seeing_turns_the_two_beliefs_apart(monkeypatch):
    monkeypatch.setattr("train.seeing.DRAWN", {False: 1, True: 1})
    agent = LanguageAgent(*build(), VLMOptions(frames=1, frame_size=64))
    Tuner(agent, 1, 4, 0.01, 0)
    found = list(moments(agent, EPISODES[0], ROLE, "belief"))
    for moment in found:  # a random tower gives all frames nearly the same features
        [picture] = [shown.picture for shown in moment.request.memory]
        [[features]] = agent.engine.encoded([picture])
        agent.engine.features.put(picture.key, (torch.ones_like(features) * (moment.label - 0.5),))

    def states():
        return after_frames(
            agent.engine, [agent.prompt(one.request) for one in found[-2:]], 1
        ).detach()

    before = states()
    teach_seeing(agent, EPISODES[:1], ROLE, QUIZ, 150, 0, int)
    after, size = states(), before.mean(dim=0).norm()
    assert torch.dist(*after) > torch.dist(*before) + 0.1 * size
    assert (after - before).norm(dim=1).max() < size  # the belief does not drown the state


def test_the_summed_return_is_what_the_runner_gives():
    agent = LanguageAgent(*build(), VLMOptions(frames=1, frame_size=64))
    found = reward.stops(agent, EPISODES[0], ROLE)
    played = [
        agents.run({ROLE: agents.load(f"timer:{wait}")}, EPISODES[:1])[0]["return"]
        for wait in range(len(found.returns))
    ]
    assert found.returns == pytest.approx(played)
    chances = torch.tensor([0.2, 0.5])
    value = reward.expected_return(chances.logit(), torch.tensor([1.0, 10.0, 100.0]))
    assert float(value) == pytest.approx(0.2 * 1 + 0.8 * 0.5 * 10 + 0.8 * 0.5 * 100)


def test_the_reward_alone_raises_the_return():
    agent = LanguageAgent(*build(), VLMOptions(frames=1, frame_size=64))
    objective = reward.reinforced(agent, EPISODES[:1], ROLE, 1)
    first, *_, last = Tuner(agent, 12, 4, 0.03, 0).run(objective, 12)
    assert last["return"] > first["return"] + 0.5


def train(tiny, out, *more):
    command = (
        f"train lora --agent {tiny} {SMALL} --steps 8 --polish 4 --seeing 2 --rate 0.01 "
        f"--episodes 2 --out {out}"
    )
    return main([*command.split(), *more])


@pytest.fixture(scope="module")
def tuned(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    assert train(tiny, out) == 0
    return out


def test_the_folder_plays_as_peft_loads_it_and_with_its_own_frames(tiny, tuned):
    ours = agents.load(tuned, dtype="float32")
    assert (ours.options.frames, ours.options.frame_size) == (1, 64)
    theirs, stock = (agents.load(tiny, frames=1, frame_size=64, dtype="float32") for _ in range(2))
    peft.PeftModel.from_pretrained(theirs.model, tuned)
    assert margins(ours) == pytest.approx(margins(theirs), abs=1e-4)
    assert margins(ours) != pytest.approx(margins(stock), abs=1e-2)
    assert ours.identity["weights"] != stock.identity["weights"]
    first, last = (
        load_file(folder / "adapter_model.safetensors")
        for folder in (tuned / "checkpoints" / "step-0", tuned)
    )
    for name in filter(lambda name: "lora_B" in name, first):
        sees = ".layers.0." in name or ".layers.1." in name
        assert torch.equal(first[name], last[name]) == sees, name
        assert sees or not first[name].any(), name


@pytest.mark.parametrize(
    ("cast", "untaught"), [("", ["holder_1", "traveller_0"]), ("holder_0=", [])]
)
def test_a_rollout_warns_of_the_roles_that_were_never_tuned(tuned, tmp_path, cast, untaught):
    sizes = "--episodes 1 --max-cycles 4 --dtype float32"
    assert main(f"rollout --agent {cast}{tuned} {sizes} --out {tmp_path}".split()) == 0
    said = " ".join(Run.read(tmp_path).warnings())
    assert re.findall(r"tuned as holder_0, and plays (\w+)", said) == untaught


def test_a_stopped_tuning_ends_on_the_same_weights(tiny, tuned, tmp_path, monkeypatch):
    save = Tuner.save

    def interrupted(self, file):
        if self.step == 12:
            raise KeyboardInterrupt
        save(self, file)

    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "save", interrupted)
        assert train(tiny, tmp_path) == 130
    assert train(tiny, tmp_path) == 0
    assert margins(agents.load(tmp_path)) == pytest.approx(margins(agents.load(tuned)), abs=1e-5)
    curve = [json.loads(line) for line in (tmp_path / "curve.jsonl").open()]
    assert [(row["step"], "probe_accuracy" in row) for row in curve] == [
        (step, step in (0, 8, 12)) for step in range(13)
    ]


def test_damaged_and_foreign_adapters_are_refused(tuned, tmp_path):
    from tests.tiny import save

    folder = shutil.copytree(tuned / "checkpoints" / "step-12", tmp_path / "adapter")
    config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    fields = json.loads(config.read_text())
    for change, message in (
        ({"r": 3}, "does not fit"),
        ({"target_modules": ["q_proj"]}, "disagree"),
        ({"base_model_name_or_path": str(save(tmp_path / "other", seed=1))}, "other weights"),
    ):
        config.write_text(json.dumps(fields | change))
        with pytest.raises(InputError, match=message):
            agents.load(folder)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        agents.load(folder)
    weights.rename(folder / "adapter_model.bin")
    with pytest.raises(InputError, match="safetensors only"):
        agents.load(folder)
