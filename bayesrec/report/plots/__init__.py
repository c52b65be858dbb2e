"""Plots of a fit. Each draws on `ax`, or on a new figure, and returns the matplotlib Axes.

Blue is always the expected rating, which more data could settle, and orange the next rating, which includes
the user's own noise. No plot changes the backend or rcParams.
"""

from bayesrec.report.plots.checks import calibration, convergence, coverage, error_against_uncertainty
from bayesrec.report.plots.lists import effects, rank_probabilities, telling_words, top_n
from bayesrec.report.plots.pair import rating_distribution
from bayesrec.report.plots.picks import promises

__all__ = [
    "calibration",
    "convergence",
    "coverage",
    "effects",
    "error_against_uncertainty",
    "promises",
    "rank_probabilities",
    "rating_distribution",
    "telling_words",
    "top_n",
]
