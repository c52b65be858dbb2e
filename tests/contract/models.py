"""Every rating model, by name. A new model adds one line: a function from ratings and fit keywords to a fit."""

import bayesrec as br

SHORT = {"draws": 40, "chains": 2, "tune": 40, "thin": 1}

FITTERS = {
    "factor": lambda ratings, **options: br.MatrixFactorization(rank=4).fit(ratings, **SHORT, **options),
}
