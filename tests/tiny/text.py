"""One builder for each family of text models. Those that are base models have no chat template."""

from functools import partial

import transformers as tf

from tests.tiny.families import WINDOW, _text
from tests.tiny.tokenizer import make_tokenizer

_CHATML = (
    "<|im_start|>system\nYou are a model.<|im_end|>\n<|im_start|>user\n"
    "{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
)
_THINKING = (
    _CHATML
    + "<think>{% if enable_thinking is defined and not enable_thinking %}</think>{% endif %}"
)
_GEMMA = (
    "<s><start_of_turn>user\n{{ messages[0].content | trim }}<end_of_turn>\n<start_of_turn>model\n"
)
_MISTRAL = "<s>[INST] {{ messages[0].content }}[/INST]"
_CONTROL = ["<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>", "[INST]", "[/INST]"]


def _model(name, template=None, without=(), **changes):
    tokenizer = make_tokenizer(_CONTROL, eos="</s>", bos="<s>", adds_bos=True)
    tokenizer.chat_template = template
    settings = {key: v for key, v in _text(tokenizer, **changes).items() if key not in without}
    config = tf.AutoConfig.for_model(name, **settings)
    return tf.AutoModelForCausalLM.from_config(config), tokenizer


_EVEN_HEADS = ("head_dim", "num_key_value_heads")
_ALTERNATING = {
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
_FAST = {
    "llama": partial(_model, "llama", _CHATML),
    "llama_base": partial(_model, "llama"),
    "qwen2": partial(_model, "qwen2", _CHATML),
    "qwen3": partial(_model, "qwen3", _THINKING),
    "gemma": partial(_model, "gemma", _GEMMA),
    "gemma2": partial(_model, "gemma2", _GEMMA, **_ALTERNATING),
    "gemma3_text": partial(_model, "gemma3_text", _GEMMA, **_ALTERNATING),
    "mistral": partial(_model, "mistral", _MISTRAL, sliding_window=WINDOW),
    "olmo2": partial(_model, "olmo2"),
    "gpt_neox": partial(_model, "gpt_neox", without=_EVEN_HEADS),
    "gpt2": partial(_model, "gpt2", without=_EVEN_HEADS),
}
FAST_TEXT = list(_FAST)
TEXT_BUILDERS = {
    **_FAST,
    "qwen3_5_text": partial(
        _model,
        "qwen3_5_text",
        _THINKING,
        layer_types=["linear_attention", "full_attention", "full_attention", "linear_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    ),
}
