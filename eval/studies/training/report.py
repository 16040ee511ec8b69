"""The report of `relay train`: the learning curves, then the held-out episodes."""

import json
import shlex

from eval.core.episodes import settings_of, world_of
from eval.report.episodes import episode_report
from eval.report.figures import CURVES_KEY, curves, saved
from relay_runs.folder import Run
from relay_runs.report import Media, Report

_METHODS = {"imitation": "copying the expert", "ppo": "training by PPO", "lora": "tuning by LoRA"}


def training_report(run: Run) -> Report:
    report = episode_report(run, baselines=True)
    if rows := run.curve():
        report.summary["training"] = rows[-1]
        report.blocks.append(
            Media("Learning curves", saved(curves(rows), run.path, "curves"), CURVES_KEY)
        )
    options, world = run.options, world_of(run.options)
    agent = str(run.path) if options.get("team") else f"{options['role']}={run.path}"
    words = ["relay", "rollout", "--world", world.name, "--role", options["role"], "--agent", agent]
    if settings := settings_of(options):
        words += ["--set", *(f"{name}={json.dumps(value)}" for name, value in settings.items())]
    method = run.config["command"].removeprefix("train ")
    report.question = f"How well does {options['role']} play new episodes after {_METHODS[method]}?"
    report.findings.append(f"To play the trained agent: {shlex.join(words)}")
    return report
