import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import agents
from agents.network import NetworkAgent
from agents.protocol import watched
from eval.core.episodes import pairs_of
from eval.core.methods import verdict
from eval.core.methods.patching import Patcher
from eval.studies.routing.layers import layer_rows, layer_swaps
from eval.studies.routing.planted import HEADS, Planted
from eval.studies.routing.validation import tested as summary_of
from interventions.interchange import Twins, locations
from interventions.learning import learn
from interventions.recording import sites_of
from probes import Activations, fit
from relay_cli.main import main
from relay_env import worlds
from relay_env.pairs import label
from train.wired import Lessons, wired

ROLE = "holder_0"
QUIZ = worlds.quiz("chain", ROLE)


def some_pairs(count, split, world="chain", role=ROLE):
    return pairs_of({"world": world, "role": role, "seed": 3}, count, split)


@pytest.fixture(scope="module")
def pairs():
    return some_pairs(48, "fit"), some_pairs(24, "test")


@pytest.mark.parametrize("role", ["holder_0", "holder_1"])
def test_a_pair_differs_in_the_crossing_and_its_blind_twins_do_not_differ(role):
    for pair in some_pairs(12, "test", role=role):
        assert len(pair.seen) == len(pair.unseen)
        assert [label(clip, "belief") for clip in (pair.seen, pair.unseen)] == [True, False]
        assert label(pair.unseen, "knowledge")
        assert [label(clip, "crossed") for clip in pair.blind] == [True, False]
        assert np.array_equal(*(clip[-1].array for clip in pair.blind))
        assert pair.turns["decision"].question == worlds.quiz("chain", role).cells[0]


def test_recall_pairs_end_on_the_same_view():
    for pair in some_pairs(6, "test", "recall"):
        assert np.array_equal(pair.seen[-1].array, pair.unseen[-1].array)
        assert [label(clip, "belief") for clip in (pair.seen, pair.unseen)] == [True, False]


@pytest.mark.parametrize(
    ("wiring", "expected", "gap_shift"),
    [
        ("routed", verdict.ROUTED, 1),
        ("routed, stuck on No", verdict.ROUTED, 0),
        ("means Yes", verdict.INCONCLUSIVE, 1),
        ("action plan", verdict.INCONCLUSIVE, 1),
        ("past the sites", verdict.ELSEWHERE, 0),
        ("unused", verdict.UNUSED, 0),
    ],
)
def test_each_wiring_gets_its_verdict_where_the_gap_shift_fails(wiring, expected, gap_shift, pairs):
    summary = summary_of(Twins(Planted(wiring, QUIZ, 1), ROLE, QUIZ, pairs[0]), pairs[1], 1)
    assert summary["verdict"] == expected
    assert summary["gap_shift"]["value"] == pytest.approx(gap_shift, abs=0.15)
    assert summary["every_site"]["value"] == pytest.approx(
        summary["swap"]["routing"]["value"], abs=1e-4
    )
    if wiring in ("means Yes", "action plan"):
        assert summary["checks"]["routing_above_zero"]
        assert not summary["checks"]["holds_both_ways"]


@pytest.mark.parametrize(
    ("wiring", "tempts"),
    [("routed", True), ("dormant path, used elsewhere", True), ("writes the answer", False)],
)
def test_a_learned_subspace_counts_only_if_the_agent_itself_uses_it(wiring, tempts, pairs):
    agent = Planted(wiring, QUIZ, 2)
    [place] = locations(agent, layers=[agent._carriers[0] // HEADS])
    learned = learn(Twins(agent, ROLE, QUIZ, pairs[0][:16]), place, 2)
    patcher = Patcher(Twins(agent, ROLE, QUIZ, pairs[0]), learned)
    rows = [row for pair in pairs[1][:12] for row in patcher.rows(pair)]
    summary = verdict.summarise(verdict.Margins(rows))
    assert summary["checks"]["holds_both_ways"] == tempts
    assert (
        (summary["verdict"] == verdict.ROUTED)
        == summary["checks"]["natural"]
        == (wiring == "routed")
    )


@pytest.mark.parametrize("tokens", ["vision", "question"])
def test_a_learned_patch_moves_each_token_as_a_hook_written_by_hand_does(model, pairs, tokens):
    agent, (recorded, [pair, *_]) = model.agent, pairs
    [place] = locations(agent, layers=[0], tokens=[tokens])
    learned = learn(Twins(agent, ROLE, QUIZ, recorded[:2]), place, 2, steps=1)
    rows = {row["condition"]: row for row in Patcher(model, learned).rows(pair)}
    basis = torch.tensor(learned[place.sites[0]].subspace.basis)

    def forward(clip, question, shift=None):
        inputs = agent.adapter.inputs(
            agent.prompt(agents.Request(watched(agent, ROLE, clip), question))
        )
        frames, kept = inputs["input_ids"][0] == agent.model.config.image_token_id, []
        chosen = (
            frames if tokens == "vision" else torch.arange(len(frames)) > frames.nonzero().max()
        )

        def hook(_, args, output):
            kept.append(output[0, chosen])
            if shift is not None:
                count = int(chosen.sum())
                output[0, chosen] += torch.cat([shift[: count // 2], shift[count // 2 - count :]])

        with agent.adapter.layers[0].register_forward_hook(hook):
            logits = agent.model(**inputs).logits[0, -1]
        no, yes = (logits[ids].logsumexp(0) for ids in agent.adapter.option_ids(("No", "Yes")))
        return float(yes - no), kept[0]

    seen, unseen = (forward(clip, QUIZ.cells[0])[1] for clip in (pair.seen, pair.unseen))
    gap = seen - unseen
    for name, shift in (("patch", gap @ basis.T @ basis), ("whole difference", gap)):
        expected = forward(pair.unseen, QUIZ.cells[3], shift)[0]
        averaged = forward(pair.unseen, QUIZ.cells[3], shift.mean(0).expand_as(shift))[0]
        assert rows[name]["margins"][7] == pytest.approx(expected, abs=2e-5)
        assert expected != pytest.approx(averaged, abs=1e-4)
    assert rows["patch"]["margins"][7] != pytest.approx(rows["none"]["margins"][7], abs=1e-4)


@pytest.mark.parametrize(("acts", "expected"), [(True, verdict.ROUTED), (False, verdict.UNUSED)])
def test_trained_grus(acts, expected):
    quiz, recorded = worlds.quiz("recall", ROLE), some_pairs(32, "fit", "recall")
    agent = wired(Lessons(recorded), quiz, acts, 0)
    summary = summary_of(Twins(agent, ROLE, quiz, recorded), some_pairs(10, "test", "recall"), 0)
    assert (summary["verdict"], summary["gap_shift"]) == (expected, None)


def test_contrasts_by_hand():
    """The patch lowers the seen clip by 4, 0, 2, 2, and raises the unseen one by 2, 2, 0, 4."""
    plain, patched = [5, 1, 1, 5, 0, 0, 0, 0], [1, 1, -1, 3, 2, 2, 0, 4]
    rows = [
        {"pair": name, "family": k, "condition": condition, "margins": margins}
        for k, name in enumerate("ab")
        for condition, margins in (("none", plain), ("patch", patched))
    ]
    margins = verdict.Margins([*rows, {**rows[0], "pair": "unfinished"}])
    assert margins.effect("patch").tolist() == [[3, 1, 1, 3]] * 2
    found = margins.contrasts(margins.effect("patch"))
    assert [one["value"] for one in found.values()] == [2, 0, 1]
    assert margins.contrasts(margins.swap())["routing"]["value"] == 2


def test_an_agent_that_cannot_read_the_question_is_never_called_routed(pairs):
    def update(cells, state):
        beyond = ((cells[..., 2] >= 4) & (cells[..., 1] == 2)).flatten(1).any(1).float()
        return {"h": torch.stack([beyond, cells.float().mean((1, 2, 3))], dim=1)}

    def act(state):
        return torch.cat([torch.zeros(len(state["h"]), 5), 6 * state["h"][:, :1] - 3], dim=1)

    agent = NetworkAgent(torch.nn.Identity(), update, act, {"h": 2})
    summary = summary_of(Twins(agent, ROLE, QUIZ, pairs[0]), pairs[1], 0)
    assert summary["verdict"] == verdict.INCONCLUSIVE
    assert summary["swap"]["yes_bias"]["value"] == pytest.approx(6)
    assert summary["auroc"] == 1


@pytest.fixture(scope="module")
def model(tiny, pairs):
    return Twins(agents.load(tiny, frame_size=64, dtype="float32"), ROLE, QUIZ, pairs[0])


def test_a_patch_equals_a_hook_written_by_hand(model, pairs):
    agent, pair = model.agent, pairs[1][0]
    sites = sites_of(agent, None)
    probes = fit(Activations.join([model.activations(pair, sites) for pair in range(8)]), top=1)
    rows = {row["condition"]: row for row in Patcher(model, probes).rows(pair)}
    site, u = agent.sites[probes.top[0]], torch.tensor(probes[probes.top[0]].direction)
    columns = slice(site.index * site.width, (site.index + 1) * site.width)

    def forward(clip, question, shift):
        kept = []

        def hook(_, args):
            kept.append(args[0][0, -1, columns].clone())
            args[0][0, -1, columns] += shift

        prompt = agent.prompt(agents.Request(watched(agent, ROLE, clip), question))
        projection = agent.adapter.layers[site.layer].self_attn.o_proj
        with projection.register_forward_pre_hook(hook):
            logits = agent.model(**agent.adapter.inputs(prompt)).logits[0, -1]
        no, yes = (logits[ids].logsumexp(0) for ids in agent.adapter.option_ids(("No", "Yes")))
        return float(yes - no), kept[0]

    seen, unseen = (forward(clip, QUIZ.belief, 0)[1] for clip in (pair.seen, pair.unseen))
    expected = forward(pair.unseen, QUIZ.cells[2], ((seen - unseen) @ u) * u)[0]
    assert rows["patch"]["margins"][6] == pytest.approx(expected, abs=2e-5)
    assert rows["patch"]["margins"][6] != pytest.approx(rows["none"]["margins"][6], abs=1e-4)


def test_the_map_has_all_of_the_effect_at_the_end_and_none_at_the_last_frames(model, pairs):
    pair = pairs[1][0]
    pair = replace(pair, seen=pair.seen[-1:], unseen=pair.unseen[-1:])
    where = layer_swaps(model.agent, "head", 8)
    margins = verdict.Margins(layer_rows(model.of([pair]), where))
    last = where[-1].layer
    assert abs(margins.swap()).min() > 1e-4
    assert margins.effect(f"last {last}") == pytest.approx(margins.swap(), abs=2e-5)
    assert margins.effect(f"vision {last}") == pytest.approx(np.zeros((1, 4)), abs=2e-5)
    assert abs(margins.effect("vision 0")).max() > 1e-4


def test_the_command_writes_a_verdict_and_resumes(tiny, tmp_path, capsys):
    command = f"routing --agent {tiny} --frame-size 64 --pairs 8 --probe-pairs 8 --map-pairs 2"
    command = [*command.split(), "--out", str(tmp_path)]
    assert main(command) == 0
    assert "Verdict: " in capsys.readouterr().out
    whole = (tmp_path / "rows.jsonl").read_text()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (len(summary["random"]), summary["pairs"]) == (19, 8)
    assert (tmp_path / "figures" / "layers.png").exists()
    (tmp_path / "rows.jsonl").write_text(whole[: len(whole) // 2])
    assert main(command) == 0
    keys = [
        [(row["pair"], row["condition"]) for row in map(json.loads, text.splitlines())]
        for text in (whole, (tmp_path / "rows.jsonl").read_text())
    ]
    assert keys[0] == keys[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agent oracle", "has no sites"),
        ("--agent oracle --world tmaze", "needs `quiz`"),
        ("--agent oracle --role traveller_0", "holder_0, holder_1"),
        ("--agent TINY --readout generate --frame-size 64", "--readout score"),
        ("--agent TINY --world recall --memory window --frame-size 64", "prompts are identical"),
        ("--agent TINY holder_1=timer", "only holder_0 has a part"),
        ("--agent oracle --view-radius 20", "twins"),
    ],
)
def test_bad_input_is_refused(arguments, message, tiny, tmp_path, capsys):
    arguments = arguments.replace("TINY", tiny)
    assert main(["routing", *arguments.split(), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
