"""What a model's chat template does around a turn, found by rendering it."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from agents import thoughts
from relay_env import InputError

TODAY = datetime(2026, 1, 1, 12)
"""What every template is told is today. With the real date, prompts would change overnight."""

# transformers passes a template no function, so a macro takes the place of its clock.
_FIELDS = "".join(f"|replace('%{code}', '{TODAY:%{code}}')" for code in "YymdBbAaHIMSpj")
_FIELDS += f"|replace('%-d', '{TODAY.day}')|replace('%-m', '{TODAY.month}')"
_STOPPED_CLOCK = "{%- macro strftime_now(form) %}{{ form" + _FIELDS + " }}{% endmacro -%}"
_QUESTION, _REPLY = "A question stands here.", "A reply stands here."


class ChatTemplate:
    """The chat template of a tokenizer or a processor.

    Args:
        processor: A VLM's processor, or a text model's tokenizer.
        prompt_format: `chat` insists on a template, `plain` sets it aside, and `auto` uses one
            if it is there.

    Attributes:
        source: The template's text; None if prompts go in as plain text.
    """

    def __init__(self, processor: Any, prompt_format: str = "auto") -> None:
        self._processor, self._takes_parts = processor, hasattr(processor, "tokenizer")
        if prompt_format == "plain" and self._takes_parts:
            raise InputError("--prompt-format plain is for text models: a VLM needs its template")
        if prompt_format == "chat" and not processor.chat_template:
            raise InputError("--prompt-format chat needs a chat template, and this model has none")
        self.source = None if prompt_format == "plain" else processor.chat_template

    @property
    def identity(self) -> dict[str, str]:
        """For a run to store: how the model is prompted, and the date if the template uses it."""
        date = {"date": TODAY.date().isoformat()} if "chat_template" in self.arguments else {}
        return {"prompted_as": "chat" if self.source else "plain", **date}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """For `apply_chat_template`. Thinking is off, where the template has that switch."""
        source = self.source["default"] if isinstance(self.source, dict) else self.source or ""
        arguments: dict[str, Any] = (
            {"enable_thinking": False} if "enable_thinking" in source else {}
        )
        if "strftime_now" in source:
            arguments["chat_template"] = _STOPPED_CLOCK + source
        return arguments

    @cached_property
    def opens_thought(self) -> bool:
        """Whether the model's turn begins inside a thought, whatever the template is told."""
        return thoughts.is_open(self._opening)

    @cached_property
    def answer_header(self) -> str:
        """What must follow a prompt before an answer can begin.

        gpt-oss's template stops inside the reply's header, where the model picks a channel. The
        rest is what the template writes before the words of a finished reply.
        """
        if not self.source or self.opens_thought:
            return ""
        answered = self._after_question([_QUESTION, _REPLY], opens_turn=False)
        before_reply, reply, _ = answered.partition(_REPLY)
        if not (reply and before_reply.startswith(self._opening)):
            return ""
        rest = before_reply.removeprefix(self._opening)
        # Some templates give each finished reply an empty thought, which the model need not write.
        return rest if rest.strip() and thoughts.OPEN not in rest else ""

    @property
    def ends_in_colon(self) -> bool:
        """Whether a prompt ends as in "Assistant:", so that the reply begins with a space."""
        return (self._opening + self.answer_header).endswith(":")

    def after_reply(self, question: str) -> str | None:
        """What ends the model's turn, puts `question` to it, and opens its next turn.

        It is None with no template, or with one that shows a single turn.
        """
        turns = self._after_question([_QUESTION, _REPLY, question]) if self.source else ""
        return turns.partition(_REPLY)[2] + self.answer_header if _REPLY in turns else None

    @cached_property
    def _opening(self) -> str:
        """All that stands between the user's words and the model's."""
        return self._after_question([_QUESTION]) if self.source else ""

    def _after_question(self, turns: Sequence[str], opens_turn: bool = True) -> str:
        """A conversation in which the user and the model take turns, after its first words."""
        messages = [
            {
                "role": "assistant" if number % 2 else "user",
                "content": [{"type": "text", "text": text}] if self._takes_parts else text,
            }
            for number, text in enumerate(turns)
        ]
        whole: str = self._processor.apply_chat_template(
            messages, add_generation_prompt=opens_turn, tokenize=False, **self.arguments
        )
        return whole.partition(_QUESTION)[2]
