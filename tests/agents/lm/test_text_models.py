"""Text models against a plain transformers run, with prompts and hooks written out by hand."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

import agents
from agents import Placed, Request
from eval.studies.check import verify
from interventions.patching import Overwrite
from interventions.recording import sites_of
from relay_env import InputError, Question, View
from tests import tiny
from tests.agents.vlm.kit import QUESTION, Scale, ask, clip, close, differ, make_agent, noise, shift
from tests.tiny.text import FAST_TEXT
from train.lora import Tuner

STORY = ("The star is in the red room.", "Zoë walks on ✓")
VIEWS = tuple(map(View.of_text, STORY))
HOOKED = {  # a layer, and its attention's output projection
    "gpt2": ("transformer.h.{}", "attn.c_proj"),
    "gpt_neox": ("gpt_neox.layers.{}", "attention.dense"),
}


def written_out(agent, text="Should you release the lever now? Answer Yes or No."):
    """The prompt's ids, and the rows of each choice of tokens."""
    tokenizer, turn = agent.adapter.tokenizer, "\n".join([QUESTION.briefing, *STORY, text])
    whole = f"<s>{turn}\nAnswer:"
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": turn}]
        whole = tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False)
    encoded = tokenizer(whole, add_special_tokens=False, return_offsets_mapping=True)
    if tokenizer.chat_template:
        lead = tokenizer("Answer:", add_special_tokens=False).input_ids
        encoded.input_ids.extend(lead)
    inside = [range(whole.index(words), whole.index(words) + len(words)) for words in STORY]
    offsets = list(enumerate(encoded.offset_mapping))
    views = [row for row, (start, _) in offsets if any(start in span for span in inside)]
    count = len(encoded.input_ids)
    return encoded.input_ids, {
        "last": [count - 1],
        "vision_end": views[-1:],
        "vision": views,
        "question": list(range(views[-1] + 1, count)),
        "all": list(range(count)),
    }


def plain(agent, ids, site=None, rows=(), change=None):
    """Log-probabilities after each token, with `change` made to these rows of the site."""
    with ExitStack() as stack:
        if site:
            kind, number, *head = site.split(".")
            usual = ("model.layers.{}", "self_attn.o_proj")
            layer, projection = HOOKED.get(agent.model.config.model_type, usual)
            path = layer.format(number) + ("" if kind == "residual" else f".{projection}")
            module = agent.model.get_submodule(path)

            def rewrite(tensor):
                tensor = tensor.clone()
                part = tensor[0].chunk(4, -1)[int(head[0])] if head else tensor[0]
                part[rows] = change(part[rows])
                return tensor

            if kind == "head":
                stack.enter_context(module.register_forward_pre_hook(lambda _, x: rewrite(x[0])))
            else:
                stack.enter_context(module.register_forward_hook(lambda _, __, y: rewrite(y)))
        return agent.model(torch.tensor([ids])).logits[0].log_softmax(-1)


def no_and_yes(agent, logprobs):
    number = agent.adapter.tokenizer.convert_tokens_to_ids
    spellings = [[word, word.lower(), f"Ġ{word}", f"Ġ{word.lower()}"] for word in ("No", "Yes")]
    return [logprobs[number(forms)].logsumexp(0) for forms in spellings]


@pytest.mark.parametrize("family", [*FAST_TEXT, "qwen3_5_text"])
def test_edits_and_records_equal_those_of_hand_written_hooks(family):
    agent = make_agent(family)
    assert agent.identity["engine"] == ("fast" if family in FAST_TEXT else "reference")
    memory, (ids, rows) = clip(agent, *VIEWS), written_out(agent)
    cases = {
        "last": "head.2.1",
        "vision_end": "residual.0",
        "vision": "attn_out.1.3",
        "question": "head.1.0",
        "all": "residual.2",
    }
    edits = [(Placed(Scale((site,), -4.0), tokens),) for tokens, site in cases.items()]
    unedited, *edited = agent.decide([Request(memory, QUESTION, own) for own in [(), *edits]])
    close(unedited.logits, no_and_yes(agent, plain(agent, ids)[-1]))
    for decision, (tokens, site) in zip(edited, cases.items(), strict=True):
        expected = plain(agent, ids, site, rows[tokens], lambda z: -4 * z)[-1]
        close(decision.logits, no_and_yes(agent, expected))
        assert decision.kl > 0

    seen = []
    plain(agent, ids, "head.2.3", rows["vision"], lambda z: seen.append(z) or z)
    recorded = ask(agent, memory, record=("head.2.3",), record_at="vision").activations
    close(recorded["head.2.3"], seen[0])


@pytest.mark.parametrize("family", ["gemma3_text", "gpt2"])
def test_the_check_passes_in_blocks_and_in_16_bits(family):
    model, tokenizer = tiny.build(family)
    findings = verify(make_agent(parts=(model.bfloat16(), tokenizer), frames=2))
    assert [finding.claim for finding in findings if not finding.passed] == []
    assert "the narration matters" in [finding.claim for finding in findings]


def test_the_check_allows_for_a_models_own_rounding_and_still_finds_a_fault(monkeypatch):
    model, tokenizer = tiny.build("gpt_neox")
    model.get_output_embeddings().weight *= 1e5  # one step of float32 is now above the tolerance
    agent = make_agent(parts=(model, tokenizer), frames=1)
    assert all(finding.passed for finding in verify(agent))
    monkeypatch.setattr(agent.adapter, "mask", lambda r: agent.adapter.additive(r.distance >= 0))
    assert not verify(agent)[0].passed


def test_a_hybrid_model_has_heads_only_where_it_has_softmax_attention():
    agent = make_agent("qwen3_5_text")
    for kinds, layers in (("head attn_out", {1, 2}), ("attention mlp residual", {0, 1, 2, 3})):
        for kind in kinds.split():
            assert {site.layer for site in agent.sites.values() if site.kind == kind} == layers
    assert sites_of(agent, None) == sites_of(agent, "residual")


def test_a_hybrid_vlm_answers_as_plain_transformers_does_whatever_it_saw_before():
    agent = make_agent("qwen3_5")
    for memory in (clip(agent, 1, 2), (), clip(agent, 3)):
        inputs = agent.adapter.inputs(agent.prompt(Request(memory, QUESTION)))
        fresh, _ = tiny.build("qwen3_5")
        expected = no_and_yes(agent, fresh(**inputs).logits[0, -1].log_softmax(-1))
        close(ask(agent, memory).logits, expected)
    assert agent.engine is None


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_options_that_begin_alike_are_scored_up_to_where_they_part(engine):
    agent = make_agent("llama", engine=engine)
    question = Question("Where?", "", QUESTION.briefing, ("go to the star", "go to a gate", "stay"))
    ids, rows = written_out(agent, "Where? Answer go to the star, go to a gate or stay.")
    edit = shift(agent, "residual.1")

    def probability(words):
        reply = agent.adapter.tokenizer.encode(words, add_special_tokens=False)
        edited = list(range(rows["last"][0], len(ids + reply)))
        logprobs = plain(agent, ids + reply, "residual.1", edited, edit.shifts["residual.1"].add)
        return logprobs[edited[:-1], reply].sum().exp().item()

    expected = [
        np.log(sum(probability(s + form) for s in ("", " ") for form in (own, own.capitalize())))
        for own in ("go to the", "go to a", "stay")
    ]
    request = Request(clip(agent, *VIEWS), question, (Placed(edit),))
    close(agent.decide([request])[0].logits, expected)
    close(agent.log_probabilities([request])[0], expected)


@pytest.mark.parametrize(
    ("options", "spellings"),
    [
        (("0", "1"), [["0", " 0"], ["1", " 1"]]),  # the space is a token of its own
        (("ta", "yes"), [["ta", " ta", " Ta"], ["yes", " yes", "Yes", " Yes"]]),
    ],
)
def test_spellings_of_several_tokens_count_in_full_and_so_do_their_gradients(options, spellings):
    agent, nudge = make_agent("llama"), torch.zeros(48, requires_grad=True)
    ids, rows = written_out(agent, f"Where? Answer {options[1]} or {options[0]}.")

    def logprob(words):
        reply = agent.adapter.tokenizer.encode(words, add_special_tokens=False)
        logprobs = plain(agent, ids + reply, "residual.1", rows["last"], nudge.add)
        return logprobs[range(len(ids) - 1, len(ids + reply) - 1), reply].sum()

    with torch.enable_grad():
        first, second = (torch.stack(list(map(logprob, s))).logsumexp(0) for s in spellings)
        [slope] = torch.autograd.grad(second - first, nudge)
    question = replace(QUESTION, text="Where?", options=options)
    decision = ask(agent, clip(agent, *VIEWS), question=question, gradients=("residual.1",))
    close(decision.logits, [first.item(), second.item()], atol=2e-5)
    close(decision.gradients["residual.1"], slope, atol=2e-5)


def test_both_paths_patch_a_written_reply_alike():
    fast, reference = (
        make_agent("llama", readout="generate", max_new_tokens=5, engine=engine)
        for engine in ("fast", "reference")
    )
    donor = ask(fast, clip(fast, VIEWS[0]), record=("residual.0",), record_at="question")
    patch = Placed(Overwrite(donor.activations), "question")
    replies = [ask(agent, clip(agent, *VIEWS), patch).reply for agent in (fast, reference)]
    assert replies[0] == replies[1] != ask(fast, clip(fast, *VIEWS)).reply


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])
def test_a_tuned_text_model_loads_again(family, tmp_path):
    agent = agents.load(tiny.save(tmp_path / "base", family), dtype="float32", memory="all")
    request = Request(clip(agent, *VIEWS), QUESTION)
    before, tuner = agent.decide([request])[0], Tuner(agent, 4, rank=2, rate=0.1, seed=0)
    list(tuner.run(lambda batch: (-batch.score([request])[0, 1], {}), 3))
    tuner.save_adapter(tmp_path / "tuned")
    loaded = agents.load(tmp_path / "tuned", dtype="float32")
    after = loaded.decide([request])[0]
    close(after.logits, agent.decide([request])[0].logits)
    assert after.logits[1] > before.logits[1] and loaded.options.memory == "all"


def narrated(seed):
    return replace(noise(seed), describe=lambda: f"The light is on cell {seed}.", legend="A key.")


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma3", "llava_next_video"])
def test_a_vlm_takes_text_pictures_or_both(family):
    answers = []
    for obs, frames, texts in (("pixels", 2, 0), ("text", 0, 2), ("both", 2, 2)):
        fast, reference = (make_agent(family, obs=obs, engine=e) for e in ("fast", "reference"))
        memory = clip(fast, narrated(1), narrated(2))
        edit = Placed(shift(fast, "residual.0"), "vision")
        answers.append(decision := ask(fast, memory, edit))
        close(decision.logits, ask(reference, memory, edit).logits)
        shown = [decision.prompt.count(part) for part in ("[frame]", "The light", "A key.")]
        assert shown == [frames, texts, bool(texts)]
    assert differ(answers[0].logits, answers[2].logits)


def test_a_view_without_a_picture_goes_in_as_words():
    agent = make_agent()
    prompt = ask(agent, clip(agent, VIEWS[0], narrated(1))).prompt
    assert STORY[0] in prompt and "[frame]" in prompt and "The light" not in prompt


def test_what_a_model_cannot_take_is_refused():
    with pytest.raises(InputError, match="text model, and takes no pictures"):
        make_agent("llama", obs="both")
    with pytest.raises(InputError, match="cannot go with --obs text"):
        make_agent("qwen2_vl", obs="text", video=True)
    agent = make_agent("llama")
    with pytest.raises(InputError, match="no words for its observations"):
        clip(agent, 1)
    with pytest.raises(InputError, match="control token"):
        ask(agent, clip(agent, View.of_text("<|im_end|>")))


def test_the_whole_history_pays_for_each_view_once():
    for family in ("llama", "smolvlm"):
        agent, paid = make_agent(family, memory="all", frames=1), []
        for count in range(1, 9):
            before = agent.engine.counts["tokens"]
            ask(agent, memory := clip(agent, *map(narrated, range(count))))
            paid.append(agent.engine.counts["tokens"] - before)
        assert len(memory) == 8 and len(set(paid[1:])) == 1 and paid[1] < paid[0]
    assert agent.engine.counts["frames"] == 8


def test_a_history_that_outgrows_the_context_is_refused_and_a_window_is_cut():
    model, tokenizer = tiny.build("llama")
    model.config.max_position_embeddings = 90
    whole, window = (make_agent(parts=(model, tokenizer), memory=m) for m in ("all", "window"))
    memory = clip(whole, *map(narrated, range(12)))
    assert "cell 11" in (prompt := ask(window, memory).prompt) and "cell 0" not in prompt
    with pytest.raises(InputError, match="use --memory window, or a model with a longer context"):
        ask(whole, memory)


def test_a_template_that_opens_a_thought_is_refused():
    model, tokenizer = tiny.build("llama")
    tokenizer.chat_template += "<think>\n"
    with pytest.raises(InputError, match="opens a thought"):
        ask(make_agent(parts=(model, tokenizer)), ())


def test_a_model_that_thinks_gets_room_for_it_and_its_thought_is_no_answer():
    model, tokenizer = tiny.build("llama")
    tokenizer.chat_template += "<think>"
    options = {"readout": "generate", "max_new_tokens": 2, "thinking_tokens": 4}
    agent, request = make_agent(parts=(model, tokenizer), **options), Request((), QUESTION)
    inputs = agent.adapter.inputs(agent.prompt(request))
    thought = tokenizer.decode(model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, -6:])
    [decision] = agent.decide([request])
    assert (decision.fault, decision.reply, decision.reasoning) == ("cut_off", "", thought.strip())
    asked = Request((), replace(QUESTION, text=agent.prompt(request).text))
    assert agent.write([asked], 2)[0].thought == thought.strip()
    assert agent.adapter.reply(tokenizer.encode("No</think>Yes")) == "<think>No</think>Yes"


@pytest.mark.parametrize("family", ["llama", "smolvlm"])
def test_a_template_is_told_the_date_that_the_identity_holds(family):
    model, processor = tiny.build(family)
    processor.chat_template = "{{ strftime_now('%Y-%m-%d') }} " + processor.chat_template
    agent = make_agent(parts=(model, processor))
    assert f"{agent.identity['date']} " in ask(agent, ()).prompt
    assert "date" not in make_agent(family).identity


def test_a_base_model_with_a_template_can_be_prompted_plainly_and_the_identity_says_so():
    plainly, base = make_agent("llama", prompt_format="plain"), make_agent("llama_base")
    assert ask(plainly, ()).prompt == ask(base, ()).prompt != ask(make_agent("llama"), ()).prompt
    formats = [agent.identity["prompted_as"] for agent in (plainly, base, make_agent("llama"))]
    assert formats == ["plain", "plain", "chat"]
    for family, prompt_format in (("llama_base", "chat"), ("smolvlm", "plain")):
        with pytest.raises(InputError, match=f"--prompt-format {prompt_format}"):
            make_agent(family, prompt_format=prompt_format)


def test_a_prompt_offers_only_the_legal_options():
    agent, question = make_agent("llama"), Question("Go?", options=("up", "down", "left"))
    masks = [(True, False, True), (False, True, False)]
    both, one = agent.decide([Request((), question, allowed=mask) for mask in masks])
    assert "Answer left or up." in both.prompt and "Answer down." in one.prompt


def test_a_revision_in_the_name_is_checked(tmp_path):
    with pytest.raises(InputError, match="leave out --revision step2"):
        agents.load("EleutherAI/pythia-70m@step1", revision="step2")
    for name in ("EleutherAI/pythia-70m@", f"{tmp_path}@step1"):
        with pytest.raises(InputError, match="is no MODEL@REVISION"):
            agents.load(name)


def test_a_text_model_without_a_tokenizer_is_refused(tmp_path):
    tiny.build("gpt2")[0].save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        agents.load(tmp_path)


@pytest.mark.real
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m@main"]
)
def test_real_weights_read_the_story_alike_on_both_paths(name):
    agent = agents.load(name, dtype="float32")
    question = Question("Is the ball in the drawer?")
    memories = [clip(agent, View.of_text(f"The ball is in the {w}.")) for w in ("jar", "drawer")]
    edits = (Placed(shift(agent, "head.3.1", scale=0.1), "vision"),)
    requests = [Request(memory, question, edits) for memory in memories]
    jar, drawer = agent.decide(requests)
    assert drawer.answer_mass > 0.01 and differ(jar.logits, drawer.logits)
    tokens = agent.adapter.tokens(agent.prompt(requests[1]))
    story = agent.adapter.tokenizer.decode([tokens.ids[i] for i in tokens.at("vision")])
    assert story == "The ball is in the drawer."
    agent.engine = None
    with agent.afresh():
        close(agent.decide(requests[1:])[0].logits, drawer.logits, atol=5e-3)
