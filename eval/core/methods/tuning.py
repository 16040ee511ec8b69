"""Tuning an adapter in a run folder, with a learning curve, checkpoints and a way to resume."""

from collections.abc import Callable, Iterator, Set

import pandas as pd

from relay_runs.folder import Row, Run
from train.lora import TRAINER_FILE, Objective, Tuner

_SAVE_EVERY = 10  # steps


def tune(
    run: Run,
    description: str,
    tuner: Tuner,
    objective: Objective,
    checkpoints: Set[int],
    scores: Callable[[], Row] = dict,
) -> None:
    """Go on from the tuner's step to the last checkpoint, and save the adapter as the run's own.

    Args:
        run: It gets the curve, and what the tuner needs in order to resume.
        description: For the progress bar.
        tuner: A new one, or one that was restored from the run.
        objective: What is learned.
        checkpoints: The steps after which an adapter is kept.
        scores: Measures the model at each checkpoint, for the curve.
    """
    stops = sorted({*checkpoints, *range(_SAVE_EVERY, max(checkpoints), _SAVE_EVERY)})

    def points() -> Iterator[Row]:
        for stop in (stop for stop in stops if stop >= tuner.step):
            means = pd.DataFrame(tuner.run(objective, stop)).mean().round(6)
            point: Row = {**{str(name): mean for name, mean in means.items()}, "step": stop}
            if stop in checkpoints:
                tuner.save_adapter(run.path / "checkpoints" / f"step-{stop}")
                point |= scores()
            yield point
            tuner.save(run.path / TRAINER_FILE)

    run.log(description, points(), stops[-1])
    tuner.save_adapter(run.path)
