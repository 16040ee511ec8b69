"""Run folders, resuming, reports and wandb. This package knows no study."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load"]


def load(*folders: str | Path, table: str = "rows") -> "pd.DataFrame":
    """The rows of some runs, with each run's options as further columns.

    The column `run` holds the folder. An option that is given by role or by key has a column for
    each, such as `agent.holder_0` or `set.delay`. Where rows have a field of an option's name, the
    option's column is `option.NAME`.

    Args:
        *folders: Run folders, folders that hold run folders, or the folders of `relay run`.
        table: Another table of the runs, such as `curve` or `controls`.
    """
    from relay_runs.frames import frame_of_runs  # pandas takes a while to import

    return frame_of_runs(folders, table)
