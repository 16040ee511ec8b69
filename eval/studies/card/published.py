"""The figures that the CARD paper reports for its own models, to stand beside a run's.

Majumdar, Kögel and Bulling, "CARD: Diagnosing Belief-to-Action Routing Failures in Vision-Language
Models", arXiv:2608.20763. Lists run over protagonists, then probes, then questions.
"""

import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from eval.report.page import Page, Summary
from eval.report.words import slashed
from eval.studies.card.scenes import SCENE_AXES
from relay_env.chain.case_questions import AXES
from relay_env.chain.codes import ROLES
from relay_runs.cells import Cell, number

_NAMES = {
    "Qwen2-VL-7B": r"qwen2-vl-7b-instruct",
    "Gemma-4-E4B": r"gemma-4-e4b-it",
    "LLaVA-NeXT-Video-7B": r"llava-next-video-7b-hf",
    "InternVL2.5-8B": r"internvl2_5-8b(-mpo)?(-hf)?",
    "Qwen2.5-VL-32B": r"qwen2\.5-vl-32b-instruct",
    "SmolVLM-500M": r"smolvlm-500m-instruct",
}
_FIGURES = {
    "Qwen2-VL-7B": {
        "belief": "81.5 100.0 20.0",
        "flips": "15.3 0.0 29.2 2.1 0.0 0.0 3.5 0.0 0.0",
        "best": "72.9 77.4 66.2 67.5 81.5 84.7",
        "gaps": "30.1 0.0 15.7 4.2 0.0 2.3 2.3 0.0 0.5 23.1 32.4 10.7 0.0 0.9 10.2 0.0 0.0 2.7 "
        "29.8 8.9 12.0 0.0 0.0 8.0 0.0 0.0 3.6",
        "signatures": "100/0/100/100 0/100/100/100 100/100/48/100 100/50/100/100 0/100/100/100 "
        "100/69/72/100 100/0/100/100 53/47/100/100 53/100/44/98",
        "gains": "0.0 0.0 0.0 0.0 0.0 0.0 4.0 0.0 0.0",
        "shifts": "-15.3 0.0 11.1 2.1 0.0 0.0 -3.5 0.0 0.0",
        "shuffled": "47.6 47.4 47.9",
        "cosine": "0.55",
        "polarity": "86.5 82.4",
        "scenes": "86 6 100 0 100 0",
        "time": "69.9 69.1 69.3 69.3 95.6 95.1 94.7 94.3 91.9 91.2 90.8 90.4",
    },
    "Gemma-4-E4B": {
        "belief": "94.5 79.3 30.7",
        "flips": "33.3 4.9 29.9 16.7 0.0 19.4 0.7 0.0 6.2",
        "best": "69.5 80.0 66.2 66.2 76.6 84.4",
        "gaps": "66.7 3.2 53.2 32.4 0.0 30.6 1.9 0.0 16.7 71.6 64.4 38.7 41.8 0.0 0.0 17.8 0.0 7.6 "
        "116.0 80.0 63.1 40.0 0.0 0.0 37.3 0.0 0.4",
        "signatures": "100/0/100/100 0/100/100/100 100/100/59/100 69/52/100/100 0/100/100/100 "
        "100/100/58/100 100/4/100/100 100/0/100/100 0/100/44/100",
        "gains": "0.0 0.0 0.0 0.0 0.0 0.0 0.0 0.0 0.0",
        "shifts": "0.0 4.9 -20.1 -16.7 0.0 -19.4 -0.7 0.0 6.3",
        "shuffled": "50.7 52.0 50.5",
        "cosine": "0.38",
        "polarity": "73.0 85.1",
        "scenes": "20 60 30 58 52 26",
    },
    "LLaVA-NeXT-Video-7B": {
        "belief": "78.1 80.0 20.0",
        "flips": "41.0 0.0 40.3 22.2 0.0 67.4 24.3 0.0 60.4",
        "best": "52.6 60.8 66.2 67.8 59.5 70.0",
        "gaps": "16.7 0.0 26.4 10.6 0.0 28.2 17.1 0.0 29.6 2.7 0.0 25.8 5.3 16.9 15.6 0.0 0.0 32.0 "
        "0.0 0.0 1.8 0.0 48.0 7.6 5.3 0.0 8.9",
        "signatures": "100/0/57/52 0/100/100/100 89/51/48/52 100/0/10/42 0/100/100/100 "
        "100/52/100/42 53/47/100/100 53/47/100/100 53/47/44/56",
        "gains": "0.0 0.0 0.0 0.0 4.0 0.0 0.0 0.7 0.0",
        "shifts": "-4.9 0.0 40.3 -13.9 0.0 -14.6 11.8 0.0 20.1",
        "shuffled": "48.6 48.0 47.6",
        "cosine": "0.57",
        "polarity": "63.5 35.1",
        "scenes": "20 40 0 8 6 10",
    },
    "InternVL2.5-8B": {
        "belief": "93.3 89.3 2.0",
        "flips": "31.9 5.6 29.9 1.4 0.0 3.5 35.4 15.3 20.1",
        "best": "62.7 66.4 65.9 66.5 69.5 72.2",
        "gaps": "21.3 7.4 2.3 2.8 0.5 2.3 20.8 11.6 1.9 16.9 1.3 6.7 2.7 0.9 0.9 24.4 2.7 5.8 "
        "0.9 9.3 3.1 0.0 3.1 0.4 2.2 5.8 2.7",
        "signatures": "84/0/95/100 0/100/100/100 99/89/0/93 75/4/100/100 0/100/100/100 "
        "98/87/0/92 100/0/94/98 75/23/98/100 2/100/0/100",
        "gains": "0.0 0.0 0.0 0.0 0.0 0.0 1.3 1.3 1.1",
        "shifts": "-20.1 -5.6 -26.4 0.0 0.0 2.8 20.1 13.9 17.4",
        "cosine": "0.28",
        "scenes": "86 14 100 0 96 2",
    },
    "Qwen2.5-VL-32B": {"peaks": "98.2 95.9 97.5", "intent": "30.6 100.0"},
    "SmolVLM-500M": {"scenes": "12 26 70 12 64 10"},
}

_TIMES = ("0.25", "0.5", "0.75", "1")
_HOLDER = ROLES[0]

# For each list: where it stands in the paper, its entries, and the path to ours in the summary.
_LISTS: dict[str, list[tuple[str, str]]] = {
    "belief": [
        ("Table 1: belief probe accuracy", "probes/belief/top_sites/mean"),
        *(
            (f"Table 1: belief question, {a}", f"answers/belief/all/{a}/value")
            for a in ("TB", "FB")
        ),
    ],
    "flips": [
        (
            f"Table 2: flip rate, {p} probe, {q} question",
            f"matrix/{_HOLDER}/{p}/{q}/add/flip_rate/value",
        )
        for p, q in product(AXES, AXES)
    ],
    "best": [
        (f"Figure 3: {q} accuracy, {name}", f"best_alpha/all/{q}/{edit}")
        for q, (edit, name) in product(AXES, (("none", "no edit"), ("add", "best alpha")))
    ],
    "gaps": [
        (f"Figures 7-10: |M|, {who}, {p} probe, {q} question", f"matrix/{who}/{p}/{q}/add/by_seed")
        for who, p, q in product(ROLES, AXES, AXES)
    ],
    "time": [
        (f"Table 4: {axis} probes at {t}", f"controls/time/{axis} at {t}/all_sites/mean")
        for axis, t in product(AXES, _TIMES)
    ],
    "signatures": [
        (f"Table 6: signature, {who}, {q}", f"answers/{q}/{who}/signature")
        for who, q in product(ROLES, AXES)
    ],
    "gains": [
        (f"Table 7: best intent gain, {who}, {p} probe", f"matrix/{who}/{p}/intent/add/best_gain")
        for who, p in product(ROLES, AXES)
    ],
    "shifts": [
        (
            f"Table 8: accuracy shift, {p} probe, {q} question",
            f"matrix/{_HOLDER}/{p}/{q}/add/accuracy_shift/value",
        )
        for p, q in product(AXES, AXES)
    ],
    "scenes": [
        (f"Table 10: {axis}, {name}", f"controls/positive/{axis}/{path}")
        for axis, (name, path) in product(
            SCENE_AXES, (("accuracy", "accuracy/value"), ("best gain", "best_gain"))
        )
    ],
    "shuffled": [
        (f"Table 11: {axis} probes, shuffled labels", f"probes/{axis}/shuffled_labels/mean")
        for axis in AXES
    ],
    "polarity": [
        (f"Table 12: gap, {wording}", f"controls/polarity/{wording}/all/gap/value")
        for wording in ("plain", "flipped")
    ],
    "cosine": [("Appendix D.1: belief-intent cosine", "cosines/belief-intent/mean")],
    "peaks": [
        (f"Appendix D.6: best {axis} site", f"probes/{axis}/best_site/mean") for axis in AXES
    ],
    "intent": [
        (f"Appendix D.6: intent, {_HOLDER}, {a}", f"answers/intent/{_HOLDER}/{a}/value")
        for a in ("TB", "FB")
    ],
}


def _ours(summary: Summary, path: str) -> Cell:
    figure: Any = summary
    for step in path.split("/"):
        if (figure := figure.get(step)) is None:
            return "not run"
    if isinstance(figure, list):
        return slashed(figure)
    if isinstance(figure, dict):
        figure = np.mean([abs(seed["gap_shift"]) for seed in figure.values()])
    return number(figure) if path.startswith("cosines") else number(figure, ".1f", scale=100)


def beside_the_paper(page: Page) -> None:
    """Our figures beside the paper's, if the hub id or folder is named like one of its models."""
    name = Path(page.agent).name.lower()
    known = next((model for model, pattern in _NAMES.items() if re.fullmatch(pattern, name)), "")
    lines = [
        {"figure": title, "this run": _ours(page.summary, path)}
        | {"paper": theirs if "/" in theirs else number(float(theirs), ".4g")}
        for kind, figures in _FIGURES.get(known, {}).items()
        for (title, path), theirs in zip(_LISTS[kind], figures.split(), strict=True)
    ]
    note = (
        "Percentages and points. The paper's figures are from arXiv:2608.20763. Its code and cases "
        "are not public, and our frames, prompts and layouts are our own, so this is a comparison "
        "and not a replication. Its positive control asks open questions; ours asks Yes or No."
    )
    if "mpo" in name:
        note += " The MPO checkpoint has been tuned further than the one in the paper."
    page.table(f"Beside the paper's figures for {known}", lines, note)
