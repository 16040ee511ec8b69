"""Whether a language model's prompt still held the evidence when it had to decide."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from agents.lm.context import History, remembered
from agents.lm.options import VLMOptions
from eval.core.episodes import first_episodes
from relay_env import Episode
from relay_env.pairs import demonstrated
from relay_runs.folder import Run
from relay_runs.report import Report

_COMMANDS = ("rollout", "probe", "steer", "demo", "routing", "train lora")
_WHOLE = VLMOptions(memory="all")


def evidence_report(run: Run) -> Report:
    """Empty unless the run's role is played by a language model."""
    agent = run.config["agents"].get(run.options.get("role"), {})
    if run.config["command"] not in _COMMANDS or "frames" not in agent:
        return Report()
    memory = agent.get("memory", "window")
    if memory == "all":
        finding = (
            "The evidence was still in the prompt, which held every view of the episode so far. So "
            "this tests the reading of a history, and not recall of what is gone."
        )
        return Report(findings=[finding], summary={"evidence": {"memory": memory, "lost": 0}})
    if memory == "notes":
        finding = (
            "Old views were not in the prompt, so earlier evidence could reach a decision only "
            "through the model's own note."
        )
        return Report(findings=[finding], summary={"evidence": {"memory": memory}})
    episodes = first_episodes(run.options)
    if len({episode.family for episode in episodes}) == len(episodes):
        return Report()  # without twins, nothing says which views are the evidence
    lost, checked = lost_evidence(episodes, run.options["role"], agent)
    window = f"the last {agent['frames']} distinct views" if agent["frames"] > 1 else "one view"
    report = Report(summary={"evidence": {"memory": memory, "lost": lost, "checked": checked}})
    if lost:
        report.warnings.append(
            f"The evidence had left the prompt at {lost} of {checked} checked decisions: with only "
            f"{window}, twins that need different answers get the same prompt. --memory all "
            "keeps it."
        )
    elif checked:
        report.findings.append(
            f"The evidence was still in the prompt, which held {window}: at all {checked} checked "
            "decisions, that told twins apart as well as the whole history did."
        )
    return report


def lost_evidence(
    episodes: Sequence[Episode], role: str, agent: Mapping[str, Any]
) -> tuple[int, int]:
    """At how many of the expert's decisions a window hides what tells twins apart, and of how many.

    A decision that the whole history does not settle either is no fault of the window's.
    """
    window = VLMOptions(frames=agent["frames"])
    kept, whole = (
        _unsettled(_decisions(episodes, role, options, agent.get("obs", "pixels")))
        for options in (window, _WHOLE)
    )
    return sum(own and not anyway for own, anyway in zip(kept, whole, strict=True)), len(kept)


def _decisions(
    episodes: Sequence[Episode], role: str, options: VLMOptions, obs: str
) -> Iterator[tuple[Hashable, int]]:
    """All that the model has to go by at each decision, and the right action."""
    for episode in episodes:
        history: History = ()
        for world, actions in demonstrated(episode):
            if role in actions:
                history = remembered(history, world.view(role), options, obs)
                if question := world.turn(role, "decision").question:
                    shown = tuple(view.content for view in history)
                    yield (episode.family, shown, question), actions[role]


def _unsettled(decisions: Iterator[tuple[Hashable, int]]) -> list[bool]:
    """For each decision, whether its prompt also occurs with another right action."""
    listed, answers = list(decisions), defaultdict(set)
    for prompt, action in listed:
        answers[prompt].add(action)
    return [len(answers[prompt]) > 1 for prompt, _ in listed]
