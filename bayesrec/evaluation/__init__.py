"""Scoring fits on ratings or events that they have not seen."""

from bayesrec.evaluation.anticipation import check_intervals
from bayesrec.evaluation.comparison import compare
from bayesrec.evaluation.cross_validation import cross_validate
from bayesrec.evaluation.leave_one_out import loo
from bayesrec.evaluation.picks import check_promises
from bayesrec.evaluation.scorecard import evaluate

__all__ = ["check_intervals", "check_promises", "compare", "cross_validate", "evaluate", "loo"]
