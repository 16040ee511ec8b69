"""Recursive perspective construction: a nested belief becomes a plain question, mind by mind.

The scaffold understands nothing of the events. It passes on what the model wrote, and never asks
the model about more than one mind at a time.
"""

import re
from collections.abc import Sequence

from agents.protocol import Request, watched
from agents.scaffolds.drafts import Draft, Writer, written
from relay_env import Question, View

_FACTS = (
    "List all that happened and all that is stated, in order, with one short fact on each line. "
    "Include who came, left or looked away. Write nothing else."
)
_PERSPECTIVE = (
    "Rewrite these facts as {name} knows them, in order, with one on each line. Keep each event "
    "that {name} observed, and leave out the others. Where it is stated that {name} thinks "
    "something, write that thing as a fact, in place of what contradicts it. Write nothing else."
)
_CHAIN = (
    'Here is a question: "{question}"\nWhose beliefs does it depend on? Name them as the question '
    'does, outermost first, with commas between them. If there are none, write "nobody". Write '
    "nothing else."
)
_ROLE = "reader"
_NAME_TOKENS, _DEEPEST = 24, 5


def with_perspectives(agent: Writer, drafts: Sequence[Draft], tokens: int) -> list[Draft]:
    """Each draft with the last perspective in place of its views, and its plain question."""
    retold, chains = _chains(agent, drafts)
    plans = [
        [("Facts", _FACTS), *((f"As {n} knows it", _PERSPECTIVE.format(name=n)) for n in chain)]
        for chain in chains
    ]
    for depth in range(max(map(len, plans), default=0)):
        due = [n for n, plan in enumerate(plans) if depth < len(plan) and not retold[n].fault]
        replies = written(agent, [retold[n].asking(plans[n][depth][1]) for n in due], tokens)
        for n, reply in zip(due, replies, strict=True):
            facts = watched(agent, _ROLE, [View.of_text(reply.text)])
            # A list that is cut off lacks the latest events, which decide most questions.
            retold[n] = retold[n].after(plans[n][depth][0], reply, whole=True).with_memory(facts)
    questions = (draft.request.question for draft in retold)
    return [
        draft.with_text(question.plain or question.text)
        for draft, question in zip(retold, questions, strict=True)
    ]


def _chains(agent: Writer, drafts: Sequence[Draft]) -> tuple[list[Draft], list[tuple[str, ...]]]:
    """Each question's characters. Where the question does not list them, the model is asked."""
    checked, chains = list(drafts), [draft.request.question.chain for draft in drafts]
    unknown = (n for n, draft in enumerate(drafts) if not chains[n] and not draft.fault)
    texts = {n: drafts[n].request.question.text for n in unknown}
    questions = (Question(_CHAIN.format(question=text.strip())) for text in texts.values())
    requests = [Request(agent.start(_ROLE), question) for question in questions]
    replies = written(agent, requests, _NAME_TOKENS)
    for (n, text), reply in zip(texts.items(), replies, strict=True):
        names = (name.strip(" .\"'*") for name in re.split("[,\n]", reply.text))
        known = (name for name in names if name and re.search(rf"\b{re.escape(name)}\b", text))
        checked[n] = checked[n].after("Characters", reply, whole=True)
        chains[n] = tuple(known)[:_DEEPEST]
    return checked, chains
