"""Before twins are compared: does the agent get to see what they differ in?"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from agents import Agent
from agents.lm.context import Shown
from agents.protocol import Memory, abilities_of, identity_of, views_in, watched
from interventions.recording import Label, moments_of
from relay_env import Episode, InputError
from relay_env.pairs import Pair

_LOOKED_AT = 16  # episodes

Sample = tuple[int, int, Memory, Hashable]
"""A family, a label, and what the agent has to go by: its memory, and the question."""


def check_recordings(
    agent: Agent, episodes: Sequence[Episode], role: str, label: Label, when: str | None = None
) -> list[str]:
    """Warnings about the samples that these episodes would give. Hopeless ones are refused."""
    if not abilities_of(agent).pictures:
        return []
    by_episode = moments_of(agent, episodes[:_LOOKED_AT], role, label, when)
    moments = (moment for recorded in by_episode for moment in recorded)
    return _check(
        agent, ((m.family, m.label, m.request.memory, m.request.question) for m in moments)
    )


def check_pairs(agent: Agent, pairs: Sequence[Pair], role: str) -> list[str]:
    """The same for pairs of clips."""
    if not abilities_of(agent).pictures:
        return []
    clips = (
        (pair, label, clip) for pair in pairs for label, clip in enumerate((pair.unseen, pair.seen))
    )
    return _check(
        agent, ((p.family, label, watched(agent, role, clip), None) for p, label, clip in clips)
    )


def _check(agent: Agent, samples: Iterable[Sample]) -> list[str]:
    labels: dict[Hashable, list[int]] = defaultdict(list)
    identity = identity_of(agent)
    obs = identity.get("obs", "pixels")
    for family, label, memory, question in samples:
        shown = tuple(Shown.of(view, obs, 0).content for view in views_in(agent, memory))
        labels[family, shown, question].append(label)
    total = sum(map(len, labels.values()))
    blind = sum(len(alike) for alike in labels.values() if len(set(alike)) > 1)
    remedy = (
        f"The evidence is not among the last {identity.get('frames', 'few')} frames, which are all "
        "that the model gets; raise --frames until it is, use --memory all, or study a label that "
        "the frames show"
    )
    if identity.get("memory", "window") != "window":
        remedy = f"Not even the whole history shows the evidence under --obs {obs}"
    if blind and blind == total:
        raise InputError(f"the twins' prompts are identical, and their labels differ. {remedy}")
    warning = f"{blind} of {total} checked prompts also occur with another label. {remedy}."
    return [warning] * bool(blind)
