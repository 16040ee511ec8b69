"""`relay probe --apart`: write each of two labels into an agent, and see which answers change."""

from collections.abc import Mapping, Sequence
from itertools import count

from agents import Agent, Edit, Placed, Request
from agents.protocol import control_of, shown
from agents.runner import answered
from eval.core.episodes import episodes_of
from eval.studies.probing.apart_report import WRITES
from interventions import random_swap, swap
from probes import ProbeSet
from relay_env import Episode
from relay_env.pairs import label, to_decision
from relay_env.world import expert_actions
from relay_runs.folder import Row, Run
from relay_runs.work import fill

DRAWS = 3


def write_each(run: Run, agent: Agent, probes: Mapping[str, ProbeSet], batch_size: int) -> None:
    """On test episodes, write the opposite of each label, and make random edits of that size.

    Args:
        probes: Each label's probe set.
    """
    role, seed = run.options["role"], 1000 * run.options["seed"]
    plans: dict[str, Row] = {"none": {}} | {
        f"random {name} #{draw}" if draw else f"write {name}": {"written": name, "draw": draw}
        for name in probes
        for draw in range(DRAWS + 1)
    }

    def rows_of(episode: Episode) -> list[Row]:
        clip, _ = to_decision(episode, role, run.options.get("when"))
        edits: list[Edit | None] = [None]
        for name, own in probes.items():
            write = swap(own, not label(clip, name))
            edits += [write, *(random_swap(write, seed + draw) for draw in range(DRAWS))]
        truths, answers = _answers(agent, episode, role, edits, len(clip) - 1)
        about = {"episode": episode.name, "family": episode.family, "truths": truths}
        return [
            {**about, "condition": condition, **fields, "answers": own}
            for (condition, fields), own in zip(plans.items(), answers, strict=True)
        ]

    fill(
        run,
        "Writing each label",
        episodes_of(run.options, run.options["episodes"] // 2),
        lambda batch: [row for episode in batch for row in rows_of(episode)],
        key=("episode", "condition"),
        keys_of=lambda episode: [(episode.name, condition) for condition in plans],
        batch_size=batch_size,
        table=WRITES,
    )


def remembers(agent: Agent) -> bool:
    """Whether an edit stays in the agent's memory."""
    return any(site.persists for site in agent.sites.values())


def _answers(
    agent: Agent, episode: Episode, role: str, edits: Sequence[Edit | None], moment: int
) -> tuple[Row, list[Row]]:
    """The right option, and the likeliest under each edit, for the first question on each label.

    The expert acts, so every edit meets the same views. An agent that `remembers` is edited once,
    on the step `moment`, and any other at each question.
    """
    world, memories, once = episode.start(), [agent.start(role)], remembers(agent)
    truths: Row = {}
    answers: list[Row] = [{} for _ in edits]
    for step in count():
        if not world.agents:
            break
        view = shown(agent, world.view(role), labels := world.labels(role))
        memories = agent.observe(memories, [view] * len(memories))
        asked, turn = world.turn(role, "decision"), world.turn(role, control_of(agent))
        about = asked.question.label if asked.question else None
        is_new = about is not None and about not in truths
        is_edited = step == moment if once else is_new
        if turn.question and (is_new or is_edited):
            memories *= len(edits) // len(memories)  # they are one until the first edit
            requests = [
                Request(memory, turn.question, (Placed(edit),) if edit and is_edited else ())
                for memory, edit in zip(memories, edits, strict=True)
            ]
            decisions = answered(agent, requests)
            memories = [
                memory if decision.memory is None else decision.memory
                for decision, memory in zip(decisions, memories, strict=True)
            ]
            if about and is_new:
                options = [turn.actions.index(action) for action in asked.actions]
                truths[about] = int(labels[about])
                for own, decision in zip(answers, decisions, strict=True):
                    own[about] = int(decision.logits[options].argmax())
        world.step(expert_actions(world))
    return truths, answers
