"""What differs between model families. The defaults suit a plain decoder with causal attention."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

from agents import thoughts
from agents.lm.chat_template import ChatTemplate
from agents.lm.context import Picture, parts_of
from agents.lm.decoder_parts import decoder_layers, head_count
from agents.lm.devices import upload
from agents.lm.option_scoring import Spellings
from agents.lm.precision import full_products
from agents.lm.prompts import Prompt, Tokens
from agents.lm.view_tokens import passages_in
from relay_env import InputError
from relay_env.world import Frame

Features = tuple[Tensor, ...]
"""All that the decoder needs of one frame. The first tensor is (tokens, hidden size)."""

_ANSWER = "Answer:"
_PROCESSED_AT_ONCE = 8  # frames; more would need fresh pages for each of the processor's arrays
_PER_TOKEN = {"attention_mask": 1, "token_type_ids": 0, "mm_token_type_ids": 0}


@dataclass(frozen=True)
class Reach:
    """How the tokens of a packed pass stand to each other; each tensor is (..., queries, keys).

    `causal`: the key is the query, or comes before it in the query's own sequence. `distance`:
    how far before. `same_image`: both lie in one image of that sequence.
    """

    causal: Tensor
    distance: Tensor
    same_image: Tensor


class Adapter:
    """Serves any family on the reference path. A subclass with `packs` opens the fast path.

    `end_of_turn` names tokens that end a reply, in case the checkpoint does not list them.
    docs/models.md says which methods to override, and when.

    Args:
        model: The transformers model.
        processor: Its processor, or a text model's tokenizer.
        frame_size: The side of a frame in pixels.
        video: Pass a prompt's frames as one video. The family must have `takes_video`.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    packs: ClassVar[bool] = False
    takes_video: ClassVar[bool] = False
    end_of_turn: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Any, processor: Any, frame_size: int, video: bool = False) -> None:
        self.model = model
        self.processor = processor
        self.sees = hasattr(processor, "tokenizer")
        self.tokenizer = processor.tokenizer if self.sees else processor
        self.template = ChatTemplate(processor)
        self.frame_size = frame_size
        self.video = video
        self.text_config = model.config.get_text_config()
        self._tokens: LRUCache[Hashable, Tokens] = LRUCache(4096)
        if video and not self.takes_video:
            raise InputError(f"video input is not offered for {model.config.model_type} models")

    # What a family may override.

    def processor_options(self) -> dict[str, Any]:
        """Arguments for the processor that make a frame one image, with no tiles."""
        return {}

    def video_options(self) -> dict[str, Any]:
        """Arguments for the processor when the frames are one video."""
        return self.processor_options()

    def video_frames(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """The frames of the video that shows `frames`."""
        return frames

    def positions(self, inputs: Mapping[str, Any]) -> Tensor:
        """Position ids for a whole prompt, (1, tokens) or (axes, 1, tokens)."""
        return torch.arange(inputs["input_ids"].shape[1])[None]

    def split(self, output: Any) -> list[Features]:
        """The output of `get_image_features`, frame by frame."""
        return [(frame,) for frame in output.pooler_output]

    def join(self, frames: Sequence[Features]) -> Any:
        """The inverse of `split`."""
        pooled: Any = [frame[0] for frame in frames]
        return BaseModelOutputWithPooling(pooler_output=pooled)

    def mask(self, reach: Reach) -> Any:
        """The `attention_mask` of a packed pass."""
        return self.masks(reach, full=reach.causal, sliding=reach.causal)

    def reply(self, written: Sequence[int]) -> str:
        """The text of the tokens that the model wrote. A thought stands first, between marks."""
        opened = thoughts.OPEN if self.template.opens_thought else ""
        if not thoughts.has_marks(marked := opened + self.tokenizer.decode(written)):
            return str(self.tokenizer.decode(written, skip_special_tokens=True))
        text = thoughts.joined(*thoughts.split(marked))
        for token in set(self.control_tokens) - {thoughts.OPEN, thoughts.CLOSE}:
            text = text.replace(token, "")
        return text

    # What all families share.

    def masks(self, reach: Reach, full: Tensor, sliding: Tensor) -> Any:
        """What the decoder takes, given what each type of layer allows apart from its window."""
        config = self.text_config
        # A checkpoint may carry a window that its architecture does not have, and so ignores.
        window = config.sliding_window if hasattr(type(config), "sliding_window") else None
        layer_types = getattr(config, "layer_types", None)
        if window is None or (layer_types and "sliding_attention" not in layer_types):
            return self.additive(full)
        near = self.additive(sliding & (reach.distance < window))
        if not layer_types:
            return near
        return {"full_attention": self.additive(full), "sliding_attention": near}

    def additive(self, allowed: Tensor) -> Tensor:
        """A float mask. Eager attention would silently misread a boolean one."""
        dtype = self.model.dtype
        mask = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
        return mask.masked_fill_(~allowed, torch.finfo(dtype).min).view(-1, 1, *allowed.shape[-2:])

    @property
    def context(self) -> int:
        """How many tokens a prompt and its reply may have.

        Dynamic scaling is not counted: it would let the longest prompt of a pass change the rest.
        """
        stated = self.text_config.max_position_embeddings
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        if rope.get("rope_type") not in ("linear", "yarn"):
            return int(stated)
        trained = rope.get("original_max_position_embeddings") or stated
        return int(max(stated, trained * (rope.get("factor") or 1)))

    @cached_property
    def rope_switch(self) -> int:
        """Under longrope, a sequence longer than this turns all its positions by other angles. Its
        start then shares no keys with a shorter one. It is 0 for a model with no such length."""
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        kinds = [rope, *(by_layer for by_layer in rope.values() if isinstance(by_layer, dict))]
        long = (kind for kind in kinds if kind.get("rope_type") == "longrope")
        return min((kind["original_max_position_embeddings"] for kind in long), default=0)

    @property
    def lead(self) -> str:
        """The words that a scored reply begins with. Left alone, a text model starts a sentence,
        and puts almost no probability on an option. A base model's prompt ends with them anyway."""
        return _ANSWER if self.template.source and not self.sees else ""

    @cached_property
    def layers(self) -> list[Any]:
        return decoder_layers(self.model)

    @cached_property
    def heads(self) -> list[int]:
        """How many query heads each layer has; 0 if it has no softmax attention."""
        return [head_count(layer, self.text_config) for layer in self.layers]

    @cached_property
    def _placeholders(self) -> list[int]:
        """The ids that stand in for a frame's features."""
        ids = [getattr(self.model.config, f"{kind}_token_id", None) for kind in ("image", "video")]
        return [token for token in ids if token is not None]

    @cached_property
    def stop_ids(self) -> set[int]:
        """A placeholder ends a reply too: there are no features to put in its place."""
        tokenizer = self.tokenizer
        named = self.model.generation_config.eos_token_id
        ids = [
            *(named if isinstance(named, list) else [named]),
            tokenizer.eos_token_id,
            *map(tokenizer.get_added_vocab().get, self.end_of_turn),
            *self._placeholders,
        ]
        return {token for token in ids if token is not None}

    @cached_property
    def control_tokens(self) -> list[str]:
        tokenizer = self.tokenizer
        added = tokenizer.added_tokens_decoder.values()
        return [*tokenizer.all_special_tokens, *(token.content for token in added if token.special)]

    def _require_plain(self, texts: Sequence[str]) -> None:
        for token in self.control_tokens:
            if any(token in text for text in texts):
                raise InputError(
                    f"a question may not hold {token!r}, a control token of this model; nor may "
                    "a briefing or a narration"
                )

    def _process(self, parts: Sequence[str | Frame]) -> dict[str, Any]:
        texts = [part for part in parts if isinstance(part, str)]
        self._require_plain(texts)
        if not self.template.source:
            return dict(self.tokenizer("\n".join([*texts, _ANSWER]), return_tensors="pt"))
        return self._templated([self._content(parts) if self.sees else ("\n".join(texts), {})])

    def _templated(self, turns: Sequence[tuple[Any, dict[str, Any]]]) -> dict[str, Any]:
        """A batch of user turns of one length, each with the same arguments for the processor."""
        _, options = turns[0]
        inputs = self.processor.apply_chat_template(
            [[{"role": "user", "content": content}] for content, _ in turns],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **options,
            **self.template.arguments,
        )
        return dict(inputs)

    def _after_reply(self, text: str) -> str:
        """What ends the model's turn, puts `text` to it, and opens its next turn.

        A base model, or one whose template shows a single turn, just gets further lines.
        """
        self._require_plain([text])
        return self.template.after_reply(text) or f"\n{text}\n{'' if self.lead else _ANSWER}"

    def _content(self, parts: Sequence[str | Frame]) -> tuple[Any, dict[str, Any]]:
        """A user turn for a processor, and the arguments that go with it."""
        frames = [part for part in parts if not isinstance(part, str)]
        content: list[dict[str, Any]] = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "image": Image.fromarray(part)}
            for part in parts
        ]
        if not (self.video and frames):
            return content, {"processor_kwargs": self.processor_options()}
        images = [Image.fromarray(frame) for frame in self.video_frames(frames)]
        first = [part["type"] for part in content].index("image")
        content[first] = {"type": "video", "video": images}
        options = {**_every_frame(len(images)), **self.video_options()}
        return [part for part in content if part["type"] != "image"], {"processor_kwargs": options}

    def inputs(self, prompt: Prompt) -> dict[str, Any]:
        """The whole prompt through the model's own processor and chat template."""
        parts = parts_of(prompt.briefing, prompt.views, prompt.first_turn.text)
        inputs = self._process([p.pixels if isinstance(p, Picture) else p for p in parts])
        return extended(inputs, self._ending(prompt))

    def _ending(self, prompt: Prompt) -> list[int]:
        """The tokens after the first turn. A thought keeps the very tokens that were written."""
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        thought = prompt.thought
        exchange = [*thought.tokens, *encode(self._after_reply(prompt.text))] if thought else []
        return [*encode(self.template.answer_header), *exchange, *encode(prompt.lead), *prompt.stem]

    def placed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`inputs` on the model's device, with floats in its dtype."""
        device, dtype = self.model.device, self.model.dtype
        return {
            name: upload(value, device).to(dtype if value.is_floating_point() else value.dtype)
            if isinstance(value, Tensor)
            else value
            for name, value in inputs.items()
        }

    def tokens(self, prompt: Prompt) -> Tokens:
        """Token ids depend on the frames' sizes and not on their pixels, so they are cached."""
        parts = parts_of(prompt.briefing, prompt.views, prompt.text)
        words = tuple(shown.words for shown in prompt.views if shown.words)
        shapes = (part.pixels.shape if isinstance(part, Picture) else part for part in parts)
        key = (*shapes, words, prompt.lead, prompt.stem, prompt.thought)
        if (tokens := self._tokens.get(key)) is None:
            tokens = self._continued(prompt) if prompt.thought else self._tokenized(prompt)
            self._check(prompt, tokens)
            self._tokens[key] = tokens
        return tokens

    def _tokenized(self, prompt: Prompt) -> Tokens:
        inputs = self.inputs(prompt)
        ids = inputs["input_ids"][0]
        inside = torch.isin(ids, ids.new_tensor(self._placeholders)).int()
        edges = torch.nn.functional.pad(inside, (1, 1)).diff().nonzero().flatten().tolist()
        spans = tuple(zip(edges[::2], edges[1::2], strict=True))
        numbers, stem = tuple(ids.tolist()), len(prompt.stem)
        passages = passages_in(self.tokenizer, numbers[: len(ids) - stem], prompt)
        return Tokens(numbers, self.positions(inputs), spans, passages, stem, self.tokenizer)

    def _continued(self, prompt: Prompt) -> Tokens:
        """A prompt with a thought. Only text follows its first turn, so positions count on."""
        first = self.tokens(prompt.first_turn)
        ending = self._ending(prompt)[len(self._ending(prompt.first_turn)) :]
        later = first.positions[..., -1:] + torch.arange(1, len(ending) + 1)
        ids, positions = (*first.ids, *ending), torch.cat([first.positions, later], dim=-1)
        return replace(first, ids=ids, positions=positions, stem=len(prompt.stem), first_turn=first)

    def _check(self, prompt: Prompt, tokens: Tokens) -> None:
        """Refuse a chat template under which the answer would silently mean nothing."""
        frames, spans = len(prompt.pictures), len(tokens.spans)
        if self.packs and (bool(spans) != bool(frames) if self.video else spans != frames):
            raise InputError(
                f"this model's chat template turned {frames} frames into {spans} runs of "
                f"{'video' if self.video else 'image'} tokens"
            )

    def encode(self, frames: Sequence[Frame]) -> list[Features]:
        """Run the vision tower on some frames of one shape."""
        with full_products(self.model.device):
            inputs = self.tower_inputs(frames)
            output = self.model.model.get_image_features(**inputs, return_dict=True)
        return self.split(output)

    def tower_inputs(self, frames: Sequence[Frame]) -> dict[str, Any]:
        """What the processor makes of these frames, on the model's device."""
        wanted = inspect.signature(self.model.model.get_image_features).parameters
        parts = []
        for first in range(0, len(frames), _PROCESSED_AT_ONCE):
            some = frames[first : first + _PROCESSED_AT_ONCE]
            inputs = self._templated([self._content([frame, "?"]) for frame in some])
            parts.append(self.placed({name: inputs[name] for name in wanted if name in inputs}))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def spellings(self, options: Sequence[str]) -> Spellings:
        """The ways in which this model's reply can begin with each option."""
        # A text model's scored prompt always ends in "Answer:".
        return Spellings(self.tokenizer, options, not self.sees or self.template.ends_in_colon)

    def option_ids(self, options: Sequence[str]) -> list[list[int]]:
        """For each option, the tokens that can begin it: either case, with or without a space."""
        return [sorted({path[0] for path in paths}) for paths in self.spellings(options).paths]


class StackingAdapter(Adapter):
    """For a family whose decoder takes all frames' features as one tensor, not as a list."""

    def join(self, frames: Sequence[Features]) -> Any:
        pooled: Any = torch.stack([frame[0] for frame in frames])
        return BaseModelOutputWithPooling(pooler_output=pooled)


def extended(inputs: Mapping[str, Any], tokens: Sequence[int]) -> dict[str, Any]:
    """A processor's output, with these tokens of text after the prompt."""
    added = {name: [value] * len(tokens) for name, value in _PER_TOKEN.items()}
    added["input_ids"] = list(tokens)
    return {
        name: torch.cat([value, value.new_tensor([added[name]])], 1) if name in added else value
        for name, value in inputs.items()
    }


def _every_frame(count: int) -> dict[str, Any]:
    """One frame a second. Left to guess, processors assume 24, and all frames get one time."""
    timing = {"total_num_frames": count, "fps": 1.0, "frames_indices": list(range(count))}
    return {"do_sample_frames": False, "video_metadata": [timing]}
