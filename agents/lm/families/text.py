"""The families of text models that the fast path serves."""

from agents.lm.adapter import Adapter


class Decoder(Adapter):
    """Causal attention in every layer, some with a sliding window. The defaults serve them all."""

    model_types = (
        "llama",
        "qwen2",
        "qwen3",
        "gemma",
        "gemma2",
        "gemma3_text",
        "mistral",
        "olmo2",
        "gpt_neox",
        "gpt2",
    )
    packs = True
    end_of_turn = ("<|im_end|>", "<end_of_turn>", "<|eot_id|>")
