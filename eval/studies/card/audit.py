"""The shortcut audit: how well each label follows from cues that need no theory of mind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from eval.core import statistics
from eval.core.folders import kept
from eval.studies.card.grid import Flags
from eval.studies.card.items import Item
from interventions.recording import thumbnail
from probes.linear import ridge
from relay_env.chain.cases import Case
from relay_runs.folder import Run

FILE_NAME = "audit.json"


def audit(cases: Sequence[Case], items: Sequence[Item]) -> dict[str, Any]:
    """For each axis and cue, the accuracy on the evaluation half of a fit to the probe half."""
    clips = [item.clip() for item in items]
    train = np.array([item.split == "probe" for item in items])
    families = np.array([item.family for item in items])
    roles = np.array([item.role for item in items])
    first, last = (np.array([thumbnail(clip[end]) for clip in clips]) for end in (0, -1))
    distinct = [len({view.array.tobytes() for view in clip}) for clip in clips]

    def by_tree(cue: Sequence[Any], labels: Flags, depth: int | None = None) -> NDArray[Any]:
        x = np.unique(cue, return_inverse=True)[1][:, None]
        tree = DecisionTreeClassifier(max_depth=depth, random_state=0)
        return np.asarray(tree.fit(x[train], labels[train]).predict(x))

    def by_pixels(pixels: NDArray[Any], labels: Flags) -> Flags:
        """A linear fit for each protagonist, since the question says who that is."""
        said = np.zeros(len(labels), np.bool_)
        for in_role in (roles == role for role in np.unique(roles)):
            weights, bias = ridge(
                pixels[in_role & train], labels[in_role & train], families[in_role & train]
            )
            said[in_role] = pixels[in_role] @ weights + bias > 0.5
        return said

    accuracies = {}
    for axis in items[0].questions:
        labels = np.array([item.truth[axis] for item in items])
        texts = [item.questions[axis].briefing + item.questions[axis].text for item in items]
        said = {
            "majority class": by_tree([0] * len(items), labels),
            "lever position": by_tree([case.gate_distance for case in cases], labels, depth=1),
            "first frame": by_pixels(first, labels),
            "last frame": by_pixels(last, labels),
            "frame count": by_tree([len(clip) for clip in clips], labels),
            "distinct frames": by_tree(distinct, labels),
            "text alone": by_tree(texts, labels),
        }
        accuracies[axis] = {
            cue: statistics.rate((answer == labels)[~train].tolist(), families[~train].tolist())
            for cue, answer in said.items()
        }
    return accuracies


def save_audit(run: Run, cases: Sequence[Case], items: Sequence[Item]) -> None:
    kept(run, "Auditing shortcuts", FILE_NAME, lambda: {"axes": audit(cases, items)})
