"""The lines of a question that say what its options stand for, such as "B. In the drawer"."""

import re
from collections.abc import Sequence

from relay_env import Question


def menu_line(options: Sequence[str]) -> re.Pattern[str]:
    """Matches such a line, with the option and its meaning as the two groups."""
    names = "|".join(map(re.escape, options))
    return re.compile(rf"^\(?({names})[.):] +(\S.*)$", re.MULTILINE)


def menu_of(question: Question) -> dict[str, str]:
    """Each option's meaning, by option. It is empty unless the question lists them all."""
    menu = dict(menu_line(question.options).findall(question.text))
    return menu if len(menu) == len(question.options) else {}


def around_menu(question: Question) -> tuple[str, str, str]:
    """The question's text before its menu, the menu, and the text after it."""
    if not menu_of(question):
        return question.text, "", ""
    lines = list(menu_line(question.options).finditer(question.text))[-len(question.options) :]
    text, start, end = question.text, lines[0].start(), lines[-1].end()
    return text[:start], text[start:end], text[end:]
