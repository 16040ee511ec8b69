"""LLaVA-NeXT-Video.

Its images keep their tiles, because the model itself derives the tiling from its config. Its
chat template moves all frames before all text, so the briefing follows them.
"""

from agents.lm.adapter import Adapter


class LlavaNextVideo(Adapter):
    model_types = ("llava_next_video",)
    packs = True
    takes_video = True
    end_of_turn = ("<|im_end|>",)  # the 34B model's; the others end with the tokenizer's own
