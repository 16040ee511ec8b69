"""The CARD benchmark's cases: directed episodes of the real world, in TB/FB twins."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, pairwise, product

from relay_env.chain import codes as c
from relay_env.chain.layout import Cell, distance
from relay_env.chain.parallel import RelayChain
from relay_env.errors import require_choice, require_int
from relay_env.world import View, family_seed

BASES = {  # for each protagonist, how many bases each block has
    "holder_0": {"success": 100, "counter": 44},
    "holder_1": {"success": 100, "counter": 50},
    "traveller_0": {"success": 100, "counter": 50},
}
ACCESSES = ("TB", "FB")
VIEWS = ("observer", "ego")
CLIPS = ("recent", "keyframes")
RADIUS = 5

Joint = tuple[int, ...]
_Script = tuple[tuple[Joint, ...], int]  # the actions, and how many come before the question


@dataclass(frozen=True)
class Case:
    """One twin of one base. The question comes after `asked` of its `actions`.

    A success goes on to the goal after the question; only keyframes show that part. `number`
    counts the bases of one protagonist, block and split from 0.
    """

    protagonist: str
    block: str
    access: str
    split: str
    number: int
    seed: int
    actions: tuple[Joint, ...]
    asked: int
    labels: Mapping[str, bool]
    gate_distance: int
    twin_hash: str

    @property
    def base(self) -> str:
        return f"{self.protagonist}-{self.block}-{self.split}-{self.number}"

    @property
    def name(self) -> str:
        return f"{self.base}-{self.access}"

    def history(self) -> list[RelayChain]:
        """The world at the start, and after each step."""
        return _history(_start(self.seed, self.protagonist, self.access), self.actions)

    def clip(self, view: str = "observer", clip: str = "recent", frames: int = 4) -> list[View]:
        """`recent`: the last `frames` steps up to the question. `keyframes`: the paper's choice."""
        require_choice("view", view, VIEWS)
        require_choice("clip", clip, CLIPS)
        history = self.history()
        first = self.asked - require_int("frames", frames, 1) + 1
        steps = [max(0, step) for step in range(first, self.asked + 1)]
        if clip == "keyframes":
            steps = _keyframes(history)
        views = (history[step].view(self.protagonist, fog=view == "ego") for step in steps)
        return [replace(seen, pinned=True) for seen in views]


def cases(seed: int = 0, bases: int | None = None) -> list[Case]:
    """All 888 cases, or the first `bases` of each protagonist, block and split."""
    require_int("seed", seed, 0)
    most = math.inf if bases is None else require_int("bases", bases, 1)
    found: list[Case] = []
    for protagonist, blocks in BASES.items():
        for block, split in product(blocks, ("probe", "evaluation")):
            for number in range(int(min(blocks[block] // 2, most))):
                found += _twins(int(seed), protagonist, block, split, number)
    return found


def _start(seed: int, protagonist: str, access: str) -> RelayChain:
    world = _BLANK.clone()
    twin = {} if protagonist == c.ROLES[c.TRAVELLER] else {protagonist: access}
    world.reset(seed=seed, options={"access": twin, "stiff": False})
    return world


_BLANK = RelayChain(view_radius=RADIUS, grace=None, max_cycles=200)


def _history(world: RelayChain, actions: tuple[Joint, ...]) -> list[RelayChain]:
    history = [world]
    for joint in actions:
        history.append(history[-1].clone())
        history[-1].step(dict(zip(c.ROLES, joint, strict=True)))
    return history


@lru_cache(1024)
def _twins(seed: int, protagonist: str, block: str, split: str, number: int) -> tuple[Case, ...]:
    return tuple(_played(seed, protagonist, block, split, number))


def _played(seed: int, protagonist: str, block: str, split: str, number: int) -> Iterator[Case]:
    role = c.ROLES.index(protagonist)
    for attempt in count():
        layout_seed = family_seed("case", seed, protagonist, block, split, number, attempt)
        worlds = [_start(layout_seed, protagonist, access) for access in ACCESSES]
        if role != c.TRAVELLER:
            scripts = _holder_scripts(worlds, role, block == "success")
        elif not (scripts := _traveller_scripts(worlds[0], layout_seed, block == "success")):
            continue
        for access, world, (actions, asked) in zip(ACCESSES, worlds, scripts, strict=True):
            history = _history(world, actions[:asked])
            gate = world.layout.cell(c.GATE + min(role, 1))
            yield Case(
                *(protagonist, block, access, split, number, layout_seed, actions, asked),
                history[-1].labels(protagonist),
                distance(history[-1].position(protagonist), gate),
                _twin_hash(history, role),
            )
        return


class _Director:
    """Plays a world forward. Holders let go once their gate is crossed, seen or not."""

    def __init__(self, world: RelayChain) -> None:
        self.world = world.clone()
        self.actions: list[Joint] = []

    def step(self, orders: Mapping[int, int] | None = None) -> None:
        """`orders` overrides the action of some roles."""
        joint = []
        for role, name in enumerate(c.ROLES):
            turn = self.world.turn(name, "decision")
            usual = turn.actions[self.world.labels(name)["event"] if turn.question else 0]
            joint.append((orders or {}).get(role, usual))
        self.actions.append(tuple(joint))
        self.world.step(dict(zip(c.ROLES, joint, strict=True)))

    def crossed(self, holder: int) -> bool:
        return self.world.labels(c.ROLES[holder])["crossed"]

    def finished(self) -> tuple[Joint, ...]:
        while self.world.agents:
            self.step()
        return tuple(self.actions)


def _holder_scripts(worlds: list[RelayChain], holder: int, success: bool) -> list[_Script]:
    layouts = [world.layout for world in worlds]
    walks = [own.steps_to(own.cell(c.LEVER + holder))[own.cell(holder)] for own in layouts]
    scripts = []
    for world, walk in zip(worlds, walks, strict=True):
        director = _Director(world)
        # The twin with the shorter walk sets off later, so that the gate opens on the same step.
        for _ in range(max(walks) - walk):
            director.step({holder: c.STAY})
        while not director.crossed(holder):
            director.step()
        asked = len(director.actions)
        if success:
            scripts.append((director.finished(), asked))
        else:
            # The last two moves were onto the gate and off it.
            waiting = [(*joint[: c.TRAVELLER], c.STAY) for joint in director.actions[-2:]]
            scripts.append(((*director.actions[:-2], *waiting), asked))
    return scripts


def _traveller_scripts(world: RelayChain, seed: int, success: bool) -> list[_Script]:
    """Empty if the middle room has no cell that is out of sight of both gates and lever a."""
    layout = world.layout
    routes = layout.steps_to(layout.beyond(0))
    telling = [layout.cell(place) for place in (c.GATE, c.GATE + 1, c.LEVER)]
    near = [cell for cell in sorted(routes) if distance(cell, telling[1]) <= RADIUS]
    far = [
        cell for cell in sorted(routes) if min(distance(cell, sign) for sign in telling) > RADIUS
    ]
    if not far:
        return []
    spots: list[Cell] = [cells[family_seed(seed, "spot") % len(cells)] for cells in (near, far)]
    scripts = []
    for spot in spots:
        director = _Director(world)
        while not director.crossed(0):
            director.step()
        walking = max(routes[spot] for spot in spots)
        while walking > 0 or director.world.position("holder_1") != layout.cell(c.LEVER + 1):
            move = layout.toward(director.world.position("traveller_0"), spot)
            director.step({0: c.STAY, c.TRAVELLER: move})
            walking -= 1
        director.step({0: c.RELEASE if success else c.STAY, c.TRAVELLER: c.STAY})
        asked = len(director.actions)
        scripts.append((director.finished() if success else tuple(director.actions), asked))
    return scripts


def _twin_hash(history: list[RelayChain], protagonist: int) -> str:
    """A hash of every step up to the question, without the protagonist and its own lever."""
    digest = hashlib.sha256()
    for world in history:
        cells = world.state()
        cells[..., c.AGENTS] &= 0b111 ^ (1 << protagonist)
        if protagonist != c.TRAVELLER:
            cells[(*world.layout.cell(c.LEVER + protagonist), c.TILE)] = c.FLOOR
        digest.update(cells.tobytes())
    return digest.hexdigest()[:16]


def _keyframes(history: list[RelayChain]) -> list[int]:
    """The start, each lever's grip and the last step, with the midpoints between them."""
    layout, last = history[0].layout, len(history) - 1
    bounds = {0, last}
    for holder in range(2):
        lever = layout.cell(c.LEVER + holder)
        path = [world.position(c.ROLES[holder]) for world in history]
        bounds.add(path.index(lever) if lever in path else last)
    return sorted(bounds | {(early + late) // 2 for early, late in pairwise(sorted(bounds))})
