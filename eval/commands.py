"""The one registry of commands. Each part of a command is imported only when it is wanted."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any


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

    def start(self, options: Any, **arguments: Any) -> Any:
        """Call the command's function."""
        return resolve_name(f"eval.{self.function}")(options, **arguments)


_EPISODES, _TRAINING = "report.episodes:episode_report", "studies.training.report:training_report"
_DEMO = Command(
    "write a belief into a real model, and see what becomes of its team",
    "studies.showcase.options:Showcase",
    "studies.showcase.study:showcase",
    "studies.showcase.report:showcase_report",
)
GROUPS = {
    "To look around": {
        "demo": _DEMO,
        "showcase": replace(_DEMO, summary="another name for demo"),
        "rollout": Command(
            "play episodes with any agents",
            "studies.rollout.options:Rollout",
            "studies.rollout.study:rollout",
            _EPISODES,
        ),
        "play": Command(
            "take a role yourself, with the keyboard",
            "studies.rollout.options:Play",
            "studies.rollout.keyboard:play",
            _EPISODES,
            splits=False,
        ),
    },
    "To read and edit a belief": {
        "probe": Command(
            "fit a probe set on a model's heads",
            "studies.probing.options:Probing",
            "studies.probing.study:probe",
            "studies.probing.report:probe_report",
        ),
        "trace": Command(
            "map the heads and tokens through which a belief reaches the action",
            "studies.tracing.options:Trace",
            "studies.tracing.study:trace",
            "studies.tracing.report:trace_report",
        ),
        "steer": Command(
            "edit a model's heads while it plays, beside controls",
            "studies.steering.options:Steering",
            "studies.steering.study:steer",
            "studies.steering.report:steering_report",
        ),
        "dissociate": Command(
            "write a partner's belief and then reality, and see which answers change",
            "studies.dissociation.options:Dissociate",
            "studies.dissociation.study:dissociate",
            "studies.dissociation.report:dissociation_report",
        ),
        "routing": Command(
            "decide whether a belief is routed to action",
            "studies.routing.options:Routing",
            "studies.routing.study:routing",
            "studies.routing.report:routing_report",
        ),
        "validate": Command(
            "try the routing verdict on agents whose wiring is known",
            "studies.routing.options:Validation",
            "studies.routing.validation:validate",
            "studies.routing.report:validation_report",
        ),
        "surgery": Command(
            "run the belief-edit studies on recurrent agents",
            "studies.surgery.options:Surgery",
            "studies.surgery.study:surgery",
            "studies.surgery.report:surgery_report",
        ),
        "tuning": Command(
            "ask whether teaching a VLM the belief makes it act on it",
            "studies.tuning.options:Tuning",
            "studies.tuning.study:tuning",
            "studies.tuning.report:tuning_report",
        ),
        "transfer": Command(
            "tune on easy stories by SFT or GRPO, and test what carries over",
            "studies.training.options:Transfer",
            "studies.training.transfer:transfer",
            "studies.training.transfer:transfer_report",
        ),
    },
    "To test a model on a benchmark or a game": {
        "card": Command(
            "run the CARD cross-axis matrix and its controls",
            "studies.card.options:Card",
            "studies.card.study:card",
            "studies.card.report:card_report",
        ),
        "dataset": Command(
            "write the CARD benchmark's cases",
            "studies.card.options:Dataset",
            "studies.card.dataset:dataset",
            "studies.card.report:dataset_report",
        ),
        "stories": Command(
            "audit paired stories, and test a language model's beliefs on them",
            "studies.stories.options:Stories",
            "studies.stories.study:stories",
            "studies.stories.report:stories_report",
        ),
        "signal": Command(
            "run the signalling and deception study",
            "studies.signalling.options:Signalling",
            "studies.signalling.study:signal",
            "studies.signalling.report:signalling_report",
        ),
    },
    "To train an agent": {
        "train imitation": Command(
            "a small recurrent agent copies the world's expert (the default)",
            "studies.training.options:Imitation",
            "studies.training.imitation:imitation",
            _TRAINING,
        ),
        "train ppo": Command(
            "PPO or RecurrentPPO, for one role or for the whole team",
            "studies.training.options:Reinforcement",
            "studies.training.ppo:reinforce",
            _TRAINING,
        ),
        "train sft": Command(
            "tune a text model or a VLM on the right answers, in any world or on stories",
            "studies.training.options:Sft",
            "studies.training.sft_grpo:sft_or_grpo",
            "studies.training.report:sft_or_grpo_report",
        ),
        "train grpo": Command(
            "tune one on a reward, with or without a chain of thought",
            "studies.training.options:Grpo",
            "studies.training.sft_grpo:sft_or_grpo",
            "studies.training.report:sft_or_grpo_report",
        ),
        "train lora": Command(
            "tune a VLM on beliefs, on actions, or on the team's return",
            "studies.training.options:Lora",
            "studies.training.lora:lora",
            _TRAINING,
        ),
        "train stories": Command(
            "tune a language model on generated stories",
            "studies.training.options:StoryTuning",
            "studies.training.stories:train_stories",
            "studies.training.report:lessons_report",
        ),
    },
    "To run many, review and check": {
        "run": Command(
            "run a study file: one command over a grid of seeds, models and options",
            "core.tools:Grid",
            "studies.grid.study:run_grid",
            "studies.grid.report:grid_report",
        ),
        "rerun": Command(
            "repeat a run from its folder alone",
            "core.tools:Rerun",
            "studies.rerun:rerun",
            splits=False,
        ),
        "report": Command(
            "rebuild a run's report from its rows, or compare runs",
            "core.tools:Reporting",
            "report.comparison:report",
            splits=False,
        ),
        "check": Command(
            "verify a model's fast path against the reference path",
            "core.tools:Check",
            "studies.check:check",
            splits=False,
        ),
    },
}
"""The commands by what a user wants to do, as `relay --help` lists them."""
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}

REPORTS = {name: command.report for name, command in COMMANDS.items() if command.report}
REPORTS["study"] = "study:study_report"  # a user's own, from `eval.study.open_study`
