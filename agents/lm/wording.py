"""The file of `--prompts`: other words for a world's briefings and questions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from agents.menus import around_menu
from relay_env import Question
from relay_env.errors import InputError, require_known
from relay_env.text_files import read_text

ORIGINAL = "{original}"
MAX_BYTES = 2**16
_KEYS = ("briefing", "question", "replace")


@dataclass(frozen=True)
class Wording:
    """Each phrase of `replace` gives way first. Then `briefing` and `question` take the place of
    the whole texts, for which `{original}` stands in them."""

    briefing: str = ORIGINAL
    question: str = ORIGINAL
    replace: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, source: str | Path) -> "Wording":
        """From a YAML file. A string with a line break in it is the YAML itself."""
        given = "\n" in str(source)
        try:
            text = str(source) if given else read_text(source, MAX_BYTES)
            return cls._of(yaml.load(text, _Loader))
        except (yaml.YAMLError, RecursionError) as error:
            cause = f"it is no YAML ({' '.join(str(error).split())}). Quote a text that has a colon"
        except InputError as error:
            cause = str(error)
        raise InputError(f"cannot use the prompts{'' if given else f' in {source}'}: {cause}")

    @classmethod
    def _of(cls, given: Any) -> "Wording":
        if not given or not isinstance(given, dict):
            raise InputError(f"it needs one or more of the keys {', '.join(_KEYS)}")
        for key, value in given.items():
            require_known("a key", key, _KEYS)
            if key != "replace" and not isinstance(value, str):
                raise InputError(f"`{key}` must be a text; quote one that begins with {ORIGINAL}")
            if key != "replace" and (odd := re.search(r"\{\w*\}", value.replace(ORIGINAL, ""))):
                raise InputError(f"`{key}` holds {odd[0]}, but only {ORIGINAL} is filled in")
        phrases = given.get("replace", {})
        if not isinstance(phrases, dict) or not all(
            old and isinstance(new, str) for old, new in phrases.items()
        ):
            raise InputError("`replace` must have lines of the form `old words: new words`")
        if not given.get("question", ORIGINAL).strip():
            raise InputError("`question` is empty")
        return cls(**{key: v if key == "replace" else v.strip() for key, v in given.items()})

    @property
    def text(self) -> str:
        """As YAML, in one form whatever the file's order, comments and line breaks were."""
        given = {key: value for key, value in vars(self).items() if value != ORIGINAL}
        return yaml.safe_dump(given, allow_unicode=True, width=MAX_BYTES)

    def __call__(self, question: Question) -> Question:
        """The question in these words. Its options, and any menu of them, stay as they are."""
        before, menu, after = around_menu(question)
        text = self._asked(self._replaced(before) + menu + self._replaced(after))
        if menu and ORIGINAL not in self.question:
            text = f"{text}\n{menu}\n"
        return replace(
            question,
            briefing=self.briefing.replace(ORIGINAL, self._replaced(question.briefing)),
            text=text,
            plain=question.plain and self._asked(self._replaced(question.plain)),
        )

    def _asked(self, original: str) -> str:
        return self.question.replace(ORIGINAL, original)

    def _replaced(self, text: str) -> str:
        """In one sweep, the longest phrase first, so that two words can swap places."""
        phrases = "|".join(map(re.escape, sorted(self.replace, key=len, reverse=True)))
        return re.sub(phrases, lambda match: self.replace[match[0]], text) if phrases else text


class _Loader(yaml.BaseLoader):
    """Every scalar stays a text, so that `Yes` is no boolean. No key may stand twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"{twice[0]!r} is given twice")
        return super().construct_mapping(node, deep)
