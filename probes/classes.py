"""From probes for a label with named classes to probes for one class against the rest."""

from dataclasses import replace

import numpy as np

from probes.probe_set import Probe, ProbeSet, Reader, Vector
from relay_env.errors import InputError, require_known


def toward(probes: ProbeSet, name: str) -> ProbeSet:
    """Probes whose True is the class `name`, so that `interventions.add` pushes toward it.

    Each direction raises the decoder's logit for that class above its mean for the others. A
    site's `scale` stays the spread along the direction in which its classes differ most.
    """
    require_known("a class of these probes", name, classes := probes.source.get("classes", ()))
    contrast = np.full(len(classes), -1 / (len(classes) - 1), np.float32)
    contrast[target := classes.index(name)] = 1

    def decoded(site: str) -> tuple[Vector, Vector, Vector]:
        """The contrast's weights, the class's mean, and the mean of the others' means."""
        if (subspace := probes[site].subspace) is None:
            raise InputError(f"the probe of {site} names classes, and has no decoder for them")
        others = np.delete(subspace.means, target, axis=0).mean(axis=0)
        return contrast @ subspace.weights, subspace.means[target], others

    def turned(site: str) -> Probe:
        weights, inside, outside = decoded(site)
        direction = weights / (np.linalg.norm(weights) or 1)
        threshold = float(direction @ ((inside + outside) / 2 - probes[site].centre))
        return replace(probes[site], direction=direction, threshold=threshold)

    weights, inside, outside = map(np.hstack, zip(*map(decoded, probes.reader.sites), strict=True))
    weights = weights / (weights @ (inside - outside) or 1)
    return replace(
        probes,
        probes={site: turned(site) for site in probes.probes},
        reader=Reader(probes.reader.sites, weights, float(-weights @ outside)),
        source={**probes.source, "toward": name},
    )


def require_one_direction(probes: ProbeSet) -> None:
    """Refuse probes for three classes or more, along whose first direction no class lies."""
    if len(classes := probes.source.get("classes", ())) > 2 and "toward" not in probes.source:
        raise InputError(
            f"these probes tell {', '.join(classes)} apart, so say which to push toward: with "
            "--axis beside --probes, or in Python with probes.classes.toward"
        )
