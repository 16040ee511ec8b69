"""What any run of a language model adds to its report: its evidence, wording and tokens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from agents.chat.cache import TABLE, described, usage_of
from agents.lm.context import History, remembered
from agents.lm.options import VLMOptions
from agents.lm.wording import ORIGINAL, Wording
from agents.scaffolds.drafts import CUT_OFF
from eval.core.episodes import first_episodes
from eval.report.page import Page, Summary
from relay_env import Episode
from relay_env.pairs import demonstrated

_PLAYING = ("rollout", "probe", "steer", "demo", "routing", "train lora", "train sft", "train grpo")


def language(page: Page) -> None:
    """Adds nothing, unless the run had a language model."""
    run, agents = page.run, page.run.config["agents"]
    if run.config["command"] in _PLAYING and "frames" in agents.get(page.options.get("role"), {}):
        _evidence(page, agents[page.options["role"]])
    if prompts := next((agent["prompts"] for agent in agents.values() if "prompts" in agent), None):
        wording = Wording.read(prompts)
        whole = {"every briefing": wording.briefing, "every question": wording.question}
        changes = {**wording.replace, **{old: new for old, new in whole.items() if new != ORIGINAL}}
        lines = [{"the world's words": old, "what the model got": changes[old]} for old in changes]
        note = (
            "This run had --prompts. Any question that the tables above quote is the world's own."
        )
        page.table("The wording", lines, note)
    if usage := usage_of(run.rows(TABLE)):
        page.say(described(usage))
        page.summary["usage"] = dict(usage)
    if any("reasoning" in agent or agent.get("memory") == "notes" for agent in agents.values()):
        decisions = (made for row in run.rows() for made in row.get("decisions", [row]))
        if any(
            cut := [CUT_OFF in made["reasoning"] for made in decisions if made.get("reasoning")]
        ):
            page.warn(
                f"Before {sum(cut):,} of {len(cut):,} answers, some note or reasoning was cut off. "
                "A larger --reasoning-tokens leaves more room."
            )


def _evidence(page: Page, agent: Summary) -> None:
    """Whether the model's prompt still held the evidence when it had to decide."""
    memory = agent.get("memory", "window")
    if memory == "all":
        page.summary["evidence"] = {"memory": memory, "lost": 0}
        page.say(
            "The evidence was still in the prompt, which held every view of the episode so far. So "
            "this tests the reading of a history, and not recall of what is gone."
        )
        return
    if memory == "notes":
        page.summary["evidence"] = {"memory": memory}
        page.say(
            "Old views were not in the prompt, so earlier evidence could reach a decision only "
            "through the model's own note."
        )
        return
    episodes = first_episodes(page.options)
    if len({episode.family for episode in episodes}) == len(episodes):
        return  # without twins, nothing says which views are the evidence
    lost, checked = lost_evidence(episodes, page.options["role"], agent)
    page.summary["evidence"] = {"memory": memory, "lost": lost, "checked": checked}
    window = f"the last {agent['frames']} distinct views" if agent["frames"] > 1 else "one view"
    if lost:
        page.warn(
            f"The evidence had left the prompt at {lost} of {checked} checked decisions: with only "
            f"{window}, twins that need different answers get the same prompt. --memory all "
            "keeps it."
        )
    elif checked:
        page.say(
            f"The evidence was still in the prompt, which held {window}: at all {checked} checked "
            "decisions, that told twins apart as well as the whole history did."
        )


def lost_evidence(episodes: Sequence[Episode], role: str, agent: Summary) -> tuple[int, int]:
    """At how many of the expert's decisions a window hides what tells twins apart, and of how many.

    A decision that the whole history does not settle either is no fault of the window's.
    """
    window, whole = (
        list(_unsettled(episodes, role, options, agent.get("obs", "pixels")))
        for options in (VLMOptions(frames=agent["frames"]), VLMOptions(memory="all"))
    )
    return sum(lost and not anyway for lost, anyway in zip(window, whole, strict=True)), len(window)


def _unsettled(
    episodes: Sequence[Episode], role: str, options: VLMOptions, obs: str
) -> Iterator[bool]:
    """For each decision, whether its prompt also occurs with another right action."""
    prompts, right = [], defaultdict(set)
    for episode in episodes:
        history: History = ()
        for world, actions in demonstrated(episode):
            if role in actions:
                history = remembered(history, world.view(role), options, obs)
                if question := world.turn(role, "decision").question:
                    prompts.append((episode.family, tuple(v.content for v in history), question))
                    right[prompts[-1]].add(actions[role])
    return (len(right[prompt]) > 1 for prompt in prompts)
