"""Tuning an adapter in a run folder, with a learning curve, checkpoints and a way to resume."""

from collections.abc import Callable, Set
from pathlib import Path

from relay_runs.folder import Row, Run
from train.lora import TRAINER_FILE, Tuner

Training = Callable[[Callable[[Row], None]], None]
"""Takes all the steps that its tuner has left, and calls its argument with each one's figures."""

_SAVE_EVERY = 10  # steps


def evenly(steps: int, count: int) -> set[int]:
    """Step 0, and `count` steps at even distances up to the last."""
    return {round(steps * number / count) for number in range(count + 1)}


def resume(folder: Path, tuner: Tuner) -> bool:
    """Put the tuner where the run in `folder` was last saved. Returns whether it ever was."""
    if saved := (folder / TRAINER_FILE).exists():
        tuner.restore(folder / TRAINER_FILE)
    return saved


def tune(
    run: Run,
    description: str,
    tuner: Tuner,
    training: Training,
    checkpoints: Set[int],
    scores: Callable[[], Row] = dict,
) -> None:
    """Go on from the tuner's step to its last, and save the adapter as the run's own.

    Args:
        run: It gets the curve, and what the tuner needs in order to resume.
        description: For the progress bar.
        tuner: A new one, or one that was restored from the run.
        training: Changes the tuner's weights.
        checkpoints: The steps after which an adapter is kept.
        scores: Measures the model at each checkpoint, for the curve.
    """
    with run.logging(description, tuner.steps) as keep:

        def after_step(figures: Row) -> None:
            step = tuner.step
            if step in checkpoints:
                tuner.save_adapter(run.path / "checkpoints" / f"step-{step}")
                figures = figures | scores()
            keep(
                {k: round(v, 6) if type(v) is float else v for k, v in figures.items()}
                | {"step": step}
            )
            if step in checkpoints or step % _SAVE_EVERY == 0:
                tuner.save(run.path / TRAINER_FILE)

        if tuner.step == 0 and 0 in checkpoints:
            after_step({})
        training(after_step)
    tuner.save_adapter(run.path)
