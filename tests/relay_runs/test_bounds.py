"""Limits that stand on an option's field."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest

from relay_cli.main import main
from relay_env import InputError
from relay_runs.bounds import Checked, LearningRate, OptionalCount, within


@dataclass(frozen=True)
class Options(Checked):
    top: OptionalCount = None
    rate: LearningRate = 1.0
    ranks: Annotated[tuple[int, ...], within(2, 4)] = (2, 4)
    share: Annotated[float, within(0)] = 0.0
    views: tuple[Literal["ego", "map"], ...] = ()


@pytest.mark.parametrize(
    ("name", "taken", "refused"),
    [
        ("top", [None, 1, np.int64(9)], [0, 1.5, True, "1"]),
        ("rate", [1, 1e-9], [0, 1.01, math.nan, None]),
        ("ranks", [(), (2, 3, 4)], [(2, 5), (1,), (2.5,)]),
        ("share", [0, 1e9], [-1e-9, math.inf]),
        ("views", [("map", "ego")], [("map", "side"), None]),
    ],
)
def test_a_value_is_held_to_its_field(name, taken, refused):
    for value in taken:
        assert getattr(Options(**{name: value}), name) == value
    for value in refused:
        with pytest.raises(InputError, match=f"^{name} must be"):
            Options(**{name: value})


def test_a_minimum_is_in_the_help_and_is_checked_before_the_model_is_looked_for(capsys, tmp_path):
    with pytest.raises(SystemExit):
        main(["probe", "--help"])
    assert "(at least 8; default: 160)" in " ".join(
        capsys.readouterr().out.replace("│", "").split()
    )
    with pytest.raises(SystemExit, match="2"):
        main(["probe", "--agent", str(tmp_path / "none"), "--episodes", "7"])
    assert "episodes must be a whole number of at least 8, not 7" in capsys.readouterr().err
