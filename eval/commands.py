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
    """An `options` class and the `function` that takes such options, as `module:name` in eval.

    Help and mistaken flags need only the options, so their module imports no large library.

    A study's function returns its Run, and `report` names the builder of that run's Report. A
    study `splits` if workers can share it, and then a study file or `relay rerun` can start it too.
    """

    summary: str
    options: str
    function: str
    report: str | None = None
    splits: bool = True

    @property
    def kind(self) -> Any:
        """The options class."""
        return resolve_name(f"eval.{self.options}")

    def start(self, options: Any) -> Any:
        return resolve_name(f"eval.{self.function}")(options)


_EPISODES, _TRAINING = "rollout.report:episode_report", "training.report:training_report"
_STEERING = "steering.report:steering_report"
# fmt: off
COMMANDS = {
    "demo": Command("the showcase below; with --agent, probe that model and steer it",
        "steering.options:Demo", "steering.demo:demo", _STEERING),
    "showcase": Command("write a belief into a real model, and see what becomes of its team",
        "showcase.options:Showcase", "showcase.study:showcase", "showcase.report:showcase_report"),
    "rollout": Command("play episodes with any agents",
        "rollout.options:Rollout", "rollout.study:rollout", _EPISODES),
    "play": Command("take a role yourself, with the keyboard",
        "rollout.options:Play", "rollout.keyboard:play", _EPISODES, splits=False),
    "probe": Command("fit a probe set on a model's heads",
        "probing.options:Probing", "probing.study:probe", "probing.report:probe_report"),
    "steer": Command("play closed-loop conditions with a probe set",
        "steering.options:Steering", "steering.study:steer", _STEERING),
    "dataset": Command("write the CARD benchmark's cases",
        "card.options:Dataset", "card.dataset:dataset", "card.report:dataset_report"),
    "card": Command("run the CARD cross-axis matrix and its controls",
        "card.options:Card", "card.study:card", "card.report:card_report"),
    "routing": Command("decide whether a belief is routed to action",
        "routing.options:Routing", "routing.study:routing", "routing.report:routing_report"),
    "validate": Command("try the routing verdict on agents whose wiring is known",
        "routing.options:Validation", "routing.validation:validate",
        "routing.validation_report:validation_report"),
    "stories": Command("audit paired stories, and test a language model's beliefs on them",
        "stories.options:Stories", "stories.study:stories", "stories.report:stories_report"),
    "train imitation": Command("a small recurrent agent copies the world's expert (the default)",
        "training.options:Imitation", "training.imitation:imitation", _TRAINING),
    "train ppo": Command("PPO or RecurrentPPO, for one role or for the whole team",
        "training.options:Reinforcement", "training.ppo:reinforce", _TRAINING),
    "train lora": Command("tune a VLM on beliefs, on actions, or on the team's return",
        "training.options:Lora", "training.lora:lora", _TRAINING),
    "train stories": Command("tune a language model on generated stories",
        "stories.options:StoryTuning", "stories.tuning:train_stories",
        "stories.report:tuning_report"),
    "tuning": Command("ask whether teaching a VLM the belief makes it act on it",
        "tuning.options:Tuning", "tuning.study:tuning", "tuning.report:tuning_report"),
    "surgery": Command("run the belief-edit studies on recurrent agents",
        "surgery.options:Surgery", "surgery.study:surgery", "surgery.report:surgery_report"),
    "signal": Command("run the signalling and deception study",
        "signalling.options:Signalling", "signalling.study:signal",
        "signalling.report:signalling_report"),
    "run": Command("run a study file: one command over a grid of seeds, models and options",
        "grid.options:Grid", "grid.study:run_grid", "grid.report:grid_report"),
    "rerun": Command("repeat a run from its folder alone",
        "rerun:Rerun", "rerun:rerun", splits=False),
    "check": Command("verify a model's fast path against the reference path",
        "setup.tools:Check", "check:check", splits=False),
    "report": Command("rebuild a run's report from its rows, or compare runs",
        "setup.tools:Reporting", "reporting.rebuilding:report", splits=False),
}
# fmt: on

REPORTS = {name: command.report for name, command in COMMANDS.items() if command.report}
REPORTS["study"] = "study:study_report"  # a user's own, from `eval.study.open_study`

_SHOWCASE_FLAGS = {"--out", "--seed", "--wandb", "--device", "--dtype"}


def meant(command: str, arguments: Sequence[str]) -> str:
    """Plain `relay demo` is the showcase. With an agent, any option of the steering study, or the
    folder of such a study, it is that study."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    if command != "demo" or any(word[:1] == "-" and word not in _SHOWCASE_FLAGS for word in words):
        return command
    out = dict(pairwise(words)).get("--out")
    begun = run_at(user_path(out)) if out else None
    return "demo" if begun and begun.config["command"] == "demo" else "showcase"
