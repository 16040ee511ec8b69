"""The report of `relay train`."""

import json
import shlex

from eval.core.episodes import settings_of
from eval.report.episodes import episode_report, learning_curves
from eval.report.page import Page

_METHODS = {"imitation": "copying the expert", "ppo": "training by PPO", "lora": "tuning by LoRA"}


def training_report(page: Page) -> None:
    """The held-out episodes, the learning curves, and the command that plays the trained agent."""
    episode_report(page, baselines=True)
    learning_curves(page)
    role, method = page.options["role"], page.run.config["command"].removeprefix("train ")
    agent = str(page.run.path) if page.options.get("team") else f"{role}={page.run.path}"
    words = ["relay", "rollout", "--world", page.world.name, "--role", role, "--agent", agent]
    if settings := settings_of(page.options):
        words += ["--set", *(f"{name}={json.dumps(value)}" for name, value in settings.items())]
    page.question = f"How well does {role} play new episodes after {_METHODS[method]}?"
    page.say(f"To play the trained agent: {shlex.join(words)}")
