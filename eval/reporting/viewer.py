"""The replay viewer's data: which episodes a page embeds, and their frames and decisions."""

import difflib
import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from eval.reporting import replay
from relay_env import Episode, InputError, View
from relay_runs.folder import Row, Run
from relay_runs.progress import say
from relay_runs.sprites import SIZE, Numbered, Sprites

FIRST, MOST = 20, 48
"""A page embeds an example of each kind of row and the FIRST episodes, up to the MOST in all."""
MAX_STEPS, MAX_TILES = 12_000, 12_000
"""Once a page holds this many steps or distinct tiles, it takes no further episode."""

_KEPT = ("step", "role", "choice", "label", "edited", "margin", "reading", "reply", "parsed")
Groups = dict[tuple[str, str, str | None], list[str]]
"""The names of the episodes, by condition, outcome and group."""


def replayable(run: Run, episodes: Mapping[str, Episode]) -> Iterator[Row]:
    return (row for row in run.rows() if replay.is_episode(row) and row["episode"] in episodes)


def _group(row: Row, episode: Episode) -> str | None:
    value = row.get(episode.spec.group_by or "") if episode.spec else None
    return None if value is None else str(value)


def replays(
    run: Run, episodes: Sequence[Episode], wanted: Sequence[str] = ()
) -> dict[str, Any] | None:
    """None if no row can be replayed. The episodes `wanted` come first, whatever their size."""
    known = {one.name: one for one in episodes}
    groups: Groups = defaultdict(list)
    for row in replayable(run, known) if known else ():
        group = _group(row, known[row["episode"]])
        groups[row["condition"], row["outcome"], group].append(row["episode"])
    played = {name for names in groups.values() for name in names}
    names = [name for name in known if name in played]
    for name in wanted:
        _require_episode(run, name, names)
    if not names:
        return None
    rows: dict[str, dict[str, Row]] = {name: {} for name in _chosen(names, groups, wanted)}
    for row in replayable(run, {name: known[name] for name in rows}):
        rows[row["episode"]].setdefault(row["condition"], row)
    pack, packed = _Pack(), []
    for name, own in rows.items():
        if name not in wanted and pack.full:
            break
        try:
            packed.append(pack.episode(known[name], list(own.values())))
        except InputError as error:
            if name in wanted:
                raise
            say(f"Left out of the replay viewer: {error}")
    if not packed:
        return None
    here = {one["name"] for one in packed}
    order = list(dict.fromkeys([*wanted, *(name for name in names if name in here)]))
    packed.sort(key=lambda one: order.index(one["name"]))
    return {
        "note": _note(run, len(here), len(names), wanted),
        "pair": _pair(list(dict.fromkeys(condition for condition, _, _ in groups))),
        "labels": [run.options.get("label"), "belief", "event"],
        "groups": [
            {
                **dict(zip(("condition", "outcome", "group"), key, strict=True)),
                "count": len(members),
                "others": list(islice((one for one in members if one not in here), 4)),
            }
            for key, members in groups.items()
        ],
        "episodes": packed,
        "tracks": pack.tracks,
        "shared": [json.loads(one) for one in pack.shared],
        "sprites": pack.sprites.packed(),
    }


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
    return list(dict.fromkeys([*wanted, *islice(chosen, MOST)]))


def _note(run: Run, here: int, total: int, wanted: Sequence[str]) -> str:
    if here == total:
        return f"This page embeds every episode that the run can replay ({total})."
    asked = f"{', '.join(wanted)}, " if wanted else ""
    return (
        f"This page embeds {here} of the run's {total:,} episodes: {asked}as room allows, an "
        "example of each outcome, and the first ones. To replay another: "
        f"relay report {shlex.quote(str(run.path))} --episode NAME"
    )


def _pair(conditions: Sequence[str]) -> list[str]:
    """The viewer opens on no edit against the first edit, the bridge if there is one."""
    return sorted(conditions, key=lambda name: (name != "none", name != "bridge"))[:2]


class _Pack:
    """Keeps once whatever conditions and episodes have in common."""

    def __init__(self) -> None:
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
        traced = (one["role"] for row in rows for one in row["decisions"])
        roles = list(dict.fromkeys([*(row["role"] for row in rows), *traced]))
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
                    **{name: row[name] for name in ("condition", "outcome", "return")},
                    "group": _group(row, episode),
                    "track": track,
                    "decisions": [self._decision(one, row, asked) for one in row["decisions"]],
                }
            )
        return {"name": episode.name, "roles": roles, "rows": packed}

    def _track(
        self, episode: Episode, row: Row, roles: Sequence[str]
    ) -> dict[tuple[str, int], Any]:
        """Adds the row's track. Gives the possible questions and the action, by role and step."""

        steps: dict[str, list[list[int]]] = {role: [] for role in roles}
        asked, returns = {}, []
        for moment in replay.replayed(episode, row):
            returns.append(round(moment.total, 6))
            for role in roles:
                name = None
                if (action := moment.actions.get(role)) is not None:
                    possible = replay.questions(moment, role)
                    asked[role, moment.step] = possible, action
                    named = [q.options[a.index(action)] for q, a, _ in possible if action in a]
                    name = named[-1] if named else ""
                frames = [self._frame(moment.world.view(role, fog)) for fog in (False, True)]
                steps[role].append([*frames, *map(self._share, (moment.world.labels(role), name))])
        self.tracks.append({"joints": row["actions"], "returns": returns, "roles": steps})
        self._steps += len(returns) * len(roles)
        return asked

    def _decision(self, decision: Row, row: Row, asked: Mapping[tuple[str, int], Any]) -> Row:
        kept = {name: decision[name] for name in _KEPT if name in decision}
        possible, action = asked[decision["role"], decision["step"]]
        if question := replay.question_of(possible, decision, action):
            text = f"{question.briefing}\n\n{question.text}".strip()
            kept["question"] = self._share({"text": text, "options": question.options})
        if "prompt" in decision:
            kept["prompt"] = self._share(row["prompts"][decision["prompt"]])
        return kept
