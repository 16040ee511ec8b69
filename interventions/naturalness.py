"""How far an edit takes an agent's states from those that it has by itself."""

import numpy as np
import torch
from sklearn.covariance import LedoitWolf

from agents.sites import Seen
from interventions.interchange import Location, Twins, Writer


def distances(
    natural: Twins, edited: Twins, location: Location, writer: Writer
) -> dict[str, float]:
    """Two ratios, over the tokens of `location` under the closed-loop question.

    `size` is the length of the edit over that of the whole difference between twins. `distance` is
    the edited states' mean Mahalanobis distance from the states of `natural`, over the unedited
    states': 1 means that they are as ordinary as any held-out state.
    """
    sites = location.sites

    def states(twins: Twins) -> list[list[np.ndarray]]:
        pairs = (twins.values(pair, sites, location.tokens) for pair in range(len(twins.pairs)))
        return [[np.hstack(list(clip.values())) for clip in clips] for clips in pairs]

    cloud = LedoitWolf().fit(
        np.vstack([z for clips in states(natural) for z in clips]).astype(float)
    )
    before, after = states(edited), []
    for pair in range(len(before)):
        for belief, clip in enumerate(edited.values(pair, sites, location.tokens)):
            edit = writer(pair, 1 - belief, 0)
            after.append(np.hstack([edit(s, torch.tensor(z), Seen()) for s, z in clip.items()]))
    plain, moved = np.vstack([z for clips in before for z in clips]), np.vstack(after)
    # A clip with fewer frames than its twin has fewer tokens, and then the last ones are matched.
    gaps = np.vstack([seen[-len(unseen) :] - unseen[-len(seen) :] for unseen, seen in before])
    lengths = [np.linalg.norm(part, axis=1).mean() for part in (moved - plain, gaps)]
    far = [np.sqrt(cloud.mahalanobis(part)).mean() for part in (moved, plain)]
    ratios = {"size": lengths, "distance": far}
    return {name: float(top / bottom) for name, (top, bottom) in ratios.items() if bottom > 0}
