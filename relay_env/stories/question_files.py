"""Unpaired questions: from the rows of a user's table, of ToMBench or of Hi-ToM."""

import ast
import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from relay_env.items import LONGEST
from relay_env.stories.choices import LETTERS, MultipleChoice
from relay_env.tables import Layout, Record, snake_case, text_of
from relay_env.world import family_seed

_LISTS = ("options", "choices")
_SINGLES = tuple(f"option_{letter}" for letter in LETTERS.lower())
_OPTIONAL = (*_LISTS, *_SINGLES, "family", "split", "briefing", "chain", "reasoning")
_ANSWER, _ABILITY = "答案_answer", "能力_ability"

COLUMNS = Layout(("story", "question", "answer"), _OPTIONAL)
TOMBENCH = Layout(("story", "question", _ANSWER), (*_SINGLES[:4], _ABILITY))
HITOM = Layout(("story", "question", "choices", "answer"), under="data")

DISPUTED = "copies_disagree"
"""The column that marks Hi-ToM's questions whose two copies have different answers."""

# Hi-ToM's answers rest on these rules, which its file does not state.
_HITOM_BRIEFING = (
    "Read the story, and answer the question. People see all that happens in a room until they "
    "leave it, and all know who left when. Anyone may lie, and nobody is misled by their own "
    "words. People believe a speaker who left the room after they did. Everyone hears a public "
    "claim, and only the listener hears a private one."
)
# A run's rows give these names a meaning, so a column with such a name gets `file_` before it.
_ROW_FIELDS = {
    *("case", "rotation", "agent", "condition", "correct", "chance", "choice", "chose_first"),
    *("scores", "margin", "lead", "kl", "answer_mass", "reply", "parsed", "fault", "run"),
    *("episode", "pair", "twin", "flipped", "wiring", "model", "site", "unit", "folder"),
    *("control", "axis", "variant", "edit", "copy", "unanswered", "decisions"),
}


def bare(text: str) -> str:
    """Two texts are the same if they differ only in case, in width and in a full stop."""
    return unicodedata.normalize("NFKC", text).casefold().strip(". ")


def family_label(record: Record) -> str:
    """What the row calls its family, if anything. A spreadsheet's 7.0 is 7."""
    return re.sub(r"^(\d+)\.0$", r"\1", record["family"]).casefold()


def in_columns(records: list[Record], form: str) -> list[Record]:
    """A benchmark's rows, as a user's table would have them."""
    if form == "tombench":
        return list(map(_from_tombench, records))
    return _from_hitom(records) if form == "hitom" else records


def _from_tombench(record: Record) -> Record:
    """Its English side. In a few rows a wrong option stands twice."""
    options = _options(record)
    if (right := _readings(record[_ANSWER], options).get("letter")) is None:
        raise record.error(f"the answer {record[_ANSWER]!r} is the letter of no option")
    distinct = list({bare(option): option for option in options}.values())
    values = {name: record[name] for name in ("story", "question")}
    values_of_options = {"options": distinct, "answer": options[right]}
    return replace(record, values=values | values_of_options, others={"ability": record[_ABILITY]})


def _from_hitom(records: Sequence[Record]) -> list[Record]:
    """Each question stands once for each style of prompt. Only its first copy is taken."""
    copies: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        # An instruction may stand before the first numbered line.
        story = re.sub(r"\A\D*\n(?=1 )", "", record["story"]).rstrip("*\n")
        copies.setdefault((story, record["question"]), []).append(record)
    rows = []
    for (story, question), (first, *later) in copies.items():
        chain = ", ".join(re.findall(r"(\w+) (?:really )?thinks?\b", question))
        values = {**first.values, "story": story, "chain": chain, "briefing": _HITOM_BRIEFING}
        disputed = any(copy["answer"] != first["answer"] for copy in later)
        rows.append(replace(first, values=values, others={**first.others, DISPUTED: disputed}))
    return rows


def questions_of(records: Sequence[Record]) -> list[MultipleChoice]:
    """A question from each row of a table with the `COLUMNS`."""
    options = [_checked(record, _options(record)) for record in records]
    rows = zip(records, options, _answers(records, options), _factors(records), strict=True)
    questions: list[MultipleChoice] = []
    first: dict[Any, Record] = {}
    for number, (record, offered, right, factors) in enumerate(rows, 1):
        story, text = record["story"], record["question"]
        shown = record["briefing"], story, text, frozenset(offered)
        if (earlier := first.setdefault(shown, record)) is not record:
            raise record.error(f"it repeats {earlier.where}, and would count twice; delete one")
        label = family_label(record)
        questions.append(
            MultipleChoice(
                f"question-{number}",
                family_seed(label or story),
                story,
                text,
                offered,
                right,
                record["briefing"] or MultipleChoice.briefing,
                tuple(filter(None, map(str.strip, re.split("[,>]", record["chain"])))),
                record["reasoning"],
                factors,
                label,
            )
        )
    return questions


def row_of(question: MultipleChoice) -> dict[str, Any]:
    """The row from which `questions_of` gives this question."""
    return {
        "story": question.story,
        "question": question.text,
        "options": question.options,
        "answer": question.options[question.right],
        "briefing": question.briefing,
        "chain": ", ".join(question.chain),
        "reasoning": question.reasoning,
        "family": question.family_name,
        **question.factors,
    }


def _options(record: Record) -> tuple[str, ...]:
    """From the column of each, or from one that lists them. Letters before them are dropped."""
    lists = [record.values[name] for name in _LISTS if text_of(record.values.get(name))]
    cells = [record.values.get(name) for name in _SINGLES]
    if len(lists) + any(map(text_of, cells)) != 1:
        raise record.error("give the options either under options, or under option_a, option_b...")
    cells = _listed(lists[0]) if lists else cells
    if any(isinstance(cell, dict | list) for cell in cells):
        raise record.error("each option should be text, and one holds a list or a dict")
    options = [" ".join(text_of(cell).split()) for cell in cells]
    while options and not options[-1]:
        options.pop()
    if not 2 <= len(options) <= len(LETTERS):
        raise record.error(
            f"it has {len(options)} options, and needs 2 to {len(LETTERS)}. In one cell, part "
            'them with | or write them as ["one", "two"]'
        )
    if "" in options:
        raise record.error(f"option {LETTERS[options.index('')]} is empty, and a later one is not")
    marked = [re.fullmatch(rf"\(?{LETTERS[k]}[.):] ?(\S.*)", o) for k, o in enumerate(options)]
    return tuple(match[1] for match in marked if match) if all(marked) else tuple(options)


def _listed(cell: Any) -> list[Any]:
    """The parts of a list, of a dict by letter, or of a text that spells one or has separators."""
    if not isinstance(cell, list | dict):
        cell = text = text_of(cell)
        for parse in (ast.literal_eval, json.loads):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(text) if text[0] in "[{" else text
    if isinstance(cell, dict):
        return [cell[key] for key in sorted(cell, key=str)]
    if isinstance(cell, list):
        return cell
    if re.match(r"\(?A[.):]", text) and len(parts := _at_letters(text)) > 1:
        return parts
    return list(text.split(next((mark for mark in "\n|;" if mark in text), "\n")))


def _at_letters(text: str) -> list[str]:
    """Cuts "A. one, B. two" before each next letter."""
    parts = [text]
    for letter in LETTERS[1:]:
        parts[-1:] = re.split(rf"\s*[,;|\s]\s*(?=\(?{letter}[.):] ?\S)", parts[-1], maxsplit=1)
        if len(parts) <= LETTERS.index(letter):
            break
    return parts


def _checked(record: Record, options: tuple[str, ...]) -> tuple[str, ...]:
    """Refuses options that cannot be told apart, or whose meaning a rotation would change."""
    words = list(map(bare, options))
    for option, word in zip(options, words, strict=True):
        if words.count(word) > 1:
            raise record.error(f"the option {option!r} stands twice")
        named = re.fullmatch(r"(?:both |n?either )?([a-z]) (?:and|n?or) ([a-z])", word)
        if named and named[1] not in words and LETTERS.index(named[2].upper()) < len(options):
            raise record.error(
                f"{option!r} names options by their letters, which change; reword it"
            )
    if re.search(rf"\bA[.):] ?{re.escape(options[0])}\W+B[.):]", record["question"]):
        raise record.error("the question lists the options too, in an order that would not rotate")
    return options


def _readings(answer: str, options: Sequence[str]) -> dict[str, int]:
    """The option that an answer names, by each way in which it can be read."""
    readings, words = {}, list(map(bare, options))
    answer = " ".join(answer.split())
    if match := re.fullmatch(r"\(?([A-Za-z])(?:[.):] ?(.*))?", answer):
        place = LETTERS.index(match[1].upper())
        if place < len(options) and bare(match[2] or "") in ("", words[place]):
            readings["letter"] = place
    if bare(answer) in words:
        readings["text"] = words.index(bare(answer))
    if match := re.fullmatch(r"([0-9]{1,2})(?:\.0)?", answer):
        places = {f"from {start}": int(match[1]) - start for start in (0, 1)}
        readings |= {way: place for way, place in places.items() if 0 <= place < len(options)}
    return readings


def _answers(records: Sequence[Record], options: Sequence[Sequence[str]]) -> list[int]:
    """The number of each right option. A way of naming it that fits all the rows comes first."""
    rows = [_readings(r["answer"], offered) for r, offered in zip(records, options, strict=True)]
    ways = [way for way in ("text", "letter", "from 0", "from 1") if all(way in r for r in rows)]
    if ways == ["from 0", "from 1"]:
        raise records[0].error(
            "the answers are numbers, which may count from 0 or from 1; give letters or texts"
        )
    for record, readings in zip(records, rows, strict=True):
        if not readings or not (ways or readings.keys() & {"text", "letter"}):
            culprit = records[rows.index({})] if {} in rows else record
            raise culprit.error(
                f"the answer {culprit['answer']!r} is neither an option's text nor its letter"
            )
    return [row[ways[0]] if ways else row.get("text", row.get("letter", 0)) for row in rows]


def _factors(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Each row's values in the further columns that hold short texts, numbers or truth values."""
    columns: dict[str, dict[int, Any]] = {}
    for number, record in enumerate(records):
        for title, value in (*record.others.items(), ("split", record["split"])):
            name = snake_case(title)
            name = f"file_{name}" if name in _ROW_FIELDS else name
            if name and number in columns.setdefault(name, {}):
                raise record.error(f"two columns are named {name}")
            columns.setdefault(name, {})[number] = value
    factors: list[dict[str, Any]] = [{} for _ in records]
    for name, cells in sorted(columns.items()):
        texts = [" ".join(text_of(cells.get(number)).split()) for number in range(len(records))]
        nested = any(isinstance(cell, dict | list) for cell in cells.values())
        if name and not nested and 0 < max(map(len, texts)) <= LONGEST:
            for row, value in zip(factors, _typed(texts), strict=True):
                row[name] = value
    return factors


def _typed(texts: Sequence[str]) -> Sequence[Any]:
    """A column's values, each in one spelling. Whole numbers and truth values become such."""
    words = list(map(bare, texts))
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,8})(\.0+)?(e\+0+)?", word) for word in words):
        return [int(float(word)) for word in words]
    if {*words} <= {"true", "false"}:
        return [word == "true" for word in words]
    spellings: dict[str, str] = {}
    return [spellings.setdefault(word, text) for word, text in zip(words, texts, strict=True)]
