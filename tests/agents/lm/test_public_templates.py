"""The adapters under published chat templates, read from the copies that trl installs."""

from importlib.metadata import distribution

import pytest

import relay_env
from agents.lm.chat_template import ChatTemplate
from agents.protocol import Request, watched
from eval.studies.check import verify
from relay_env.pairs import to_decision
from tests.agents.vlm.kit import make_agent
from tests.tiny import build
from tests.tiny.tokenizer import make_tokenizer

CHATML, GEMMA = "<|im_start|>assistant\n", "<start_of_turn>model\n"
NO_THOUGHT = f"{CHATML}<think>\n\n</think>\n\n"
TEMPLATES = [
    ("smolvlm", "idefics3", "Assistant:"),
    ("qwen2_5_vl", "qwen2_5_vl", CHATML),
    ("qwen3_vl", "qwen3_vl", CHATML),
    ("qwen3_5", "qwen3_5_think", NO_THOUGHT),
    ("gemma3", "gemma3", GEMMA),
    ("gemma4", "gemma4", "<|turn>model\n"),
    ("llama", "llama3_2", "assistant<|end_header_id|>\n\nAnswer:"),
    ("qwen2", "qwen2_5", f"{CHATML}Answer:"),
    ("qwen3", "qwen3", f"{NO_THOUGHT}Answer:"),
    ("gemma", "gemma", f"{GEMMA}Answer:"),
    ("gemma3_text", "gemma3", f"{GEMMA}Answer:"),
    ("llama", "gptoss", "<|start|>assistant<|channel|>final<|message|>Answer:"),
]


def published(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize(("family", "name", "ending"), TEMPLATES)
def test_a_prompt_ends_where_the_reply_begins_and_both_paths_agree(family, name, ending):
    model, processor = build(family)
    processor.chat_template = published(name)
    agent = make_agent(parts=(model, processor), frames=2)
    clip, world = to_decision(relay_env.episodes(1)[0], "holder_0")
    question = world.turn("holder_0", "decision").question
    prompt = agent.prompt(Request(watched(agent, "holder_0", clip), question))
    ids, tokenizer = agent.adapter.inputs(prompt)["input_ids"][0].tolist(), agent.adapter.tokenizer
    text = tokenizer.decode(ids)
    assert text.endswith(ending) and text.count(question.text) == 1
    assert ids[:2] != [tokenizer.bos_token_id] * 2
    assert [finding.claim for finding in verify(agent) if not finding.passed] == []


@pytest.mark.parametrize(
    ("name", "opens_thought", "header", "dated"),
    [
        ("gptoss", False, "<|channel|>final<|message|>", True),
        ("muse_glimmer", False, " to=user<|message|>", True),
        ("inkling", False, "<|content_text|>", False),
        ("llama3_2", False, "", True),
        ("qwen3_instruct_2507_v2", False, "", False),
        ("gemma4_v6", False, "", False),
        ("mistral", False, "", False),
        ("qwen3_thinking_2507", True, "", False),
        ("deepseek_r1_distill", True, "", False),
        ("glm5_3", True, "", False),
        ("olmo3_think", True, "", False),
    ],
)
def test_what_a_template_does_is_found_by_rendering_it(name, opens_thought, header, dated):
    tokenizer = make_tokenizer([], eos="</s>", bos="<s>")
    tokenizer.chat_template = published(name)
    template = ChatTemplate(tokenizer)
    assert (template.opens_thought, template.answer_header) == (opens_thought, header)
    assert ("date" in template.identity) == dated
