"""The adapters under published chat templates, which are not ours to commit.

Set CHAT_TEMPLATES to a folder of them, such as trl/chat_templates in huggingface/trl.
"""

import os
from pathlib import Path

import pytest

import relay_env
from agents.protocol import Request, watched
from eval.studies.check import verify
from relay_env.pairs import to_decision
from tests.agents.vlm.kit import make_agent
from tests.tiny import build

FOLDER = os.environ.get("CHAT_TEMPLATES")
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
]


@pytest.mark.parametrize(("family", "name", "ending"), TEMPLATES)
def test_a_prompt_ends_where_the_reply_begins_and_both_paths_agree(family, name, ending):
    if not (FOLDER and (file := Path(FOLDER, f"{name}.jinja")).exists()):
        pytest.skip(f"CHAT_TEMPLATES names no folder with {name}.jinja")
    model, processor = build(family)
    processor.chat_template = file.read_text("utf-8")
    agent = make_agent(parts=(model, processor), frames=2)
    clip, world = to_decision(relay_env.episodes(1)[0], "holder_0")
    question = world.turn("holder_0", "decision").question
    prompt = agent.prompt(Request(watched(agent, "holder_0", clip), question))
    ids, tokenizer = agent.adapter.inputs(prompt)["input_ids"][0].tolist(), agent.adapter.tokenizer
    text = tokenizer.decode(ids)
    assert text.endswith(ending) and text.count(question.text) == 1
    assert ids[:2] != [tokenizer.bos_token_id] * 2
    assert [finding.claim for finding in verify(agent) if not finding.passed] == []
