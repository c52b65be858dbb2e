"""Scoring fits on ratings that they have not seen."""

from bayesrec.evaluation.anticipation import check_intervals
from bayesrec.evaluation.comparison import compare
from bayesrec.evaluation.cross_validation import cross_validate
from bayesrec.evaluation.leave_one_out import loo
from bayesrec.evaluation.scorecard import evaluate

__all__ = ["check_intervals", "compare", "cross_validate", "evaluate", "loo"]
