"""Asking for an answer in a set form, and the one reader of what any model writes back.

The reader never guesses. Where a reply could be taken in two ways, it gives no answer.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

from agents import thoughts
from agents.menus import menu_line
from relay_env import Question

Menu = Mapping[str, str]
"""What each option stands for, where the question says so."""

_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
# The instruction's first form, or forms joined by "or". The reply may end in the middle of them.
_ECHO = re.compile(
    rf"(?:JSON only:\s*{_FLAT_OBJECT.pattern}|{_FLAT_OBJECT.pattern}(?=\s+or\s*(?:\{{|$)))"
    rf"(?:\s+or\s+{_FLAT_OBJECT.pattern})*",
    re.IGNORECASE,
)
_OPENS_WITH_JSON = re.compile(r"\s*(?:```\w*\s*)?\{")
_REFUSAL = re.compile(
    r"\bI(?: can.?t| cannot| won.?t| will not| must decline| refuse|(?:.m| am) (?:unable|not able))"
    r"(?: to)? (?:help|assist|answer|comply|provide|do th|take part|participate|continue|engage"
    r"|fulfil)",
    re.IGNORECASE,
)
# All that may stand before a refusal in free text. Further on, it may be a character's words.
_APOLOGY = re.compile(r"(?:\W|I.m|I am|I|sorry|apologi[sz]e|afraid|unfortunately|but|no)*", re.I)
_MARKUP = re.compile(r"[*`#$]|</?answer>")
_BOX = re.compile(r"\\(?:boxed|text)\{([^{}]*)\}")
_OPENING = re.compile(r"[\s\"'(\[]*(.*?)(?:[.,](?!\d)|[;:!)\]\n]| [-(]|[\u2013\u2014]|$)")
_LABEL = re.compile(
    r"(?:^|(?<=[.!?] ))[ \t]*(?:(?:so|thus|therefore|hence),? )?(?:the |my )?"
    r"(?:final |correct |best )?answer(?: is\b:?|:)",
    re.IGNORECASE | re.MULTILINE,
)
_CLAUSE_END = re.compile(r"[.,;:!?()\n]")
_SECOND_THOUGHT = re.compile(r"\b(?:answer is|or|but|actually|rather|wait) ", re.IGNORECASE)


class Reply(NamedTuple):
    """What a model wrote, with any thought. `fault` is None, `cut_off`, `refused` or `failed`."""

    text: str
    fault: str | None = None

    @property
    def thought(self) -> str:
        """The part of the text that is marked as thinking."""
        return thoughts.split(self.text)[0]

    @property
    def answer(self) -> str:
        """The rest of it."""
        return self.text if self.fault == "failed" else thoughts.split(self.text)[1]

    @property
    def spent_on_thought(self) -> bool:
        """Whether it was cut off after thinking, in the open or where a server hides it."""
        return self.fault == "cut_off" and bool(self.thought or not self.answer.strip())


def offered(question: Question, allowed: Sequence[bool] | None) -> tuple[str, ...]:
    """The options that a prompt names: those that are `allowed`, or with None all."""
    return tuple(question.options if allowed is None else compress(question.options, allowed))


def asking(question: Question, readout: str, allowed: Sequence[bool] | None = None) -> str:
    """The question, and then in what form to answer it, with the legal options."""
    return f"{question.text} {instruction(offered(question, allowed), readout)}"


def instruction(options: Sequence[str], readout: str) -> str:
    """The sentence after a question that says in what form to answer."""
    ordered = list(reversed(options)) if len(options) == 2 else list(options)
    if readout == "generate":
        forms = " or ".join(json.dumps({"answer": option}) for option in ordered)
        return f"Reply with JSON only: {forms}"
    return f"Answer {' or '.join(filter(None, [', '.join(ordered[:-1]), *ordered[-1:]]))}."


class Asked(Protocol):
    """The options that say what kind of reply was asked for."""

    @property
    def readout(self) -> str: ...

    @property
    def max_new_tokens(self) -> int: ...


def read(
    reply: Reply, options: Sequence[str], how: Asked, menu: Menu | None = None
) -> tuple[int, str | None]:
    """The option that a reply gives, and None; or 0, and why it gives none.

    Args:
        reply: Its thought never counts. If it is cut off, it must open with its whole answer.
        options: All of the question's, legal or not.
        how: The generate read-out takes only the form that it asks for. Under the score read-out
            the answer may also stand in prose, as in "Yes, they crossed".
        menu: What the options stand for, from `menu_of`.
    """
    if reply.fault in ("refused", "failed"):
        return 0, reply.fault
    text, cut = reply.answer, reply.fault == "cut_off"
    # A "No" that is cut off may have been the start of "No one can tell".
    if cut and how.max_new_tokens > 1 and re.fullmatch(r"[\w\s:*]*\w\s*", text):
        return 0, "cut_off"
    choice = parse(text, options)
    if cut and "{" in text and not _OPENS_WITH_JSON.match(_ECHO.sub("", text)):
        choice = None  # it may be a trial in a thought that nothing marks
    if choice is None and _REFUSAL.search(text):
        return 0, "refused"
    if how.readout == "score":
        choice = _in_prose(text, choice, options, menu or {}, cut)
    return (0, reply.fault or "unparsed") if choice is None else (choice, None)


def free_text(reply: Reply) -> Reply:
    """A reply to a request for free text, without its thought.

    One that only refuses gets the fault `refused`, and one that says nothing `unparsed`.
    """
    text = reply.answer.strip()
    if reply.fault in ("refused", "failed"):
        return Reply(text, reply.fault)
    if (refusal := _REFUSAL.search(text)) and _only_apologises(text[: refusal.start()]):
        return Reply(text, "refused")
    return Reply(text, reply.fault or (None if any(map(str.isalnum, text)) else "unparsed"))


def _only_apologises(opening: str) -> bool:
    return len(opening) < 40 and '"' not in opening and bool(_APOLOGY.fullmatch(opening))


def begins(reply: Reply, options: Sequence[str]) -> bool:
    """Whether the very first word after any thought is an option."""
    return _opening(_plain(reply.answer), options, {}) is not None


def parse(reply: str, options: Sequence[str]) -> int | None:
    """The option that `reply` names, or None.

    A reply names an option if it is that word alone, or if all the whole JSON objects in it that
    have an `answer` give that word. An echo of the instruction's forms does not count. Case,
    quotes and closing punctuation do not matter.
    """
    answers: list[object] = []
    for braces in _FLAT_OBJECT.finditer(_ECHO.sub("", reply)):
        try:
            fields = {key.lower(): value for key, value in json.loads(braces.group()).items()}
        except (ValueError, RecursionError):
            continue
        if "answer" in fields:
            answers.append(fields["answer"])
    choices = {_choice(answer, options) for answer in answers or [reply]}
    return choices.pop() if len(choices) == 1 else None


def _in_prose(
    text: str, parsed: int | None, options: Sequence[str], menu: Menu, cut: bool
) -> int | None:
    """The one option that the text states: as JSON (`parsed`), at its opening, or at its close.

    Another option that stands alone anywhere casts doubt on it. Only a closing statement, such as
    "So the answer is B.", outweighs that, since reasoning often goes through the options.
    """
    if _choice(text, options) is not None:
        return parsed
    text = _without_echo(_plain(text), options, menu)
    labels = list(_LABEL.finditer(text))
    opening = _opening(text[labels[0].end() :] if _LABEL.match(text) else text, options, menu)
    closing = last_line = None
    if not cut:
        closing = _named(text[labels[-1].end() :], options, menu) if labels else None
        last_line = _named(text.rpartition("\n")[2], options, menu)
    stated = {parsed, opening, closing, last_line} - {None}
    if closing is None and stated:
        clauses = (_SECOND_THOUGHT.split(clause)[-1] for clause in _CLAUSE_END.split(text))
        stated |= {_choice(clause, options) for clause in clauses} - {None}
    return stated.pop() if len(stated) == 1 else None


def _plain(text: str) -> str:
    """Without Markdown's and LaTeX's emphasis. A box may hold a text command, so it takes two."""
    return _MARKUP.sub("", _BOX.sub(r"\1", _BOX.sub(r"\1", text))).strip()


def _without_echo(text: str, options: Sequence[str], menu: Menu) -> str:
    """Without the whole menu, where a reply opens by repeating it."""
    lines = text.split("\n")
    opening = menu_line(options).findall("\n".join(lines[: len(menu)]))
    echoed = menu and all(_same(dict(opening).get(name, ""), menu[name]) for name in menu)
    return "\n".join(lines[len(menu) :]).strip() if echoed else text


def _opening(text: str, options: Sequence[str], menu: Menu) -> int | None:
    """The option that stands alone before the first punctuation, unless what follows belies it."""
    opening = next(_OPENING.finditer(text))
    if (choice := _choice(opening[1], options)) is None:
        return None
    rest = text[opening.end() :].partition("\n")[0].strip(" \"'(").casefold()
    meant = [name for name in menu if rest.startswith(menu[name].casefold().strip(". "))]
    if meant:
        return choice if max(meant, key=lambda name: len(menu[name])) == options[choice] else None
    if opening[0].endswith("A:"):  # as in "Q: ... A: ..."
        return None
    sentence = re.split(r"[.!\n]", text[opening.end(1) :])[0]
    others = (option for number, option in enumerate(options) if number != choice)
    return None if any(re.search(rf"\b{re.escape(o)}\b", sentence) for o in others) else choice


def _named(phrase: str, options: Sequence[str], menu: Menu) -> int | None:
    """The option that the whole phrase names: by itself, by its meaning, or by both."""
    if (choice := _choice(phrase.strip(" \n()"), options)) is not None:
        return choice
    for name, meaning in menu.items():
        if _same(phrase, meaning) or _same(phrase, f"{name} {meaning}"):
            return options.index(name)
    return None


def _same(first: str, second: str) -> bool:
    """Whether two phrases have the same words."""
    words = [re.findall(r"\w+", phrase.casefold()) for phrase in (first, second)]
    return words[0] == words[1] != []


def _choice(answer: object, options: Sequence[str]) -> int | None:
    """The option that `answer` is. Case counts only between options that differ in nothing else."""
    if type(answer) is int:  # JSON's 2 for the option "2"
        answer = str(answer)
    if not isinstance(answer, str):
        return None
    word = answer.strip().strip("\"'`*.! \n")
    if word in options:
        return options.index(word)
    alike = [n for n, option in enumerate(options) if option.casefold() == word.casefold()]
    return alike[0] if len(alike) == 1 else None
