"""One builder for each family. The chat templates lay out a user turn as the published ones do."""

import transformers as tf

from tests.tiny.tokenizer import make_tokenizer

WINDOW = 12  # shorter than any prompt
_CHATML = ("<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n")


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


def _qwen(name, processor_name, vision, text, patch=14, video_processor=None):
    control = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    tokenizer = make_tokenizer([*control, "<|image_pad|>", "<|video_pad|>"], eos="<|endoftext|>")
    processor = getattr(tf, f"{processor_name}Processor")(
        image_processor=tf.Qwen2VLImageProcessor(patch_size=patch),
        video_processor=video_processor or tf.Qwen2VLVideoProcessor(),
        tokenizer=tokenizer,
        chat_template=_template(
            *_CHATML,
            image="<|vision_start|><|image_pad|><|vision_end|>",
            video="<|vision_start|><|video_pad|><|vision_end|>",
        ),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    config = getattr(tf, f"{name}Config")(
        text_config=_text(tokenizer, rope_parameters=rope, **text),
        vision_config={"depth": 2, "num_heads": 2, "patch_size": patch, **vision},
        image_token_id=processor.image_token_id,
        video_token_id=processor.video_token_id,
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
        vision_end_token_id=tokenizer.convert_tokens_to_ids("<|vision_end|>"),
    )
    return getattr(tf, f"{name}ForConditionalGeneration")(config), processor


def qwen2_vl():
    return _qwen("Qwen2VL", "Qwen2VL", {"embed_dim": 16, "hidden_size": 64}, {"hidden_size": 64})


def qwen2_5_vl():
    """Its last two layers slide, which the architecture allows."""
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 64}
    window = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 2}
    return _qwen(
        "Qwen2_5_VL",
        "Qwen2_5_VL",
        {**vision, "fullatt_block_indexes": [1]},
        {"hidden_size": 64, **window},
    )


def qwen3_vl(name="Qwen3VL", **text):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "out_hidden_size": 48,
        "num_position_embeddings": 16,
        "deepstack_visual_indexes": [0, 1],
    }
    return _qwen(name, "Qwen3VL", vision, text, 16, tf.Qwen3VLVideoProcessor())


def qwen3_vl_moe():
    return qwen3_vl("Qwen3VLMoe", num_experts=2, num_experts_per_tok=2, moe_intermediate_size=16)


def qwen3_5():
    """Most of its layers use linear attention."""
    return qwen3_vl("Qwen3_5", linear_num_key_heads=2, linear_num_value_heads=2)


def _llava_parts():
    """The template moves frames before text, and leaves the start token to the tokenizer."""
    tokenizer = make_tokenizer(["<image>", "<video>"], eos="</s>", bos="<s>", adds_bos=True)
    template = (
        "USER: {% for kind in ['image', 'video', 'text'] %}"
        "{% for part in messages[0].content if part.type == kind %}"
        "{{ part.text ~ ' ' if kind == 'text' else '<' ~ kind ~ '>\\n' }}"
        "{% endfor %}{% endfor %}ASSISTANT:"
    )
    options = {
        "tokenizer": tokenizer,
        "chat_template": template,
        "patch_size": 16,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
    }
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    vision = _vision(model_type="clip_vision_model", image_size=32, patch_size=16)
    return tokenizer, options, sizes, {**vision, "num_hidden_layers": 2}


def llava_next_video(**text):
    tokenizer, options, sizes, vision = _llava_parts()
    tilings = [[32, 64], [64, 32], [64, 64]]
    processor = tf.LlavaNextVideoProcessor(
        image_processor=tf.LlavaNextImageProcessor(image_grid_pinpoints=tilings, **sizes),
        video_processor=tf.LlavaNextVideoVideoProcessor(**sizes),
        **options,
    )
    config = tf.LlavaNextVideoConfig(
        text_config=_text(tokenizer, **{"model_type": "llama", **text}),
        vision_config=vision,
        image_grid_pinpoints=tilings,
        image_token_index=processor.image_token_id,
        video_token_index=processor.video_token_id,
    )
    return tf.LlavaNextVideoForConditionalGeneration(config), processor


def llava_next_video_mistral():
    """Every layer slides, and the config has no layer types."""
    return llava_next_video(model_type="mistral", sliding_window=2 * WINDOW)


def llava():
    """A family with no adapter."""
    tokenizer, options, sizes, vision = _llava_parts()
    processor = tf.LlavaProcessor(image_processor=tf.CLIPImageProcessor(**sizes), **options)
    config = tf.LlavaConfig(
        text_config=_text(tokenizer, model_type="llama"),
        vision_config=vision,
        image_token_index=processor.image_token_id,
    )
    return tf.LlavaForConditionalGeneration(config), processor


def internvl():
    tokenizer = make_tokenizer(
        ["<|im_start|>", "<|im_end|>"],
        eos="</s>",
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    processor = tf.InternVLProcessor(
        image_processor=tf.GotOcr2ImageProcessor(size={"height": 32, "width": 32}),
        video_processor=tf.InternVLVideoProcessor(),
        tokenizer=tokenizer,
        image_seq_length=4,
        chat_template=_template(*_CHATML, image="<IMG_CONTEXT>\n", video="<video>\n"),
    )
    config = tf.InternVLConfig(
        text_config=_text(tokenizer, model_type="qwen2"),
        vision_config=_vision(image_size=32, patch_size=8),
        image_token_id=processor.image_token_id,
        image_seq_length=4,
        tie_word_embeddings=False,
    )
    return tf.InternVLForConditionalGeneration(config), processor


def _gemma_text(tokenizer, **changes):
    layer_types = ["sliding_attention", "full_attention"] * 2
    return _text(tokenizer, sliding_window=WINDOW, layer_types=layer_types, **changes)


def gemma3():
    """The template and the tokenizer both offer a start token. An image outruns the window."""
    tokenizer = make_tokenizer(
        ["<start_of_turn>", "<end_of_turn>"],
        eos="<eos>",
        bos="<bos>",
        adds_bos=True,
        boi_token="<start_of_image>",
        eoi_token="<end_of_image>",
        image_token="<image_soft_token>",
    )
    processor = tf.Gemma3Processor(
        image_processor=tf.Gemma3ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer=tokenizer,
        image_seq_length=16,
        chat_template=_template(
            "<bos><start_of_turn>user\n",
            "<end_of_turn>\n<start_of_turn>model\n",
            image="<start_of_image>",
            text="{{ part.text | trim }}",
        ),
    )
    config = tf.Gemma3Config(
        text_config=_gemma_text(tokenizer, query_pre_attn_scalar=16),
        vision_config=_vision(image_size=32, patch_size=8),
        mm_tokens_per_image=16,
        image_token_index=tokenizer.image_token_id,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        tie_word_embeddings=False,
    )
    return tf.Gemma3ForConditionalGeneration(config), processor


def _gemma4(opening, name="Gemma4", vision=None, **text):
    tokenizer = make_tokenizer(
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|video|>"],
        eos="<eos>",
        bos="<bos>",
        adds_bos=True,
        boi_token="<|image>",
        eoi_token="<image|>",
        image_token="<|image|>",
        boa_token="<|audio>",
        eoa_token="<audio|>",
        audio_token="<|audio|>",
    )
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    processor = getattr(tf, f"{name}Processor")(
        feature_extractor=getattr(tf, f"{name}AudioFeatureExtractor")(),
        image_processor=getattr(tf, f"{name}ImageProcessor")(**patches),
        video_processor=getattr(tf, f"{name}VideoProcessor")(**patches),
        tokenizer=tokenizer,
        chat_template=_template(
            "<bos><|turn>user\n",
            f"<turn|>\n<|turn>model\n{opening}",
            image="\n\n<|image|>\n\n",
            video="\n\n<|video|>\n\n",
            text="{{ part.text | trim }}",
        ),
    )
    tower = _vision(num_key_value_heads=2, head_dim=8, position_embedding_size=64)
    config = getattr(tf, f"{name}Config")(
        text_config=_gemma_text(
            tokenizer,
            global_head_dim=32,
            final_logit_softcapping=30.0,
            vocab_size_per_layer_input=len(tokenizer),
            **text,
        ),
        vision_config={**(vision or tower), **patches},
        image_token_id=tokenizer.image_token_id,
        video_token_id=processor.video_token_id,
        audio_token_id=tokenizer.audio_token_id,
        tie_word_embeddings=False,
    )
    return getattr(tf, f"{name}ForConditionalGeneration")(config), processor


def gemma4():
    """Like E2B and E4B: causal throughout, with per-layer inputs and layers that share keys."""
    return _gemma4("", num_kv_shared_layers=2, hidden_size_per_layer_input=8)


def gemma4_large():
    """Like 31B: images see ahead, keys serve as values, and the template closes a thought."""
    return _gemma4(
        "<|channel>thought\n<channel|>",
        use_bidirectional_attention="vision",
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        hidden_size_per_layer_input=0,
    )


def gemma4_unified():
    """Like 12B: patches go straight to the decoder, with no tower."""
    vision = {"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 64}
    return _gemma4("<|channel>thought\n<channel|>", "Gemma4Unified", vision)


_FAST = (
    smolvlm,
    smolvlm2,
    qwen2_vl,
    qwen2_5_vl,
    qwen3_vl,
    qwen3_vl_moe,
    llava_next_video,
    llava_next_video_mistral,
    internvl,
    gemma3,
    gemma4,
    gemma4_large,
    gemma4_unified,
)
FAST = [builder.__name__ for builder in _FAST]
BUILDERS = {builder.__name__: builder for builder in (*_FAST, llava, qwen3_5)}
