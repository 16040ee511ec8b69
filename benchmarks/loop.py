"""Many conditions in closed loop, beside one. They share a world until their actions differ."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import agents
import interventions
import relay_env
from agents import Condition
from agents.lm.agent import LanguageAgent
from agents.lm.precision import dtype_name
from benchmarks.matrix import spread_cases, stand_in_probes
from benchmarks.timing import Figure, race

STEERED = 18


def figures(agent: LanguageAgent, episodes: int, batch_size: int) -> Iterator[Figure]:
    """The baseline holds to the end, and so sees the frames that the longest condition sees."""
    assert agent.engine
    fitted, counts = stand_in_probes(agent, spread_cases(1)[0])("belief", 0), agent.engine.counts
    holding = Condition("holds to the end", offset=-1e6)
    many = [agents.NO_EDIT, holding]
    many += [
        Condition(str(seed), [interventions.random_directions(fitted, 10, seed)])
        for seed in range(STEERED)
    ]
    paid: dict[int, Counter[str]] = {}

    def play(conditions: list[Condition], chosen: list[relay_env.Episode]) -> int:
        agent.forget()
        before = counts.copy()
        agents.run({"holder_0": agent}, chosen, conditions, batch_size=batch_size)
        paid[len(conditions)] = counts - before
        return len(chosen)

    contestants = {"many": partial(play, many), "one": partial(play, [holding])}
    costs = race(contestants, [relay_env.episodes(episodes)])
    tally = paid[len(many)]
    yield Figure(
        f"an episode under {len(many)} conditions",
        "one condition that holds to the end",
        costs["many"],
        costs["one"],
        floor=True,
        note=f"{episodes} episodes, {tally['frames']} frames, {tally['passes']} passes of "
        f"{tally['tokens'] / tally['passes']:.0f} tokens",
    )


def beside_another_dtype(
    agent: LanguageAgent, other: LanguageAgent, episodes: int, batch_size: int, target: float
) -> Figure:
    """One model in two dtypes. Every condition holds to the end, so both give as many answers."""
    fitted = stand_in_probes(agent, spread_cases(1)[0])("belief", 0)
    edits = [interventions.random_directions(fitted, 10, seed) for seed in range(STEERED)]
    conditions = [Condition(str(k), [edit], offset=-1e6) for k, edit in enumerate(edits)]

    def play(player: LanguageAgent, chosen: list[relay_env.Episode]) -> int:
        player.forget()
        agents.run({"holder_0": player}, chosen, conditions, batch_size=batch_size)
        return len(chosen)

    contestants = {"ours": partial(play, agent), "theirs": partial(play, other)}
    race(contestants, [relay_env.episodes(1)])  # a GPU loads each kernel at its first use
    costs = race(contestants, [relay_env.episodes(episodes)])
    dtype, other_dtype = (dtype_name(player.model) for player in (agent, other))
    work = f"an episode under {STEERED} edits, in {dtype}"
    return Figure(work, other_dtype, costs["ours"], costs["theirs"], target, floor=True)
