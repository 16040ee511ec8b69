"""One builder for each family. The chat templates lay out a user turn as the published ones do."""

import transformers as tf

from tests.tiny.tokenizer import make_tokenizer


def _template(opening, closing, image, video="", text="{{ part.text }}"):
    parts = (
        "{% for part in messages[0].content %}"
        f"{{% if part.type == 'image' %}}{{{{ {image!r} }}}}"
        f"{{% elif part.type == 'video' %}}{{{{ {video!r} }}}}"
        f"{{% else %}}{text}{{% endif %}}"
        "{% endfor %}"
    )
    return f"{{{{ {opening!r} }}}}{parts}{{{{ {closing!r} }}}}"


def _text(tokenizer, **changes):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 48,
        "intermediate_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 8192,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        **changes,
    }


def _vision(**changes):
    return {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        **changes,
    }


def _smol(config_class, model_class, processor_class, **parts):
    control = ["<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>"]
    tokenizer = make_tokenizer(control, eos="<|im_end|>", bos="<|im_start|>")
    template = _template("<|im_start|>User: ", "<end_of_utterance>\nAssistant:", "<image>")
    processor = processor_class(
        tokenizer=tokenizer, image_seq_len=64, chat_template=template, **parts
    )
    config = config_class(
        text_config=_text(tokenizer, model_type="llama"),
        vision_config=_vision(image_size=512, patch_size=16),
        scale_factor=4,
        image_token_id=processor.image_token_id,
    )
    return model_class(config), processor


def smolvlm():
    """SmolVLM's checkpoints have the model type idefics3."""
    return _smol(
        tf.Idefics3Config,
        tf.Idefics3ForConditionalGeneration,
        tf.Idefics3Processor,
        image_processor=tf.Idefics3ImageProcessor(),
    )


def smolvlm2():
    return _smol(
        tf.SmolVLMConfig,
        tf.SmolVLMForConditionalGeneration,
        tf.SmolVLMProcessor,
        image_processor=tf.SmolVLMImageProcessor(),
        video_processor=tf.SmolVLMVideoProcessor(),
    )


BUILDERS = {builder.__name__: builder for builder in (smolvlm, smolvlm2)}
