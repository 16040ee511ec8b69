"""A quick look at a model in training: is the belief decodable yet, and is it used yet?"""

from collections.abc import Sequence

import numpy as np

from eval.studies.routing.analysis import auroc, contrast
from eval.studies.routing.asking import Asker
from eval.studies.routing.patching import vote
from interventions.recording import sites_of
from probes import Activations, fit
from relay_env.pairs import Pair


def checkpoint_scores(asker: Asker, pairs: Sequence[Pair], held_out: int) -> dict[str, float]:
    """The first `held_out` pairs are scored, and the probes are fitted on the rest."""
    sites = sites_of(asker.agent, None)
    recorded = [asker.recorded(pair, sites, controls=False) for pair in pairs]
    probes = fit(Activations.join(recorded[held_out:]))
    right = [
        (vote(probes, {site: clips.values[site][k] for site in probes.top}) > 0) == clips.labels[k]
        for clips in recorded[:held_out]
        for k in range(len(clips))
    ]
    margins = []
    for pair in pairs[:held_out]:
        memories = [asker.memory(clip) for clip in (pair.seen, pair.unseen)]
        margins.append(asker.margins(pair, {"none": asker.cells(pair, memories)})["none"])
    seen, unseen = np.hsplit(np.array(margins), 2)
    figures = {
        "probe_accuracy": np.mean(right),
        "answer_auroc": auroc(seen[:, 0], unseen[:, 0]),
        "clip_effect_T": contrast(seen - unseen).mean(),
    }
    return {name: round(float(value), 6) for name, value in figures.items()}
