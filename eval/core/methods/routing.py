"""The routing test in a run folder: probes on some pairs, and patches on others."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

from eval.core.asking import fill_conditions
from eval.core.methods.options import PatchingOptions
from eval.core.methods.patching import Patcher, conditions
from eval.core.methods.probing import fitted_on_twins
from eval.core.noise import measure_noise
from interventions.interchange import Twins
from interventions.recording import sites_of
from relay_env.pairs import Pair
from relay_runs.folder import Row, Run


def probe_and_patch(
    run: Run,
    sample: Twins,
    fitting: Sequence[Any],
    tested: Sequence[Any],
    options: PatchingOptions,
    batch_size: int,
    *,
    pair_of: Callable[[Any], Pair] = lambda pair: pair,
    worded: Container[str] = (),
    pixels: bool = True,
    table: str = "rows",
) -> None:
    """Fit probes, unless the run has a probe set, and patch each tested pair along them.

    Args:
        sample: The agent, with a pair from outside the test.
        fitting: The pairs for the probes, or the stories that `pair_of` makes into pairs.
        tested: The same, for the test. They have passed `eval.core.splits.held_out`.
        worded: The names of those whose options are their own words. The direction that pushes
            the answer is then the pair's own too.
        pixels: Whether a probe on the raw pixels stands beside the others.
    """
    sites, fit = sites_of(sample.agent, options.kind), sample.of([*map(pair_of, fitting)])
    probes = fitted_on_twins(run, fit, sites, batch_size, pixels=pixels, top=options.top)
    patcher = Patcher(sample, probes, options.random, run.options["seed"])
    measure_noise(run, sample.agent, patcher.samples)

    def rows_of(unit: Any) -> list[Row]:
        pair = pair_of(unit)
        if unit.name in worded:
            return replace(patcher, sample=sample.of([pair])).rows(pair)
        return patcher.rows(pair)

    names = conditions(options.random, probes.learned)
    fill_conditions(
        run, "Patching pairs", tested, names, rows_of, batch_size=batch_size, table=table
    )
