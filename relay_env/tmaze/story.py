"""The T-maze in plain words, for pages."""

from collections.abc import Iterator, Mapping

from relay_env.tmaze import maze as m
from relay_env.tmaze.parallel import TMaze

TASK = (
    "In the T-maze, a banner at the start names the arm that holds the goal. The walker must "
    "remember it until the junction, where the banner is out of sight."
)
TERMS = {
    "walker": "The one role in the T-maze.",
    "cue": "Something seen that points to an answer. In the T-maze, the banner at the start.",
    "re-cue": "A second banner, inside an arm. An informative one names the goal's true arm.",
    "scouting": "Climbing the lookout at the junction, from which the goal's banner is seen.",
    "override": "A training episode whose first banner is false, and is corrected by the re-cue.",
    "dead end": "The walker reaches the end of an arm without the goal, which loses the episode.",
}
_ARMS = ("the left arm", "the right arm", "the arm ahead")


def told(before: TMaze, actions: Mapping[str, int], after: TMaze) -> Iterator[str]:
    maze, (was, now) = after.maze, after._path[-2:]
    if len(before._path) == 1:
        yield (
            "No banner stood at the start."
            if maze.cue is None
            else _banner(maze, maze.cue, "first")
        )
    if now.on_lookout:
        yield "The walker climbs the lookout."
    elif now == was:
        yield f"The walker tries '{m.ACTIONS[actions[m.ROLE]]}', which leads nowhere."
    elif now == m.AT_JUNCTION:
        yield "The walker is at the junction."
    elif now.arm is not None and was == m.AT_JUNCTION:
        yield f"The walker enters {_ARMS[now.arm]}."
    elif now.outward != was.outward:
        yield "The walker turns back."
    if (now.on_lookout or now.arm is not None) and (colour := maze.banner(now)) is not None:
        yield _banner(maze, colour, "lookout's" if now.on_lookout else "arm's")
    if after.agents:
        return
    if now.arm is None or now.depth < m.ARM_LENGTH:
        yield f"Time ran out after {len(before._path)} steps, with the walker still on its way."
    elif now.arm == maze.goal:
        yield f"The walker wins: the goal is at the end of {_ARMS[now.arm]}."
    else:
        yield f"The walker lost: it went to the end of {_ARMS[now.arm]}, not {_ARMS[maze.goal]}."


def _banner(maze: m.Maze, colour: int, which: str) -> str:
    if colour == m.NEUTRAL:
        return f"The {which} banner says nothing."
    truly = "truly" if colour == maze.goal else "falsely"
    return f"The {which} banner names {_ARMS[colour]}, {truly}."
