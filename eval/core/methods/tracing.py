"""A trace in a run folder: the survey of all sites, and a write at the best of them."""

from dataclasses import asdict

from eval.core.folders import kept
from eval.core.methods.probing import kept_probes
from interventions import route
from interventions.interchange import Twins
from probes import ProbeSet
from probes.defaults import SURVEY_FILE, SURVEY_PAIRS
from relay_runs.folder import Run
from relay_runs.progress import progress


def surveyed(run: Run, fit: Twins, kind: str | None, pairs: int = SURVEY_PAIRS) -> route.Survey:
    """Attribution patching on the first `pairs` of `fit`."""
    twins = fit.of(fit.pairs[:pairs])

    def survey() -> dict[str, object]:
        with progress("Ranking all sites", len(twins.pairs)) as advance:
            return asdict(route.survey(twins, kind, advance=advance))

    stored = kept(run, "Tracing", SURVEY_FILE, survey)
    return route.Survey(**{key: stored[key] for key in stored.keys() - {"format_version"}})


def traced_write(
    run: Run, file: str, fit: Twins, validation: Twins, ranking: list[str], most: int | None = None
) -> ProbeSet:
    """The write at the fewest ranked sites that are faithful on validation, or at the `most`."""

    def tuned() -> ProbeSet:
        sites = route.faithful_sites(validation, ranking, route.set_sizes(len(ranking), most))
        return route.tuned_write(fit, validation, sites, seed=run.options["seed"])

    return kept_probes(run, "Choosing the sites and the strength", file, tuned)
