"""Playing episodes under conditions. Conditions share a world until their actions differ."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np

from agents.conditions import NO_EDIT, Condition
from agents.protocol import (
    Agent,
    Decision,
    Memory,
    Request,
    abilities_of,
    control_of,
    repeats,
    shown,
)
from agents.scripted import SCRIPTED
from agents.sites import require_suited
from relay_env import Episode, Turn, World, WorldSpec
from relay_env.errors import InputError, require_choice, require_int

Row = dict[str, Any]

UNANSWERED = "unanswered"
"""The outcome of an episode in which some question got no answer, however its world ended."""


class Reader(Protocol):
    """A probe that turns some sites into one number, such as `ProbeSet.reader`."""

    @property
    def sites(self) -> tuple[str, ...]: ...

    def read(self, values: Mapping[str, Any]) -> Any: ...


class _Answer(NamedTuple):
    """A decision with its offset, what it answers, and the `entry` that a row keeps of it."""

    memory: Memory
    turn: Turn
    condition: Condition | None
    decision: Decision
    choice: int
    entry: Row | None


@dataclass(eq=False)
class _Lane:
    """One episode under one condition."""

    condition: Condition
    memories: dict[str, Memory]
    chosen: dict[str, int] = field(default_factory=dict)
    latest: dict[str, _Answer] = field(default_factory=dict)
    actions: list[list[int]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    decisions: list[Row] = field(default_factory=list)


@dataclass(eq=False)
class _Branch:
    """A world, and the lanes that have acted alike in it so far."""

    episode: Episode
    world: World
    lanes: list[_Lane]
    step: int = 0
    unanswered: int = 0


class _Asked(NamedTuple):
    """A request, and the lanes that wait for its answer."""

    request: Request
    branch: _Branch
    lanes: list[_Lane]
    turn: Turn
    label: bool | None
    condition: Condition | None


def run(
    team: Agent | Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition] = (NO_EDIT,),
    *,
    role: str | None = None,
    batch_size: int = 16,
    reader: Reader | None = None,
) -> list[Row]:
    """Play the episodes under each condition. Returns a row for each, episode by episode.

    Args:
        team: One agent for all roles, or one for each role. Missing roles go to the oracle, or
            in a world without an expert to the random agent.
        episodes: From `relay_env.episodes`.
        conditions: They share each episode until their actions differ.
        role: Whose measures and decisions the rows carry; by default the team's first.
        batch_size: Episodes in flight. It changes no result.
        reader: Each of those decisions then holds its `reading`, taken after the edits.
    """
    batches = run_batches(
        team, episodes, conditions, role=role, batch_size=batch_size, reader=reader
    )
    rows = [row for batch in batches for row in batch]
    applied = {row["condition"] for row in rows if any(d["edited"] for d in row["decisions"])}
    for condition in conditions if rows else ():
        if (condition.edits or condition.offset) and condition.name not in applied:
            message = f"the condition {condition.name!r} never applied; check its steps and event"
            warnings.warn(message, stacklevel=2)
    return rows


def run_batches(
    team: Agent | Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition],
    *,
    role: str | None,
    batch_size: int,
    reader: Reader | None = None,
) -> Iterator[list[Row]]:
    """As `run`, but yields the rows of `batch_size` episodes at a time."""
    require_int("batch_size", batch_size, 1)
    if not episodes:
        return
    roles = episodes[0].make().possible_agents
    cast = _cast(team, roles, episodes[0].spec)
    if role is None:
        role = next(iter(team), roles[0]) if isinstance(team, Mapping) else roles[0]
    require_choice("role", role, roles)
    _check(conditions, cast)
    for first in range(0, len(episodes), batch_size):
        yield _play(cast, episodes[first : first + batch_size], conditions, role, reader)


def _cast(
    team: Agent | Mapping[str, Agent], roles: list[str], world: WorldSpec | None
) -> dict[str, Agent]:
    if not isinstance(team, Mapping):
        return dict.fromkeys(roles, team)
    for role in team:
        require_choice("a role in the team", role, roles)
    partner = SCRIPTED.get(world.baselines[0] if world else "oracle", SCRIPTED["random"])
    return {role: team.get(role, partner) for role in roles}


def _check(conditions: Sequence[Condition], cast: Mapping[str, Agent]) -> None:
    names = [condition.name for condition in conditions]
    if len(set(names)) != len(names):
        raise InputError(f"two conditions are named {max(names, key=names.count)!r}")
    for condition in conditions:
        require_choice("a condition's role", condition.role, (None, *cast))
        meant = [a for role, a in cast.items() if a.sites and condition.role in (None, role)]
        if condition.edits and not meant:
            raise InputError(f"condition {condition.name!r} has edits, but its agent has no sites")
        for agent, edit in product(meant, condition.edits):
            require_suited(agent, edit)


def _play(
    cast: Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition],
    focus: str,
    reader: Reader | None,
) -> list[Row]:
    branches = []
    for episode in episodes:
        memories = {role: agent.start(role) for role, agent in cast.items()}
        lanes = [_Lane(condition, dict(memories)) for condition in conditions]
        branches.append(_Branch(episode, episode.start(), lanes))
    order = [lane for branch in branches for lane in branch.lanes]
    rows: dict[_Lane, Row] = {}
    # A model pays for each pass. So its questions wait while any other branch can go on without it.
    waiting: list[_Branch] = []
    open_questions: dict[str, list[_Asked]] = {role: [] for role in cast}
    while branches or waiting:
        for role, agent in cast.items():
            role_reader = reader if role == focus else None
            if acting := [branch for branch in branches if role in branch.world.agents]:
                labels = [branch.world.labels(role) for branch in acting]
                _observe(agent, role, acting, labels)
                open_questions[role] += _questions(agent, role, acting, labels, role_reader)
            if not (branches and repeats(agent)):
                traced = role == focus or bool(agent.sites) or abilities_of(agent).text
                _answer(agent, role, open_questions[role], traced, role_reader)
                open_questions[role] = []
        if not branches:
            branches, waiting = waiting, []
        waiting += [branch for branch in branches if branch.unanswered]
        ready = [branch for branch in branches if not branch.unanswered]
        branches = [fork for branch in ready for fork in _advance(branch, focus, rows)]
    return [rows[lane] for lane in order]


def _observe(
    agent: Agent, role: str, branches: list[_Branch], labels: list[dict[str, bool]]
) -> None:
    """Lanes of one branch that share a memory observe once, and go on sharing it."""
    groups: list[list[_Lane]] = []
    views = []
    for branch, truth in zip(branches, labels, strict=True):
        sharing = defaultdict(list)
        for lane in branch.lanes:
            sharing[id(lane.memories[role])].append(lane)
        groups += sharing.values()
        views += [shown(agent, branch.world.view(role), truth)] * len(sharing)
    memories = agent.observe([lanes[0].memories[role] for lanes in groups], views)
    for lanes, memory in zip(groups, memories, strict=True):
        for lane in lanes:
            lane.memories[role] = memory


def _questions(
    agent: Agent,
    role: str,
    branches: list[_Branch],
    labels: list[dict[str, bool]],
    reader: Reader | None,
) -> Iterator[_Asked]:
    """One for the lanes of a branch that share a memory and their edits. Those that need no new
    answer act at once."""
    record, control = reader.sites if reader else (), control_of(agent)
    steady, has_sites = repeats(agent), bool(agent.sites)
    for branch, truth in zip(branches, labels, strict=True):
        turn = branch.world.turn(role, control)
        if (question := turn.question) is None:
            for lane in branch.lanes:
                lane.chosen[role] = turn.actions[0]
            continue
        alike = defaultdict(list)
        for lane in branch.lanes:
            meant = has_sites or lane.condition.role == role
            edited = meant and lane.condition.holds(role, branch.step, truth)
            alike[id(lane.memories[role]), lane.condition if edited else None].append(lane)
        label = truth.get(question.label)
        seed = noise_key(branch.episode, branch.world, role, branch.step)
        for (_, condition), lanes in alike.items():
            memory, latest = lanes[0].memories[role], lanes[0].latest.get(role)
            if steady and latest and _still_holds(latest, memory, turn, condition):
                _act(latest, lanes, role, turn, branch.step, label)
                continue
            edits = condition.placed if condition else ()
            request = Request(memory, question, edits, record, allowed=turn.allowed, seed=seed)
            branch.unanswered += 1
            yield _Asked(request, branch, lanes, turn, label, condition)


def _answer(
    agent: Agent, role: str, questions: list[_Asked], traced: bool, reader: Reader | None
) -> None:
    """Put all the questions at once, and let their lanes act."""
    decisions = answered(agent, [asked.request for asked in questions])
    for asked, decision in zip(questions, decisions, strict=True):
        request, branch, lanes, turn, label, condition = asked
        decision = decision.offset(condition.offset) if condition else decision
        choice = choice_in(turn, decision, branch.episode, branch.world, role, branch.step)
        entry = None
        if traced or decision.fault:  # an untraced partner's missing answer voids the episode too
            entry = {"edited": condition is not None, **readings(decision)}
            if reader:
                entry["reading"] = round(float(reader.read(decision.activations)), 4)
            if decision.prompt is not None:
                entry["prompt"] = decision.prompt
        answer = _Answer(request.memory, turn, condition, decision, choice, entry)
        _act(answer, lanes, role, turn, branch.step, label)
        branch.unanswered -= 1


def _still_holds(answer: _Answer, memory: Memory, turn: Turn, condition: Condition | None) -> bool:
    """Whether an agent that `repeats` would choose the same again."""
    return (
        answer.memory is memory
        and answer.condition is condition
        and not answer.decision.temperature
        and (answer.turn.question, answer.turn.allowed) == (turn.question, turn.allowed)
    )


def _act(
    answer: _Answer, lanes: list[_Lane], role: str, turn: Turn, step: int, label: bool | None
) -> None:
    """The lanes take the answer's option, and log it."""
    decision, choice = answer.decision, answer.choice
    for lane in lanes:
        lane.chosen[role], lane.latest[role] = turn.actions[choice], answer
        if decision.memory is not None:
            lane.memories[role] = decision.memory
        if answer.entry is not None:
            lane.decisions.append(
                {"step": step, "role": role, "choice": choice, "label": label, **answer.entry}
            )


def answered(agent: Agent, requests: Sequence[Request]) -> list[Decision]:
    """The agent's decisions, once it is sure that they hold what was asked."""
    decisions = agent.decide(requests) if requests else []
    for request, decision in zip(requests, decisions, strict=True):
        if len(decision.logits) != (count := len(request.question.options)):
            raise InputError(f"the agent scores {len(decision.logits)} options, and has {count}")
        given = len(decision.activations)
        if given < len(request.record) and given < len(set(request.record)):
            raise InputError("the agent's `decide` must return the activations in `request.record`")
    return list(map(_judged, requests, decisions))


def _judged(request: Request, decision: Decision) -> Decision:
    """An illegal option is no answer, if the agent wrote it or gave no legal one a chance.

    An agent that only scores the options takes the best of the legal ones.
    """
    if request.allowed is None or decision.fault or request.allowed[decision.choice]:
        return decision
    if (
        decision.reply is None
        and not np.isneginf(decision.logits[np.array(request.allowed, bool)]).all()
    ):
        return decision
    reply = decision.reply or request.question.options[decision.choice]
    return replace(decision, fault="illegal", reply=reply)


def noise_key(episode: Episode, world: World, role: str, step: int) -> tuple[int, ...]:
    """The seed of all chance in one decision. It is the same under every condition."""
    return episode.seed, world.possible_agents.index(role), step, *filter(None, [episode.chance])


def choice_in(
    turn: Turn, decision: Decision, episode: Episode, world: World, role: str, step: int
) -> int:
    """The option taken among the legal ones. With no answer it only lets the world go on."""
    if turn.allowed is not None:
        legal = np.nan_to_num(decision.logits, nan=np.nan, neginf=-1e30)
        decision = replace(decision, logits=np.where(turn.allowed, legal, -np.inf))
    return sample(decision, *noise_key(episode, world, role, step))


def sample(decision: Decision, *key: int) -> int:
    """The option taken. The noise depends on `key` alone, so conditions are paired."""
    if np.isnan(decision.logits).any():
        raise InputError("the agent's logits are NaN: use a weaker edit, or a wider dtype")
    if decision.temperature == 0:
        return decision.choice
    noise = np.random.default_rng(key).gumbel(size=len(decision.logits))
    return int((decision.logits / decision.temperature + noise).argmax())


def readings(decision: Decision) -> Row:
    """What a row keeps of a decision, beside the option taken."""
    margin = decision.margin
    numbers = {"margin": margin, "kl": decision.kl, "answer_mass": decision.answer_mass}
    if margin is not None and len(decision.logits) > 2:
        numbers["lead"] = float(np.diff(np.sort(decision.logits)[-2:])[0])  # of the best option
    row: Row = {name: round(value, 6) for name, value in numbers.items() if value is not None}
    if decision.reply is not None or decision.fault:
        row |= {"reply": decision.reply or "", "parsed": decision.parsed}
    words = {"fault": decision.fault, "reasoning": decision.reasoning}
    return row | {name: text for name, text in words.items() if text is not None}


def _twin_seed(episode: Episode) -> dict[str, int]:
    """Where a family can hold several sets of twins, their seed tells which belong together."""
    return {"twin_seed": episode.seed} if episode.spec and episode.spec.item else {}


def _unscored(measures: Row, world: WorldSpec | None) -> Row:
    """What replaces the scores of an episode that went on with an option which nobody chose."""
    scores, group = ((*world.measures, "choice"), world.group_by) if world else (("choice",), None)
    blank = (n for n, value in measures.items() if n in scores or isinstance(value, bool))
    return {
        "outcome": UNANSWERED,
        "return": None,
        **{name: None for name in blank if name != group},
    }


def _logged(decisions: list[Row], roles: list[str]) -> Row:
    """The decisions by step and role. Each prompt stands once, and they give its number."""
    decisions.sort(key=lambda entry: (entry["step"], roles.index(entry["role"])))
    prompts: dict[str, int] = {}
    for entry in decisions:
        if "prompt" in entry:
            entry["prompt"] = prompts.setdefault(entry["prompt"], len(prompts))
    return {"decisions": decisions, **({"prompts": list(prompts)} if prompts else {})}


def _advance(branch: _Branch, focus: str, rows: dict[_Lane, Row]) -> Iterator[_Branch]:
    """Step the branch, forking it by joint action. Finished lanes leave their row in `rows`."""
    roles = list(branch.world.agents)
    alike = defaultdict(list)
    for lane in branch.lanes:
        alike[tuple(lane.chosen[role] for role in roles)].append(lane)
    worlds = [branch.world, *(branch.world.clone() for _ in range(len(alike) - 1))]
    for world, (joint, lanes) in zip(worlds, alike.items(), strict=True):
        _, rewards, _, _, infos = world.step(dict(zip(roles, joint, strict=True)))
        for lane in lanes:
            lane.actions.append(list(joint))
            lane.rewards.append(rewards[focus])
        if world.agents:
            yield _Branch(branch.episode, world, lanes, branch.step + 1)
            continue
        measures = world.measures(focus)
        for lane in lanes:
            rows[lane] = {
                "episode": branch.episode.name,
                "condition": lane.condition.name,
                "outcome": infos[focus]["outcome"],
                "return": round(math.fsum(lane.rewards), 9),
                "steps": branch.step + 1,
                "family": branch.episode.family,
                **_twin_seed(branch.episode),
                "role": focus,
                **measures,
                **lane.condition.fields,
                "actions": lane.actions,
                **_logged(lane.decisions, world.possible_agents),
            }
            if any("fault" in decision for decision in lane.decisions):
                rows[lane] |= _unscored(measures, branch.episode.spec)
