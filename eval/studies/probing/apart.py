"""`relay probe --apart`: write each of two labels into an agent, and see which answers change."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from agents import NO_EDIT, Agent, Condition, Request
from agents.protocol import control_of, shown
from agents.runner import answered
from eval.core.asking import fill_conditions
from eval.core.conditions import random_controls
from eval.core.episodes import episodes_of
from eval.core.methods.probing import remembers
from eval.core.splits import held_out
from eval.studies.probing.report import WRITES
from interventions import swap
from probes import ProbeSet
from relay_env import Episode
from relay_env.pairs import label, to_decision
from relay_env.world import expert_actions
from relay_runs.folder import Row, Run

DRAWS = 3


def write_each(run: Run, agent: Agent, probes: Mapping[str, ProbeSet], batch_size: int) -> None:
    """On test episodes, write the opposite of each label, and make random edits of that size.

    Args:
        probes: Each label's probe set.
    """
    role, seed = run.options["role"], run.options["seed"]

    def conditions(truths: Mapping[str, bool]) -> list[Condition]:
        planned = [NO_EDIT]
        for name, truth in truths.items():
            fields = {"written": name, "draw": 0}
            write = Condition(f"write {name}", [swap(probes[name], not truth)], fields=fields)
            planned += [write, *random_controls([write], DRAWS, seed)]
        return planned

    def rows_of(episode: Episode) -> Iterator[Row]:
        clip, _ = to_decision(episode, role, run.options.get("when"))
        planned = conditions({name: label(clip, name) for name in probes})
        truths, answers = _answers(agent, episode, role, planned, len(clip) - 1)
        about = {"episode": episode.name, "family": episode.family, "truths": truths}
        for condition, given in zip(planned, answers, strict=True):
            fields = {name: value for name, value in condition.fields.items() if name != "edit"}
            yield {**about, "condition": condition.name, **fields, "answers": given}

    recorded = episodes_of(run.options, run.options["episodes"], "fit")
    episodes = held_out(run, agent, recorded, episodes_of(run.options, len(recorded) // 2))
    names = [condition.name for condition in conditions(dict.fromkeys(probes, True))]
    where = {"batch_size": batch_size, "table": WRITES}
    fill_conditions(run, "Writing each label", episodes, names, rows_of, "episode", **where)


def _answers(
    agent: Agent, episode: Episode, role: str, conditions: Sequence[Condition], moment: int
) -> tuple[Row, list[Row]]:
    """The right option, and the likeliest under each edit, for the first question on each label.

    The expert acts, so every edit meets the same views. An agent that `remembers` is edited once,
    on the step `moment`, and any other at each question.
    """
    world, memories, once = episode.start(), [agent.start(role)], remembers(agent)
    truths: Row = {}
    answers: list[Row] = [{} for _ in conditions]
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
            memories *= len(conditions) // len(memories)  # they are one until the first edit
            requests = [
                Request(memory, turn.question, condition.placed if is_edited else ())
                for memory, condition in zip(memories, conditions, strict=True)
            ]
            decisions = answered(agent, requests)
            memories = [
                memory if decision.memory is None else decision.memory
                for decision, memory in zip(decisions, memories, strict=True)
            ]
            if about and is_new:
                options = [turn.actions.index(action) for action in asked.actions]
                truths[about] = int(labels[about])
                for given, decision in zip(answers, decisions, strict=True):
                    given[about] = int(decision.logits[options].argmax())
        world.step(expert_actions(world))
    return truths, answers
