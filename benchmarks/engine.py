"""The engine beside hooks written by hand, in one run: `python benchmarks/engine.py [MODEL]`.

Every timing of ours starts with empty caches.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from typing import Any

import torch

import agents
import interventions
import probes
import relay_env
from agents import Condition, Placed
from agents.vlm.agent import VLMAgent
from agents.vlm.prompts import Job
from interventions.recording import moments

EPISODES = 12
REPEATS = 5


def timed(agent: VLMAgent, work: Callable[[], Any]) -> tuple[float, Any]:
    agent.forget()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


@torch.inference_mode()
def hooked(
    agent: VLMAgent, inputs: dict[str, Any], shifts: dict[str, torch.Tensor]
) -> torch.Tensor:
    """The usual way: a hook on each edited layer, and one whole forward pass."""
    layers = agent.model.get_decoder().layers
    by_layer = defaultdict(list)
    for name, vector in shifts.items():
        by_layer[agent.sites[name].layer].append((agent.sites[name].index * len(vector), vector))
    with ExitStack() as stack:
        for layer, parts in by_layer.items():

            def hook(_: Any, args: Any, parts: Any = parts) -> None:
                for start, vector in parts:
                    args[0][0, -1, start : start + len(vector)] += vector.to(args[0])

            stack.enter_context(layers[layer].self_attn.o_proj.register_forward_pre_hook(hook))
        return agent.model(**inputs, logits_to_keep=1, use_cache=False).logits[0, -1].float()


def one_prompt(agent: VLMAgent, edits: list[interventions.Shift]) -> None:
    requests = (
        one.request
        for e in relay_env.episodes(8)
        for one in moments(agent, e, "holder_0", "belief")
    )
    request = next(one for one in requests if len(set(one.memory)) == 4)
    steered = [replace(request, edits=(Placed(edit),)) for edit in edits]
    inputs = agent.adapter.placed(agent.adapter.inputs(agent.prompt(request)))
    hooked(agent, inputs, {})  # warms up the kernels
    pairs = [
        (
            timed(agent, lambda: hooked(agent, inputs, {}))[0],
            timed(agent, lambda: agent.decide(steered))[0],
        )
        for _ in range(REPEATS)
    ]
    floor, ours = map(median, zip(*pairs, strict=True))
    by_hand, expected = timed(agent, lambda: [hooked(agent, inputs, edit.shifts) for edit in edits])
    results = agent.engine.run(Job(agent.prompt(one), one.edits) for one in steered)
    apart = max(float((r.logits - e).abs().max()) for r, e in zip(results, expected, strict=True))
    print(f"{len(edits)} conditions on one 4-frame prompt of {inputs['input_ids'].shape[1]} tokens")
    print(f"  one unsteered forward    {floor:7.2f} s")
    print(f"  one hooked forward each  {by_hand:7.2f} s")
    print(f"  relay-chain              {ours:7.2f} s")
    print(f"  {by_hand / ours:.1f} times faster than hooks, {ours / floor:.2f} times the floor")
    print(f"  largest logit difference {apart:.1e}")


def closed_loop(agent: VLMAgent, edits: list[interventions.Shift]) -> None:
    """Conditions that end at other times need other frames, so two baselines are given."""
    steered = [Condition(str(n), [edit]) for n, edit in enumerate(edits[:18])]
    holding = Condition("holds to the end", offset=-100.0)
    many = [agents.NO_EDIT, holding, *steered]

    def play(conditions: list[Condition]) -> tuple[float, list[dict[str, Any]]]:
        return timed(
            agent, lambda: agents.run({"holder_0": agent}, relay_env.episodes(EPISODES), conditions)
        )

    print(f"closed loop, {EPISODES} episodes")
    together, rows = play(many)
    branches = len({(row["episode"], str(row["actions"])) for row in rows})
    print(
        f"  {len(many)} conditions            {together:7.2f} s, {branches} distinct trajectories"
    )
    for condition in (holding, agents.NO_EDIT):
        alone, _ = play([condition])
        print(
            f"  {condition.name:<24} {alone:7.2f} s; {len(many)} cost {together / alone:.2f} times "
            "this"
        )


def main() -> None:
    name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-256M-Instruct"
    agent = agents.load(name, frames=4)
    print(
        f"{name}, {agent.identity['dtype']} on {agent.identity['device']}, "
        f"{torch.get_num_threads()} threads"
    )
    belief = probes.fit(interventions.record(agent, relay_env.episodes(8, split="fit")))
    edits = [interventions.add(belief, alpha) for alpha in (-10, 10)]
    edits += [interventions.random_directions(belief, 10, seed) for seed in range(55)]
    one_prompt(agent, edits)
    closed_loop(agent, edits)


if __name__ == "__main__":
    main()
