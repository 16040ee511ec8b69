"""`python -m benchmarks.precision [PROBES]`: what each dtype's rounding does to edits' effects."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from numpy.typing import NDArray

import agents
import interventions
import relay_env
from agents import Placed, Request
from agents.lm.split_weights import weight_bytes
from agents.noise import noise_floor
from benchmarks.matrix import spread_cases, stand_in_probes
from eval.core.options import DEMO_MODEL
from interventions.recording import moments
from probes import ProbeSet

ROLE = "holder_0"
HEADER = (
    "dtype",
    "error in a margin",
    "error in an effect",
    "an effect's range over packings",
    "noise floor of an effect",
    "answers that differ",
    "weights",
    "CPU seconds",
)


def measure(
    probes: Path | None = None,
    /,
    prompts: int = 16,
    dtypes: tuple[str, ...] = ("split", "mixed", "bfloat16"),
) -> None:
    """Print a table of the largest errors against float32, in logits.

    Args:
        probes: A probe set, or its run folder. It names the model. By default the edits follow
            probes of noise, on the demo's model.
        prompts: One is taken from the middle of each of so many held-out episodes.
        dtypes: Those to hold against float32.
    """
    fitted = ProbeSet.load(probes) if probes else _stand_in()
    edits = [
        *(interventions.add(fitted, alpha) for alpha in (10, -10)),
        interventions.random_directions(fitted, 10),
        interventions.remove(fitted),
    ]
    options = {name: fitted.source[name] for name in ("frames", "frame_size")}
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for dtype in ("float32", *dtypes):
        agent: Any = agents.load(fitted.source["name"], dtype=dtype, **options)
        groups = []
        for episode in relay_env.episodes(prompts):
            found = list(moments(agent, episode, ROLE, "belief"))
            plain = found[len(found) // 2].request
            edited = [Request(plain.memory, plain.question, (Placed(edit),)) for edit in edits]
            groups.append([Request(plain.memory, plain.question), *edited])
        start = time.process_time()
        packings = [_margins(agent, groups, 16)]
        seconds = time.process_time() - start
        packings += [_margins(agent, groups, size) for size in (5, 1)]
        margins = np.stack([*packings, _margins(agent, groups, 5, resumed=True)])
        effects = margins[..., 1:] - margins[..., :1]
        if dtype == "float32":
            exact_margins, exact_effects = margins[0], effects[0]
        errors = margins - exact_margins, effects - exact_effects, np.ptp(effects, axis=0)
        floor = noise_floor(agent, [request for group in groups[:4] for request in group])
        cells = [f"{np.abs(error).max():.6f}" for error in (*errors, floor.effect or 0.0)]
        turned = ((margins > 0) != (exact_margins > 0)).any(axis=0)
        cells += [f"{turned.sum()} of {turned.size}", f"{weight_bytes(agent.model) / 1e6:.0f} MB"]
        print(f"| `{dtype}` |", " | ".join(cells), f"| {seconds:.1f} |", flush=True)
    sizes = ", ".join(f"{size:.4f}" for size in np.abs(exact_effects).mean(axis=0))
    print(f"\nMean size of the effect of add +10, add -10, random and remove: {sizes}")


def _stand_in() -> ProbeSet:
    agent: Any = agents.load(DEMO_MODEL, dtype="float32")
    fitted = stand_in_probes(agent, spread_cases(1)[0])("belief", 0)
    return replace(fitted, source=agent.identity)


def _margins(
    agent: Any, groups: Sequence[list[Request]], size: int, resumed: bool = False
) -> NDArray[np.float64]:
    """(prompts, conditions), from empty caches. With `resumed`, each batch starts from them."""
    found = []
    for first in range(0, len(groups), size):
        if resumed or not first:
            agent.forget()
        found += agent.decide([asked for group in groups[first : first + size] for asked in group])
    return np.array([decision.margin for decision in found]).reshape(len(groups), -1)


if __name__ == "__main__":
    tyro.cli(measure, prog="python -m benchmarks.precision")
