"""The one registry of commands. Each part of a command is imported only when it is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any

from relay_runs.files import user_path
from relay_runs.nesting import run_at


@dataclass(frozen=True)
class Command:
    """`module` of eval holds the `options` class, and the `function` that takes such options.

    A study's function returns its Run, and `report` names the builder of that run's Report. A
    study `splits` if workers can share it, and then a study file or `relay rerun` can start it too.
    """

    summary: str
    module: str
    options: str
    function: str
    report: str | None = None
    splits: bool = True

    def parts(self) -> tuple[Any, Any]:
        """The options class, and the function."""
        module = resolve_name(f"eval.{self.module}")
        return getattr(module, self.options), getattr(module, self.function)


_EPISODES, _TRAINING = "rollout.report:episode_report", "training.report:training_report"
_STEERING = "steering.report:steering_report"
# fmt: off
COMMANDS = {
    "demo": Command("tell the story below; with --agent, probe that model and steer it",
        "steering.demo", "Demo", "demo", _STEERING),
    "story": Command("write a belief into a real model, and see what becomes of its team",
        "story.study", "Story", "story", "story.report:story_report"),
    "rollout": Command("play episodes with any agents",
        "rollout.study", "Rollout", "rollout", _EPISODES),
    "play": Command("take a role yourself, with the keyboard",
        "rollout.keyboard", "Play", "play", _EPISODES, splits=False),
    "probe": Command("fit a probe set on a model's heads",
        "probing.study", "Probing", "probe", "probing.report:probe_report"),
    "steer": Command("play closed-loop conditions with a probe set",
        "steering.study", "Steering", "steer", _STEERING),
    "dataset": Command("write the CARD benchmark's cases",
        "card.dataset", "Dataset", "dataset", "card.report:dataset_report"),
    "card": Command("run the CARD cross-axis matrix and its controls",
        "card", "Card", "card", "card.report:card_report"),
    "routing": Command("decide whether a belief is routed to action",
        "routing.study", "Routing", "routing", "routing.report:routing_report"),
    "validate": Command("try the routing verdict on agents whose wiring is known",
        "routing.validation", "Validation", "validate",
        "routing.validation_report:validation_report"),
    "train imitation": Command("a small recurrent agent copies the world's expert (the default)",
        "training.imitation", "Imitation", "imitation", _TRAINING),
    "train ppo": Command("PPO or RecurrentPPO, for one role or for the whole team",
        "training.ppo", "Reinforcement", "reinforce", _TRAINING),
    "train lora": Command("tune a VLM on beliefs, on actions, or on the team's return",
        "training.lora", "Lora", "lora", _TRAINING),
    "tuning": Command("ask whether teaching a VLM the belief makes it act on it",
        "tuning.study", "Tuning", "tuning", "tuning.report:tuning_report"),
    "surgery": Command("run the belief-edit studies on recurrent agents",
        "surgery.study", "Surgery", "surgery", "surgery.report:surgery_report"),
    "signal": Command("run the signalling and deception study",
        "signalling.study", "Signalling", "signal", "signalling.report:signalling_report"),
    "run": Command("run a study file: one command over a grid of seeds, models and options",
        "grid.study", "Grid", "run_grid", "grid.report:grid_report"),
    "rerun": Command("repeat a run from its folder alone",
        "rerun", "Rerun", "rerun", splits=False),
    "check": Command("verify a model's fast path against the reference path",
        "check", "Check", "check", splits=False),
    "report": Command("rebuild a run's report from its rows, or compare runs",
        "reporting.rebuilding", "Reporting", "report", splits=False),
}
# fmt: on

REPORTS = {name: command.report for name, command in COMMANDS.items() if command.report}
REPORTS["study"] = "study:study_report"  # a user's own, from `eval.study.open_study`

_STORY_FLAGS = {"--out", "--seed", "--wandb", "--device", "--dtype"}


def meant(command: str, arguments: Sequence[str]) -> str:
    """Plain `relay demo` tells the story. With an agent, any option of the steering study, or the
    folder of such a study, it is that study."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    if command != "demo" or any(word[:1] == "-" and word not in _STORY_FLAGS for word in words):
        return command
    out = dict(pairwise(words)).get("--out")
    begun = run_at(user_path(out)) if out else None
    return "demo" if begun and begun.config["command"] == "demo" else "story"
