"""Telling a model's thought from its answer, under the marks that templates and servers use."""

import re

OPEN, CLOSE = "<think>", "</think>"
"""The marks that this project writes."""

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_MARKS = [
    (rf"<{_TAG}>", rf"</{_TAG}>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    (r"<\|channel\|>(?:analysis|commentary)", r"<\|channel\|>final<\|message\|>"),  # gpt-oss
    (r"\Aanalysis(?=[A-Z])", "assistantfinal"),  # the same, with its control tokens dropped
    (r"to=self<\|message\|>", r"to=user<\|message\|>"),  # Muse
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
]
_OPENERS, _CLOSERS = ("|".join(marks) for marks in zip(*_MARKS, strict=True))
_MARK = re.compile(f"({_OPENERS})|{_CLOSERS}")
_CONTROL_TOKEN = re.compile(r"<\|start\|>assistant|<\|\w+\|>")


def split(text: str) -> tuple[str, str]:
    """What `text` thinks, and what it answers. A text with no marks is all answer.

    A thought that is never closed runs to the end. A closing mark alone ends a thought that the
    chat template opened in the prompt.
    """
    thought, answer, thinking, start = "", "", False, 0
    for mark in _MARK.finditer(text):
        passage, start = text[start : mark.start()], mark.end()
        if thinking:
            thought += passage
        elif mark[1]:
            answer += passage
        else:
            thought, answer = thought + answer + passage, ""
        thinking = bool(mark[1])
    if not start:
        return "", text
    if thinking:
        thought += text[start:]
    else:
        answer += text[start:]
    return _CONTROL_TOKEN.sub("", thought).strip(), _CONTROL_TOKEN.sub("", answer).strip()


def joined(thought: str, answer: str) -> str:
    """One text, from which `split` gives both back."""
    return f"{OPEN}{_MARK.sub('', thought)}{CLOSE}{answer}" if thought.strip() else answer


def is_open(text: str) -> bool:
    """Whether `text` ends inside a thought."""
    return any(mark[1] for mark in list(_MARK.finditer(text))[-1:])


def has_marks(text: str) -> bool:
    """Whether `text` opens or closes a thought anywhere."""
    return bool(_MARK.search(text))
