"""Scoring fits on ratings that they have not seen."""

from bayesrec.evaluation.scorecard import evaluate

__all__ = ["evaluate"]
