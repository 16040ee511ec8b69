"""The recipes of `relay train lora`, for a role that answers No or Yes about a clip."""

from collections.abc import Callable, Sequence
from functools import partial

from agents.lm.agent import LanguageAgent
from relay_env import Episode
from relay_env.pairs import Quiz
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from train.checkpoints import evenly, resume, tune
from train.lora import Tuner
from train.reward import reinforced
from train.seeing import SEEING_LAYERS, teach_seeing
from train.supervised import Steady, Supervised


def tune_holder(
    run: Run,
    agent: LanguageAgent,
    layouts: Sequence[Episode],
    quiz: Quiz,
    scores: Callable[[], Row],
) -> None:
    """Tune `agent` in place, as the run's options say. `scores` measures each checkpoint."""
    options = run.options
    role, steps, seed, size = (options[name] for name in ("role", "steps", "seed", "examples"))
    action, seeing = options["objective"] == "action", options["seeing"]
    if options["objective"] == "reward":
        objective = reinforced(agent, layouts[: options["layouts"]], role, size)
    else:
        kind = Steady if options["steady"] else Supervised
        objective = kind(agent, layouts, role, quiz, size, action=action)
    polish = options["polish"] if action else 0
    tuner = Tuner(agent, steps, options["rank"], options["rate"], seed, polish)
    if not resume(run.path, tuner) and seeing:
        with progress("Teaching the first layers to see", seeing) as advance:
            teach_seeing(agent, layouts, role, quiz, seeing, seed, advance)
    for layer in agent.adapter.layers[:SEEING_LAYERS] if seeing else ():
        layer.requires_grad_(False)
    checkpoints = evenly(steps, options["checkpoints"]) | {tuner.steps}
    training = partial(tuner.learn, objective)
    tune(run, f"Tuning on {options['objective']}", tuner, training, checkpoints, scores)
