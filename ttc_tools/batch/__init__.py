"""Applying a model to files and folders."""

from ttc_tools.batch.runner import BatchError, Outcome, Outcomes, process

__all__ = ["BatchError", "Outcome", "Outcomes", "process"]
