"""The shortcut audit: how well each label follows from cues that need no theory of mind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from eval.analysis import statistics
from eval.card.items import Item
from eval.setup.folders import kept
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
    ends = {
        name: np.array([thumbnail(clip[end]) for clip in clips])
        for name, end in (("first frame", 0), ("last frame", -1))
    }
    found = {}
    for axis in items[0].questions:
        labels = np.array([item.truth[axis] for item in items])
        texts = [item.questions[axis].briefing + item.questions[axis].text for item in items]

        def by_tree(
            cue: Sequence[Any], depth: int | None = None, labels: NDArray[Any] = labels
        ) -> NDArray[Any]:
            x = np.unique(cue, return_inverse=True)[1][:, None]
            tree = DecisionTreeClassifier(max_depth=depth, random_state=0)
            return np.asarray(tree.fit(x[train], labels[train]).predict(x))

        said = {
            "majority class": by_tree([0] * len(items)),
            "lever position": by_tree([case.gate_distance for case in cases], depth=1),
            **{
                name: _by_pixels(pixels, labels, train, families, roles)
                for name, pixels in ends.items()
            },
            "frame count": by_tree([len(clip) for clip in clips]),
            "distinct frames": by_tree(
                [len({view.array.tobytes() for view in clip}) for clip in clips]
            ),
            "text alone": by_tree(texts),
        }
        found[axis] = {
            cue: statistics.mean((answer == labels)[~train].tolist(), families[~train].tolist())
            for cue, answer in said.items()
        }
    return found


def _by_pixels(
    pixels: NDArray[Any],
    labels: NDArray[Any],
    train: NDArray[Any],
    families: NDArray[Any],
    roles: NDArray[Any],
) -> NDArray[Any]:
    """A linear fit for each protagonist, since the question says who that is."""
    said = np.zeros(len(labels), np.bool_)
    for own in (roles == role for role in np.unique(roles)):
        weights, bias = ridge(pixels[own & train], labels[own & train], families[own & train])
        said[own] = pixels[own] @ weights + bias > 0.5
    return said


def save_audit(run: Run, cases: Sequence[Case], items: Sequence[Item]) -> None:
    kept(run, "Auditing shortcuts", FILE_NAME, lambda: {"axes": audit(cases, items)})
