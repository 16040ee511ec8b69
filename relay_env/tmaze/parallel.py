"""The T-maze as a PettingZoo parallel env with one role, and as a `World`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from relay_env.base import BaseWorld, Report, metadata, reset_options, started
from relay_env.errors import require_choice, require_int
from relay_env.tmaze import maze as m
from relay_env.tmaze.drawing import FRAME_SIZE, described, first_person, narrated, resized, top_down
from relay_env.tmaze.maze import ROLE, Maze, Place
from relay_env.window import overview
from relay_env.world import Frame, Question, Turn, View

BELIEFS = tuple(f"believes_{arm}" for arm in m.ARMS)
LEAD = 3  # steps from `approaching` to `choosing`
STEP_COST = 0.01

_BRIEFING = (
    "The pictures show, in time order, what you saw while walking through a maze. The goal is at "
    "the end of one arm. A pink banner says that it is on the left, a blue one on the right, and "
    "a green one straight ahead. An orange banner means nothing. A later banner overrules an "
    "earlier one. The ladder at the junction leads to a lookout, from which you can see a banner."
)
_DECISION = Question(
    "Should you take the left arm?",
    "belief",
    _BRIEFING,
    statements=("You should not take the left arm.", "You should take the left arm."),
)
_PRIMITIVE = Question("What is your next move?", "", _BRIEFING, m.ACTIONS)


class TMaze(BaseWorld):
    """A banner at the start names the goal arm, and is out of sight at the junction.

    The walker sees a first-person picture. A second banner inside an arm, the re-cue, may
    confirm or overrule the first.

    Actions: 0 forward, 1 left, 2 right, 3 back, 4 scout (climb the junction's lookout).

    Rewards: -0.01 a step.

    Endings: `success` (+1) at the end of the goal arm, `dead_end` (-1) at the end of another,
    and `timeout`, a truncation.

    `reset` takes the option `goal`, an arm's index, which picks one of the seed's twins.

    Args:
        arms: 2 or 3.
        override: The share of episodes in which the re-cue overrules the first banner.
        kind: `cued`, `scout`, `guess` or `override`. With None, the seed decides.
        recue: `informative`, `confirming`, `neutral` or `absent`. With None, the seed decides.
        max_cycles: Steps until the timeout.
        render_mode: `human`, `rgb_array` or `ansi`.
    """

    metadata = metadata("tmaze_v0", 4)
    outcomes = ("", "success", "dead_end", "timeout")

    def __init__(
        self,
        arms: int = 2,
        override: float = 0.1,
        kind: str | None = None,
        recue: str | None = None,
        max_cycles: int = 40,
        render_mode: str | None = None,
    ) -> None:
        self.settings = m.Settings(arms, override, kind, recue, max_cycles)
        high = np.full((FRAME_SIZE, FRAME_SIZE, 3), 255)  # the walker's array is its picture
        super().__init__(
            [ROLE],
            len(m.ACTIONS),
            "symbolic",
            render_mode,
            256,
            high=high,
            text_length=0,
            smallest=1,
        )
        self._maze: Maze | None = None
        self._path: tuple[Place, ...] = ()
        self._told: int | None = None

    @property
    def maze(self) -> Maze:
        return started(self._maze)

    def _seed_episodes(self, seed: int | None) -> None:
        self._maze_seed = int(np.random.default_rng().integers(2**48)) if seed is None else seed

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        goal = reset_options(options, {"goal": 0}).get("goal")
        if seed is None:
            self._maze_seed = int(np.random.default_rng([self._maze_seed, 1]).integers(2**48))
        else:
            self._seed(require_int("seed", seed, 0))
        self._maze = m.generate(self.settings, self._maze_seed, goal)
        self._path, self._told = (), None
        self._arrive(Place(None, self._maze.length))
        return self._begin()

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        [action] = joint
        place = self.maze.moved(self._path[-1], action)
        self._arrive(place)
        if place.arm is not None and place.depth == m.ARM_LENGTH:
            prize, outcome = (1, "success") if place.arm == self.maze.goal else (-1, "dead_end")
        else:
            prize, outcome = 0, "timeout" if len(self._path) > self.settings.max_cycles else ""
        return {ROLE: prize - STEP_COST}, outcome

    def _observed(self) -> Report:
        return {ROLE: self.view(ROLE).array}, {ROLE: self.labels(ROLE)}

    def _arrive(self, place: Place) -> None:
        self._path += (place,)
        if (banner := self.maze.banner(place)) not in (None, m.NEUTRAL):
            self._told = banner

    def _picture(self) -> Frame:
        """The observer's plan, beside the walker's view."""
        return np.hstack([self.view(ROLE, fog).pixels(self._frame_size) for fog in (False, True)])

    def _screen(self) -> Frame:
        return overview(self.view(ROLE, fog=False), {ROLE: self.view(ROLE)}, 2 * self._frame_size)

    def _words(self) -> str:
        return described(self.maze, self._place(ROLE))

    def position(self, role: str) -> tuple[int, int]:
        """(row, column)."""
        return self._place(role).cell

    def view(self, role: str, fog: bool = True) -> View:
        maze, place = self.maze, self._place(role)
        picture, words = (first_person, narrated) if fog else (top_down, described)
        describe, legend = partial(words, maze, place), "Here each picture is told in words."
        return View(picture(maze, place).copy(), resized, describe=describe, legend=legend)

    def labels(self, role: str) -> dict[str, bool]:
        """`believes_*` and `unsure` follow the last banner seen; `belief` is `believes_left`.

        Up to the first arrival at the junction, `remembering` holds once the cue is behind,
        `approaching` three steps before the junction, and `choosing` on it.
        """
        place, told = self._place(role), self._told
        early = m.AT_JUNCTION not in self._path[:-1]
        return {
            "event": self.maze.goal == 0,
            "belief": told == 0,
            "knowledge": told is not None,
            "unsure": told is None,
            BELIEFS[0]: told == 0,
            BELIEFS[1]: told == 1,
            BELIEFS[2]: told == 2,
            "remembering": early and self.maze.length - place.depth >= m.CUE_CELLS,
            "approaching": early and place.depth == LEAD and place not in self._path[:-1],
            "choosing": early and place == m.AT_JUNCTION,
        }

    def turn(self, role: str, control: str) -> Turn:
        """Under `decision` control a script walks, scouts, guesses and obeys the re-cue.

        It asks at the junction, once a banner has been seen. With three arms, No leaves the
        choice between the other two to the script.
        """
        require_choice("control", control, ("decision", "primitive"))
        place, maze = self._place(role), self.maze
        if control == "primitive":
            return Turn(_PRIMITIVE, tuple(range(len(m.ACTIONS))))
        if place == m.AT_JUNCTION and self._told is not None:
            return Turn(_DECISION, (m.ENTER[max(self._told, 1)], m.LEFT))
        if place == m.AT_JUNCTION:
            return Turn(None, (m.SCOUT if maze.has_lookout else m.ENTER[maze.guess],))
        if place.arm is None:
            astray = place.outward
        else:
            astray = maze.banner(place) not in (None, m.NEUTRAL, place.arm)
        return Turn(None, (m.BACK if astray else m.FORWARD,))

    def measures(self, role: str) -> dict[str, Any]:
        """From the cells walked: the first arm entered (`choice`), and what came before and after.

        `fact` is the goal arm. `turned_back` means turning round at the first arm's re-cue cell.
        """
        self._place(role)
        path = self._path
        entered = next((i for i, place in enumerate(path) if place.arm is not None), len(path))
        choice = path[entered].arm if entered < len(path) else None
        turned = next((place for place in path[entered:] if not place.outward), None)
        return {
            "kind": self.maze.kind,
            "recue": self.maze.recue,
            "cue": self.maze.cue,
            "fact": self.maze.goal,
            "choice": choice,
            "scouted": m.ON_LOOKOUT in path[:entered],
            "turned_back": turned == Place(choice, m.RECUE_CELL - 1),
        }

    def _place(self, role: str) -> Place:
        if role != ROLE:
            require_choice("role", role, (ROLE,))
        started(self._maze)
        return self._path[-1]
