"""The replay viewer's data: which episodes a page embeds, and their frames and decisions."""

import difflib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from agents.lm.wording import Wording
from agents.protocol import FAULTS
from eval.core.unanswered import fault_of
from eval.report import replay
from eval.report.narration import deeds, entries_of, narrated, spelled_out
from relay_env import Episode, InputError, View
from relay_env.world import EXPERT
from relay_runs.folder import Row, Run
from relay_runs.progress import say
from relay_runs.sprites import SIZE, Numbered, Sprites

FIRST, MOST = 20, 48
"""A page embeds an example of each kind of row, the FIRST episodes, then rare ones, up to MOST."""
MAX_STEPS, MAX_TILES = 12_000, 12_000
"""Once a page holds this many steps or distinct tiles, it takes no further episode."""

_SHOWN = ("step", "role", "choice", "label", "edited", "margin", "reading", "reply")
_TERMS = {"margin": "margin", "reading": "probe", "label": "expert"}
Groups = dict[tuple[str, str, str | None], list[str]]
"""The names of the episodes, by condition, outcome and group."""


def _replayable(run: Run, episodes: Mapping[str, Episode]) -> Iterator[Row]:
    return (row for row in run.rows() if replay.is_episode(row) and row["episode"] in episodes)


def _group(row: Row, episode: Episode) -> str | None:
    value = row.get(episode.spec.group_by or "") if episode.spec else None
    return None if value is None else str(value)


def replays(
    run: Run, episodes: Sequence[Episode], wanted: Sequence[str] = ()
) -> dict[str, Any] | None:
    """None if no row can be replayed. The episodes `wanted` come first, whatever their size."""
    known = {episode.name: episode for episode in episodes}
    groups: Groups = defaultdict(list)
    for row in _replayable(run, known) if known else ():
        group = _group(row, known[row["episode"]])
        groups[row["condition"], row["outcome"], group].append(row["episode"])
    played = {name for names in groups.values() for name in names}
    names = [name for name in known if name in played]
    for name in wanted:
        _require_episode(run, name, names)
    if not names:
        return None
    rows: dict[str, dict[str, Row]] = {name: {} for name in _chosen(names, groups, wanted)}
    for row in _replayable(run, {name: known[name] for name in rows}):
        rows[row["episode"]].setdefault(row["condition"], row)
    pack, packed = _Pack(run.config["agents"]), []
    for name, by_condition in rows.items():
        if name not in wanted and pack.full:
            break
        try:
            packed.append(pack.episode(known[name], list(by_condition.values())))
        except InputError as error:
            if name in wanted:
                raise
            say(f"Left out of the replay viewer: {error}")
    if not packed:
        return None
    here = {episode["name"] for episode in packed}
    order = list(dict.fromkeys([*wanted, *(name for name in names if name in here)]))
    packed.sort(key=lambda episode: order.index(episode["name"]))
    worlds = [spec for name in here if (spec := known[name].spec)]
    return {
        "note": _note(len(here), len(names)),
        "wanted": list(wanted),
        "pair": _pair(list(dict.fromkeys(condition for condition, _, _ in groups))),
        "labels": [run.options.get("label"), "belief", "event"],
        "meanings": {
            name: {"meaning": label.meaning, "options": label.options}
            for world in worlds
            for name, label in world.labels.items()
        },
        "key": {thing: text for world in worlds for thing, text in world.picture_key.items()},
        "words": _words(groups, pack),
        "index": _index(names, groups),
        "episodes": packed,
        "tracks": pack.tracks,
        "shared": [json.loads(value) for value in pack.shared],
        "sprites": pack.sprites.packed(),
    }


def _words(groups: Groups, pack: "_Pack") -> list[str]:
    """The viewer's text in which a reader may meet a term."""
    named = (str(part).replace("_", " ") for key in groups for part in key)
    return list(dict.fromkeys([*named, "label", *sorted(pack.fields)]))


def _index(names: Sequence[str], groups: Groups) -> dict[str, Any]:
    """How every episode of the run ended under each condition, so that a filter finds them all."""
    kinds = Numbered()
    endings: dict[str, dict[str, int]] = defaultdict(dict)
    for (condition, outcome, group), members in groups.items():
        endings[condition] |= dict.fromkeys(members, kinds[outcome, group] + 1)
    conditions = [[name, [ended.get(n, 0) for n in names]] for name, ended in endings.items()]
    return {"names": names, "kinds": list(kinds), "conditions": conditions}


def _require_episode(run: Run, name: str, names: Sequence[str]) -> None:
    if not names:
        raise InputError(f"{run.path} holds no episodes to replay")
    if name not in names:
        near = difflib.get_close_matches(name, names[:2000], 3, 0.0)
        raise InputError(f"{run.path} has no episode {name!r}; it has such as {', '.join(near)}")


def _chosen(names: Sequence[str], groups: Groups, wanted: Sequence[str]) -> list[str]:
    """By priority. So that every filter finds something, each group's example comes early."""
    chosen = dict.fromkeys(names[:1])
    for members in sorted(groups.values(), key=len, reverse=True):
        if chosen.keys().isdisjoint(members):
            chosen[members[0]] = None
    chosen |= dict.fromkeys(names if len(names) <= MOST else names[:FIRST])
    for members in sorted(groups.values(), key=len)[:-1]:
        chosen |= dict.fromkeys(members[:MOST])
    return list(dict.fromkeys([*wanted, *islice(chosen, MOST)]))


def _note(here: int, total: int) -> str:
    if here == total:
        return f"This page embeds every episode that the run can replay ({total})."
    return (
        f"This page embeds {here} of the run's {total:,} episodes: as room allows, an example of "
        "each outcome, the first ones, and more of the rarest outcomes."
    )


def _pair(conditions: Sequence[str]) -> list[str]:
    """The viewer opens on no edit against the first edit, the bridge if there is one."""
    return sorted(conditions, key=lambda name: (name != "none", name != "bridge"))[:2]


class _Pack:
    """Keeps once whatever conditions and episodes have in common."""

    def __init__(self, agents: Mapping[str, Mapping[str, Any]]) -> None:
        self._agents = agents
        self._wordings = {
            role: Wording.read(who["prompts"]) for role, who in agents.items() if "prompts" in who
        }
        self.fields: set[str] = set()
        self.sprites, self.shared = Sprites(), Numbered()
        self.tracks: list[dict[str, Any]] = []
        self._drawn: dict[Any, int] = {}
        self._steps = 0

    @property
    def full(self) -> bool:
        return self._steps >= MAX_STEPS or len(self.sprites.tiles) >= MAX_TILES

    def _share(self, value: Any) -> int:
        return self.shared[json.dumps(value, default=lambda scalar: scalar.item())]

    def _frame(self, view: View) -> int:
        key = view.draw, view.array.shape, view.array.tobytes()
        if key not in self._drawn:
            self._drawn[key] = self.sprites.add(replay.picture(view, SIZE))
        return self._drawn[key]

    def episode(self, episode: Episode, rows: Sequence[Row]) -> dict[str, Any]:
        traced = (made["role"] for row in rows for made in row["decisions"])
        readers = episode.spec.roles if episode.spec and episode.spec.narrated else ()
        roles = list(dict.fromkeys([*(row["role"] for row in rows), *traced, *readers]))
        courses: dict[str, tuple[int, dict[tuple[str, int], Any]]] = {}
        packed = []
        for row in rows:
            key = repr([row[name] for name in ("role", "actions", "outcome", "return")])
            if key not in courses:
                courses[key] = len(self.tracks), self._track(episode, row, roles)
            track, asked = courses[key]
            self._steps += len(row["decisions"]) // 4  # a decision weighs less than a frame
            packed.append(
                {
                    **{name: row[name] for name in ("condition", "outcome", "role")},
                    "group": _group(row, episode),
                    "track": track,
                    "decisions": [self._decision(made, row, asked) for made in row["decisions"]],
                }
            )
        return {"name": episode.name, "roles": roles, "rows": packed}

    def _track(
        self, episode: Episode, row: Row, roles: Sequence[str]
    ) -> dict[tuple[str, int], Any]:
        """Adds the row's track. Gives the questions, entries and action, by role and step."""
        steps: dict[str, list[list[float]]] = {role: [] for role in roles}
        track: dict[str, Any] = {"deeds": [], "events": [], "roles": steps}
        asked: dict[tuple[str, int], Any] = {}
        seen: dict[str, bytes] = {}
        returns = dict.fromkeys(roles, 0.0)
        for now, events in narrated(episode, row):
            track["deeds"].append(self._share(list(deeds(now).items())))
            track["events"] += [[now.step, self._share(event)] for event in events]
            for role in roles:
                if role in now.actions:
                    possible, entries = replay.questions(now, role), entries_of(now.world, role)
                    asked[role, now.step] = possible, entries, now.actions[role]
                returns[role] += now.rewards.get(role, 0)
                whole, view = (now.world.view(role, fog) for fog in (False, True))
                labels = {n: value for n, value in now.world.labels(role).items() if n != EXPERT}
                is_new, seen[role] = seen.get(role) != view.key, view.key
                shown = self._frame(whole), self._frame(view), self._share(labels), int(is_new)
                words = [self._share(view.text)] if episode.spec and episode.spec.narrated else []
                steps[role].append([*shown, round(float(returns[role]), 6), *words])
        self.tracks.append(track)
        self._steps += len(track["deeds"]) * len(roles)
        return asked

    def _decision(self, decision: Row, row: Row, asked: Mapping[tuple[str, int], Any]) -> Row:
        shown = {name: decision[name] for name in _SHOWN if name in decision}
        self.fields |= {_TERMS[name] for name in _TERMS.keys() & shown.keys()}
        if fault := fault_of(decision):
            shown["fault"] = FAULTS[fault]
        if "reasoning" in decision:
            shown["reasoning"] = self._share(decision["reasoning"])
        possible, entries, action = asked[decision["role"], decision["step"]]
        agent = self._agents.get(decision["role"], {})
        if question := replay.question_of(possible, decision, action):
            if wording := self._wordings.get(decision["role"]):
                question = wording(question)
            question = spelled_out(question, entries)
            parts = {name: getattr(question, name) for name in ("briefing", "text", "options")}
            shown["question"] = self._share(parts)
        if "prompt" in decision:
            prompt = row["prompts"][decision["prompt"]]
            # A video, or a frame that is cut into parts, has another number of marks than frames.
            marks = prompt.count("[frame]")
            most = (
                agent.get("frames", marks) if agent.get("memory", "window") == "window" else marks
            )
            frames = min(math.inf if marks and agent.get("video") else marks, most)
            shown |= {"prompt": self._share(prompt), "frames": frames}
        return shown
