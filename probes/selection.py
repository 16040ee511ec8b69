"""Choosing other sites to steer than those that a fit put on top."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from probes.probe_set import ProbeSet
from relay_env.errors import InputError, require_int


def selected(
    probes: ProbeSet, patterns: Sequence[str], layers: range, count: int | None = None
) -> ProbeSet:
    """The probes with the best of the allowed sites on top, and with the scores of those.

    Args:
        probes: A user's own vectors have no scores, so all that are allowed stay.
        patterns: Such as `head.12.*`. With none, every site is allowed.
        layers: Those that are allowed.
        count: By default all that `patterns` match, or else as many as are on top now.
    """
    names = list(probes.top if probes.outside else probes.probes)
    for pattern in patterns:
        if not any(fnmatchcase(site, pattern) for site in names):
            raise InputError(f"no site matches {pattern!r}; the file has {names[0]} to {names[-1]}")
    allowed = [
        site
        for site in dict.fromkeys([*probes.top, *names])  # so that ties keep the fit's order
        if probes[site].layer in layers
        and any(fnmatchcase(site, pattern) for pattern in patterns or "*")
    ]
    if not allowed:
        raise InputError("none of those sites lies in layers that --layers allows")
    if probes.outside:
        return replace(probes, top=tuple(allowed))
    usual = len(allowed) if patterns else min(len(allowed), len(probes.top))
    count = usual if count is None else require_int("top", count, 1, len(allowed))
    top = sorted(allowed, key=lambda site: -round(probes[site].selection, 9))[:count]
    scores = {
        "best_site": probes[top[0]].test,
        "top_sites": float(np.mean([probes[site].test for site in top])),
        "shuffled_labels": float(np.mean([probes[site].shuffled for site in top])),
    }
    stale = ("nonlinear", "nonlinear_shuffled", "intervals")
    rest = {name: score for name, score in probes.scores.items() if name not in stale}
    return replace(probes, top=tuple(top), scores=rest | scores)
