"""Finding a glossary's terms in the text of a page."""

import re
from collections.abc import Iterable, Mapping

from markupsafe import Markup, escape

_INTERVAL = "[low, high]"


def _pattern(term: str) -> str:
    if term.startswith("`"):  # a name, such as `add`, that is also an everyday word
        return rf"(?:^|(?<=')){re.escape(term.strip('`'))}(?=$|'| [-+#\d])"
    if term == _INTERVAL:
        return r"\[[-+\d.]+, [-+\d.]+\]"
    if len(term) == 1:
        return rf"{re.escape(term)}(?!-)"
    forms = [term, f"{term}s", re.sub("y$", "ies", term)]
    return "|".join(
        re.escape(form) for word in forms for form in (word, word[0].upper() + word[1:])
    )


class Terms:
    """Remembers which terms a page has explained so far."""

    def __init__(self, glossary: Mapping[str, str]) -> None:
        self._entries = sorted(glossary.items(), key=lambda entry: -len(entry[0]))
        choices = "|".join(f"({_pattern(term)})" for term, _ in self._entries) or "(?!)"
        self._finder = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
        self._explained: set[tuple[str, str]] = set()

    def _entry(self, match: re.Match[str]) -> tuple[str, str]:
        return self._entries[(match.lastindex or 0) - 1]

    def marked(self, text: str) -> Markup:
        """As HTML, in which the first use of each term shows its definition when pointed at."""
        html, end, seen = Markup(), 0, set()
        for match in self._finder.finditer(text):
            if (entry := self._entry(match))[0] == _INTERVAL:
                tag = Markup('<span class="interval">{}</span>').format(match[0])
            elif entry not in seen:
                tag = Markup('<abbr title="{}">{}</abbr>').format(entry[1], match[0])
            else:
                continue
            html, end = html + escape(text[end : match.start()]) + tag, match.end()
            seen.add(entry)
        return html + escape(text[end:])

    def _unexplained(self, texts: Iterable[str]) -> list[tuple[str, str]]:
        matches = (match for text in texts for match in self._finder.finditer(text))
        entries = [e for e in dict.fromkeys(map(self._entry, matches)) if e not in self._explained]
        self._explained.update(entries)
        return entries

    def new(self, texts: Iterable[str]) -> list[tuple[str, str]]:
        """The terms in `texts` that are not yet explained, and then those in their definitions."""
        entries = self._unexplained(texts)
        entries += self._unexplained(definition for _, definition in entries)
        return [(term.strip("`"), definition) for term, definition in entries]
