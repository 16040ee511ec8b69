"""The figures that the CARD paper reports for its own models, to stand beside a run's.

Majumdar, Kögel and Bulling, "CARD: Diagnosing Belief-to-Action Routing Failures in Vision-Language
Models", arXiv:2608.20763. In published.csv, `ours` is each figure's path in a run's summary.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eval.report.page import Page, Summary
from eval.report.words import slashed
from relay_runs.cells import Cell, number

_NAMES = {
    "Qwen2-VL-7B": r"qwen2-vl-7b-instruct",
    "Gemma-4-E4B": r"gemma-4-e4b-it",
    "LLaVA-NeXT-Video-7B": r"llava-next-video-7b-hf",
    "InternVL2.5-8B": r"internvl2_5-8b(-mpo)?(-hf)?",
    "Qwen2.5-VL-32B": r"qwen2\.5-vl-32b-instruct",
    "SmolVLM-500M": r"smolvlm-500m-instruct",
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
    if not (model := next((m for m, pattern in _NAMES.items() if re.fullmatch(pattern, name)), "")):
        return
    published = pd.read_csv(Path(__file__).with_suffix(".csv"), dtype=str)
    lines = [
        {"figure": title, "this run": _ours(page.summary, path)}
        | {"paper": theirs if "/" in theirs else number(float(theirs), ".4g")}
        for title, path, theirs in published[["figure", "ours", model]].dropna().to_numpy()
    ]
    note = (
        "Percentages and points. The paper's figures are from arXiv:2608.20763. Its code and cases "
        "are not public, and our frames, prompts and layouts are our own, so this is a comparison "
        "and not a replication. Its positive control asks open questions; ours asks Yes or No."
    )
    if "mpo" in name:
        note += " The MPO checkpoint has been tuned further than the one in the paper."
    page.table(f"Beside the paper's figures for {model}", lines, note)
