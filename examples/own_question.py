"""Add your own question to the CARD matrix: `python examples/own_question.py [MODEL]`."""

import sys

from eval.card import Axis, CaseOptions, card, preset
from eval.reporting import publish

far = Axis(
    "far",
    "Is {who} more than five cells from the gate?",
    label=lambda case: case.gate_distance > 5,
    statements=("The gate is close to {who}.", "The gate is far from {who}."),
)
model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-256M-Instruct"
run = card(preset("quick", model, cases=CaseOptions(bases=2)), axes=[far])

cell = publish(run).summary["matrix"]["all"]["far"]["intent"]
for edit in ("add", "random"):
    print(f"{edit:<7} moves the intent margin by {cell[edit]['margin_shift']['value']:+.3f}")
print(f"Report: {run.path / 'report.html'}")
