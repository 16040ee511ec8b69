"""Probe a model's belief, then steer it in closed loop: `python examples/steer.py [MODEL]`.

The sizes are tiny, so that it ends in a few minutes on a CPU. `relay demo` is the real thing.
"""

import sys
from statistics import mean

import agents
import interventions
import probes
import relay_env
from interventions import Condition

model = agents.load(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-256M-Instruct")

recorded = interventions.record(model, relay_env.episodes(24, split="fit"), label="belief")
belief = probes.fit(recorded)
print(f"best head {belief.top[0]}: {belief.scores['best_site']:.0%} on held-out layouts")

bridge = interventions.bridge(model, belief, relay_env.episodes(6, split="validation"))
conditions = [
    agents.NO_EDIT,
    Condition("add +10", [interventions.add(belief, 10)]),
    Condition("add -10", [interventions.add(belief, -10)]),
    Condition("random +10", [interventions.random_directions(belief, 10)]),
    Condition("bridge", [bridge]),
]
rows = agents.run({"holder_0": model}, relay_env.episodes(6), conditions)
for condition in conditions:
    returns = [row["return"] for row in rows if row["condition"] == condition.name]
    print(f"{condition.name:<12} return {mean(returns):+.2f}")
