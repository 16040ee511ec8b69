"""A quick look at a model in training: is the belief decodable yet, and is it used yet?"""

import numpy as np

from eval.core.methods.patching import vote
from eval.core.methods.verdict import auroc, contrast
from interventions.interchange import Twins
from interventions.recording import sites_of
from probes import Activations, fit


def checkpoint_scores(twins: Twins, held_out: int) -> dict[str, float]:
    """The first `held_out` pairs are scored, and the probes are fitted on the rest."""
    sites = sites_of(twins.agent, None)
    recorded = [twins.activations(pair, sites) for pair in range(len(twins.pairs))]
    probes = fit(Activations.join(recorded[held_out:]))
    right = [
        (vote(probes, {site: clips.values[site][k] for site in probes.top}) > 0) == clips.labels[k]
        for clips in recorded[:held_out]
        for k in range(len(clips))
    ]
    unseen, seen = twins.margins(pairs=range(held_out)).swapaxes(0, 1)
    figures = {
        "probe_accuracy": np.mean(right),
        "answer_auroc": auroc(seen[:, 0], unseen[:, 0]),
        "clip_effect_T": contrast(seen - unseen).mean(),
    }
    return {name: round(float(value), 6) for name, value in figures.items()}
