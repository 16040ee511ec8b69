"""`publish`, which writes any run's report."""

from eval.report.publishing import publish

__all__ = ["publish"]
