"""The scaffolds: around a scripted reader, whose every step is known, and around a tiny model."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import agents
from agents import Abilities, Decision, Placed, Request, VLMOptions
from agents.protocol import watched
from agents.scaffolds import Reply, Scaffolded
from eval.core.unused import unused_by
from interventions import Shift
from relay_env import InputError, Question, View
from relay_env.stories import TWINS, generated


class Reader:
    """Can list a text's sentences, take one character's view of them, and say where a thing is.

    It holds no nested belief: whatever it is asked, it answers with the thing's last place.
    """

    abilities = Abilities("decision", margins=False, pictures=True, text=True)

    def __init__(self):
        self.sites, self.identity, self.asked = {}, {"name": "reader"}, []

    def start(self, role):
        return ()

    def observe(self, memories, views):
        return [(*memory, view) for memory, view in zip(memories, views, strict=True)]

    def views_in(self, memory):
        return memory

    def sentences(self, request):
        text = " ".join(view.text for view in request.memory)
        return [re.sub(r"^(Now|But|Then) ", "", s.strip()) for s in text.split(".") if s.strip()]

    def known_to(self, name, facts):
        present = True
        for fact in facts:
            if " thinks " not in fact and present:
                yield fact
            elif fact.startswith(f"{name} thinks "):
                yield fact.removeprefix(f"{name} thinks ")
            present &= fact != f"{name} leaves"

    def write(self, requests, max_tokens):
        return [self.reply(request) for request in requests]

    def reply(self, request):
        text, facts = request.question.text, self.sentences(request)
        if quoted := re.match(r'Here is a question: "Where (.*)"', text):
            return Reply(", ".join(re.findall(r"[A-Z]\w+", quoted[1])))
        if text.startswith("Here is"):
            return Reply("nobody")
        if name := re.match(r"Rewrite these facts as (\w+) knows", text):
            facts = self.known_to(name[1], facts)
        return Reply("".join(f"{fact}.\n" for fact in facts))

    def decide(self, requests):
        self.asked += requests
        return [self.answer(request) for request in requests]

    def answer(self, request):
        facts = (fact for fact in self.sentences(request) if " thinks " not in fact)
        places = [f.split()[-1] for f in facts if f.split()[-1] in request.question.options]
        choice = request.question.options.index(places[-1]) if places else 0
        return Decision.certain(choice, request.question)


def perspective(reader):
    return Scaffolded(reader, VLMOptions(reasoning="perspective"))


def twin_accuracy(agent, stories, kind, **changes):
    def right(story, twin):
        question = replace(story.question(kind), **changes)
        [decision] = agent.decide([Request(watched(agent, "reader", story.views(twin)), question)])
        return decision.parsed and decision.choice == story.answer(kind, twin)

    return np.mean([all(right(story, twin) for twin in TWINS) for story in stories])


@pytest.mark.parametrize("route", ["derived", "stated"])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_perspective_construction_is_exact_where_tracking_reality_fails(order, route):
    stories = generated(30, routes=[route], orders=[order])
    for kind, tracking in (("belief", 0), ("action", 0), ("reality", 1)):
        assert twin_accuracy(Reader(), stories, kind) == tracking
        assert twin_accuracy(perspective(Reader()), stories, kind) == 1
    assert twin_accuracy(perspective(Reader()), stories, "action", chain=()) == 1


def test_the_scaffold_knows_only_what_the_reader_wrote():
    class Omniscient(Reader):
        def known_to(self, name, facts):
            return facts

    stories, reader = generated(18), Reader()
    assert twin_accuracy(perspective(Omniscient()), stories, "belief") == 0
    twin_accuracy(perspective(reader), stories, "belief")
    assert {request.question.text.split()[1] for request in reader.asked} == {"is"}


@pytest.mark.parametrize(
    ("reasoning", "trouble", "fault"),
    [
        ("chain", "cut_off", None),
        ("chain", "refused", "refused"),
        ("perspective", "cut_off", "cut_off"),
        ("perspective", "failed", "failed"),
    ],
)
def test_trouble_in_the_reasoning_reaches_the_decision(reasoning, trouble, fault):
    reader, [story] = Reader(), generated(1)
    reader.reply = lambda _: Reply("Well", trouble)
    agent = Scaffolded(reader, VLMOptions(reasoning=reasoning))
    [decision] = agent.decide([Request(story.views("seen"), story.question("belief"))])
    assert decision.fault == fault and bool(reader.asked) == (fault is None)
    assert decision.reasoning.endswith("Well [cut off]") == (trouble == "cut_off")


@pytest.mark.parametrize(
    "option", [{"reasoning": "chain"}, {"reasoning": "perspective"}, {"memory": "notes"}]
)
@pytest.mark.parametrize(
    ("piece", "fault"),
    [
        (Reply("I'm sorry, I can't help with that."), "refused"),
        (Reply("\n"), "unparsed"),
        (Reply("<think>It was moved", "cut_off"), "cut_off"),
        (Reply("<think>It was moved.</think>A fact."), None),
    ],
)
def test_a_refusal_a_thought_or_nothing_never_stands_in_for_the_views(option, piece, fault):
    reader = Reader()
    reader.reply = lambda _: piece
    views = tuple(replace(View.of_text(letter), pinned=False) for letter in "abc")
    [decision] = Scaffolded(reader, VLMOptions(**option)).decide([Request(views, Question("?"))])
    assert decision.fault == fault and bool(reader.asked) == (fault is None)
    assert "moved" not in repr([(r.question, [v.text for v in r.memory]) for r in reader.asked])


def test_old_views_go_and_live_on_in_the_note():
    def remember(request):
        note = re.findall(r"before: (.*)", request.question.briefing)
        return Reply(" ".join([*note, *(view.text for view in request.memory)]))

    reader = Reader()
    reader.reply = remember
    agent = Scaffolded(reader, VLMOptions(memory="notes", frames=2))
    views = tuple(replace(View.of_text(letter), pinned=False) for letter in "abcde")
    decisions = agent.decide([Request(views[:n], Question("?", briefing="Go.")) for n in (2, 5)])
    assert [decision.reasoning for decision in decisions] == [None, "Note:\na b c d"]
    assert [request.memory for request in reader.asked] == [views[:2], views[3:]]
    assert "a b c d" in reader.asked[1].question.briefing


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from tests.tiny import save

    return agents.load(save(tmp_path_factory.mktemp("models") / "llama", "llama"), dtype="float32")


@pytest.fixture(scope="module")
def request_(model):
    [story] = generated(1)
    return Request(watched(model, "reader", story.views("seen")), story.question("belief"))


def test_the_model_writes_what_transformers_would(model, request_):
    [reply] = model.write([request_], 5)
    inputs = model.adapter.inputs(
        replace(model.prompt(request_), text=request_.question.text, lead="")
    )
    ids = model.model.generate(**inputs, max_new_tokens=5, do_sample=False)
    assert reply == (model.adapter.reply(ids[0, -5:].tolist()), "cut_off")


@pytest.mark.parametrize("when", ["answer", "reasoning", "both"])
def test_edits_apply_where_they_are_told_to(model, request_, when):
    site = "residual.0"
    options = VLMOptions(reasoning="chain", reasoning_tokens=4, restate_chain=True)
    push = 5 * torch.randn(model.sites[site].width, generator=torch.Generator().manual_seed(0))
    edits = (Placed(Shift({site: push.numpy()})),)
    agent = Scaffolded(model, replace(options, steer_during=when))
    plain, steered = agent.decide([request_, replace(request_, edits=edits)])
    assert (steered.reasoning != plain.reasoning) == (when != "answer") == (steered.kl is None)

    thought = steered.reasoning.removeprefix("Reasoning:\n").removesuffix(" [cut off]")
    text = f"You have reasoned: {thought}\n{request_.question.text}"
    told = replace(request_, question=replace(request_.question, text=text))
    unedited, edited = model.decide([told, replace(told, edits=edits)])
    assert steered.margin == (unedited if when == "reasoning" else edited).margin
    assert edited.margin != unedited.margin


@pytest.mark.parametrize("when", ["answer", "reasoning", "both"])
def test_a_chain_is_read_again_only_to_leave_its_edits_out(model, request_, when, monkeypatch):
    width = model.sites["residual.0"].width
    pushes = 5 * np.random.default_rng(0).normal(size=(3, width))
    requests = [replace(request_, edits=(Placed(Shift({"residual.0": p})),)) for p in pushes]
    options = VLMOptions(reasoning="chain", reasoning_tokens=6, steer_during=when)
    asked, decide = [], model.decide
    with model.afresh():
        model.engine.slots, model.engine.prefixes.budget = 2, 0  # several waves, and no other cache
        counts, paid = model.engine.counts, []

        def counted(finals):
            asked.extend(finals)
            before, decisions = counts["tokens"], decide(finals)
            paid.append(counts["tokens"] - before)
            return decisions

        monkeypatch.setattr(model, "decide", counted)
        decisions = Scaffolded(model, options).decide(requests)
    tokens = model.adapter.tokens(model.prompt(asked[0]))
    turn = len(tokens.ids) - len(tokens.first_turn.ids) - 5  # with the chain's last token
    stems = model.spellings(tuple(request_.question.options)).stems
    answer = sum(1 + len(stem) for stem in stems)  # the last token, for each way to begin a reply
    expected = {
        "answer": turn - 1 + (3 + 1) * answer,  # the unedited answer is the yardstick of KL
        "reasoning": 3 * (6 + turn - 1 + answer),
        "both": 3 * 2 * (len(stems) * (turn - 1) + answer),
    }
    assert sum(paid) == expected[when]
    assert all(bool(final.edits) == (when != "reasoning") for final in asked)
    assert all(bool(final.thought.edits) == (when == "both") for final in asked)
    with model.afresh():
        monkeypatch.setattr(model, "engine", None)
        whole = Scaffolded(model, options).decide(requests)
    assert [one.reasoning for one in decisions] == [one.reasoning for one in whole]
    np.testing.assert_allclose([d.margin for d in decisions], [d.margin for d in whole], atol=2e-4)


def test_the_options_sample_a_chain_and_are_part_of_the_identity(model, request_):
    def loaded(**options):
        return agents.load(model.name, reasoning="chain", reasoning_tokens=6, **options)

    first, second = (loaded(reply_temperature=1.0, reply_seed=seed) for seed in (0, 1))
    requests = [request_, replace(request_, seed=1), request_]
    one, other, again = (decision.reasoning for decision in first.decide(requests))
    assert one == again and len({one, other, second.decide([request_])[0].reasoning}) == 3
    assert (first.identity["reply_temperature"], second.identity["reply_seed"]) == (1.0, 1)
    assert first.identity.keys() - loaded(restate_chain=True).identity.keys() == {"second_turn"}


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"reply_temperature": 1.0}, ["--reply-temperature"]),
        ({"reply_seed": 1, "reasoning": "chain"}, ["--reply-seed"]),
        ({"reply_temperature": 1.0, "reply_seed": 1, "readout": "generate"}, []),
        ({"restate_chain": True}, ["--restate-chain"]),
    ],
)
def test_an_option_of_writing_that_changes_nothing_is_named(model, options, unused):
    warnings = unused_by({"role": model}, "it", VLMOptions(**options), VLMOptions())
    assert [text.split()[0] for text in warnings] == unused


def test_a_list_of_facts_that_is_cut_off_leaves_activations_but_no_margin(model, request_):
    agent = Scaffolded(model, VLMOptions(reasoning="perspective", reasoning_tokens=2))
    [decision] = agent.decide([replace(request_, record=("residual.0",))])
    assert (decision.fault, decision.margin) == ("cut_off", None)
    assert list(decision.activations) == ["residual.0"]


def test_steering_the_reasoning_needs_some():
    with pytest.raises(InputError, match="needs --reasoning"):
        VLMOptions(steer_during="both")
