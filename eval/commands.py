"""The commands that fill a run folder. Each part is imported only when it is wanted."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from relay_env import InputError
from relay_runs.folder import Run
from relay_runs.report import Report


@dataclass(frozen=True)
class Command:
    """Names of the options class and the function in `module`, and of the report's builder."""

    module: str
    options: str
    function: str
    report: str

    def parts(self) -> tuple[Any, Any]:
        """The options class, and the function that takes such options and returns the Run."""
        options, function = (f"{self.module}:{name}" for name in (self.options, self.function))
        return resolve_name(options), resolve_name(function)


_EPISODES = "eval.episode_report:episode_report"
_STEERING = "eval.steering_report:steering_report"
_TRAINING = "eval.training.report:training_report"

COMMANDS = {
    "demo": Command("eval.demo", "Demo", "demo", _STEERING),
    "rollout": Command("eval.rollout", "Rollout", "rollout", _EPISODES),
    "play": Command("eval.play", "Play", "play", _EPISODES),
    "probe": Command("eval.probing", "Probing", "probe", "eval.steering_report:probing_report"),
    "steer": Command("eval.steering", "Steering", "steer", _STEERING),
    "dataset": Command(
        "eval.card.dataset", "Dataset", "dataset", "eval.card.report:dataset_report"
    ),
    "card": Command("eval.card", "Card", "card", "eval.card.report:card_report"),
    "routing": Command(
        "eval.routing.study", "Routing", "routing", "eval.routing.report:routing_report"
    ),
    "validate": Command(
        "eval.routing.validation",
        "Validation",
        "validate",
        "eval.routing.validation_report:validation_report",
    ),
    "tuning": Command("eval.tuning.study", "Tuning", "tuning", "eval.tuning.report:tuning_report"),
    "surgery": Command(
        "eval.surgery.study", "Surgery", "surgery", "eval.surgery.report:surgery_report"
    ),
    "signal": Command(
        "eval.signalling.study", "Signalling", "signal", "eval.signalling.report:signalling_report"
    ),
    "train imitation": Command("eval.training.imitation", "Imitation", "imitation", _TRAINING),
    "train ppo": Command("eval.training.ppo", "Reinforcement", "reinforce", _TRAINING),
    "train lora": Command("eval.training.lora", "Lora", "lora", _TRAINING),
}


def build_report(run: Run) -> Report:
    if (name := run.config["command"]) not in COMMANDS:
        raise InputError(f"this release has no report for `relay {name}`")
    report: Report = resolve_name(COMMANDS[name].report)(run)
    return report
