"""Notes as memory: views that leave the window live on only in a note that the model writes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from agents.protocol import views_in
from agents.replies import Reply
from agents.scaffolds.drafts import Draft, Writer, serves, written

_WRITE = (
    "You will not be shown these views or your earlier note again. In two or three sentences, "
    "write a new note with all that you will need: what has happened, in order, and who saw it."
)


def with_notes(agent: Writer, drafts: Sequence[Draft], window: int, tokens: int) -> list[Draft]:
    """Each draft with a note, and only its latest `window` views.

    The note is rewritten for every `window` views, from those views and the last note. So it
    depends on the views alone, and the agent's cache has all but its newest version.
    """
    dropped = [_dropped(agent, draft, window) for draft in drafts]
    notes = [Reply("")] * len(drafts)
    for first in count(0, window):
        due = [
            number for number, note in enumerate(notes) if first < dropped[number] and serves(note)
        ]
        if not due:
            break
        shown = (_showing(drafts[n], notes[n], slice(first, first + window)) for n in due)
        requests = [replace(draft.asking(_WRITE), edits=(), seed=0) for draft in shown]
        for number, note in zip(due, written(agent, requests, tokens), strict=True):
            notes[number] = note
    return [
        _showing(draft, note, slice(gone, None)).after("Note", note) if gone else draft
        for draft, note, gone in zip(drafts, notes, dropped, strict=True)
    ]


def _dropped(agent: Writer, draft: Draft, window: int) -> int:
    """How many views have left the window. A fixed clip, such as a story, stays whole."""
    views = views_in(agent, draft.request.memory)
    return 0 if any(view.pinned for view in views) else max(0, len(views) - window)


def _showing(draft: Draft, note: Reply, views: slice) -> Draft:
    return draft.with_memory(draft.request.memory[views], note.text)
