"""Figures, replays and comparisons, and `publish`, which writes any run's report."""

from eval.reporting.publishing import publish

__all__ = ["publish"]
