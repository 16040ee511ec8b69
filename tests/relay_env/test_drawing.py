import hashlib
from itertools import combinations

import numpy as np
import pytest

from relay_env.chain.drawing import draw
from tests.relay_env.play import MAP, script, started

SIDE = 256 // 11
# (tile, agents), by the codes in docs/world.md
THINGS = {
    "floor": (1, 0),
    "goal": (3, 0),
    "closed gate": (4, 0),
    "open gate": (5, 0),
    "lever a": (8, 0),
    "lever a, let go": (10, 0),
    "holder_0": (1, 1),
    "holder_1": (1, 2),
    "traveller": (1, 4),
    "holder_0 gripping": (9, 1),
    "holder_1 gripping": (12, 2),
    "holder_0, let go": (10, 1),
    "holder_0 and traveller": (1, 5),
}
# Rows give what is left of red, green and blue. The last three are Viénot-style approximations.
EYES = {
    "greyscale": [[0.299, 0.587, 0.114]] * 3,
    "protanopia": [[0.11, 0.89, 0], [0.11, 0.89, 0], [0, 0, 1]],
    "deuteranopia": [[0.29, 0.71, 0], [0.29, 0.71, 0], [-0.02, 0.02, 1]],
    "tritanopia": [[1, 0.14, -0.14], [0, 0.86, 0.14], [0, 0.86, 0.14]],
}


def seen_by(eye, tile, agents, room):
    """A cell of a 256-pixel frame with a rim of the floor around it, as that eye sees it."""
    cells = np.full((11, 11, 4), (1, room, 0, 1), np.uint8)
    cells[5, 5] = tile, room, agents, 1
    first = (256 - 11 * SIDE) // 2 + 5 * SIDE
    span = slice(first - 2, first + SIDE + 2)
    linear = (draw(cells, 256)[span, span] / 255) ** 2.2
    return np.clip(linear @ np.transpose(EYES[eye]), 0, 1) ** (1 / 2.2)


def outline(picture):
    """Where neighbouring pixels contrast. Recolouring a shape does not move its outline."""
    down = np.abs(np.diff(picture, axis=0)).max(axis=2)[:, 1:]
    across = np.abs(np.diff(picture, axis=1)).max(axis=2)[1:]
    return np.maximum(down, across) > 0.08


@pytest.mark.parametrize("eye", EYES)
@pytest.mark.parametrize("room", [1, 2, 3])
def test_things_differ_by_shape(eye, room):
    shapes = {name: outline(seen_by(eye, *thing, room)) for name, thing in THINGS.items()}
    for one, other in combinations(shapes, 2):
        assert (shapes[one] ^ shapes[other]).sum() >= 30, (one, other)


@pytest.mark.parametrize("eye", EYES)
def test_fog_wall_and_floor_differ_in_brightness(eye):
    fog, wall = (seen_by(eye, tile, 0, 0)[2:-2, 2:-2].mean() for tile in (0, 2))
    floor = min(seen_by(eye, 1, 0, room).mean() for room in (1, 2, 3))
    assert fog + 0.25 < wall < floor - 0.25


def test_a_wide_map_is_centred_with_square_cells():
    frame = started(MAP, render_mode="rgb_array").render()
    drawn = (frame != frame[0, 0]).any(axis=2)
    rows, columns = np.flatnonzero(drawn.any(axis=1)), np.flatnonzero(drawn.any(axis=0))
    assert (len(rows), len(columns)) == (3 * SIDE, 11 * SIDE)
    assert abs(rows[0] - (255 - rows[-1])) <= 1


def test_the_traveller_lights_the_floor_of_its_own_room():
    def colour(row, column):
        return env.render()[93 + row * SIDE + SIDE // 2, 1 + column * SIDE + SIDE // 2].tolist()

    env = started(MAP, render_mode="rgb_array")
    unlit = colour(2, 4)
    script(env, "r", "", "rrrr")
    assert colour(2, 4) == colour(2, 5) != unlit == colour(2, 6)


def test_pixels_never_change():
    """Stored probes and tuned models depend on them. Any cell may stand beside any other."""
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    for rows, size in [(11, 44), (3, 57), (11, 57)]:
        cells = rng.integers(0, (14, 4, 8, 3), size=(rows, 11, 4)).astype(np.uint8)
        digest.update(draw(cells[::-1], size).tobytes())
    assert digest.hexdigest()[:16] == "c7a4b141706544b8"
