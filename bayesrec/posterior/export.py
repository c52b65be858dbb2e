"""Draws, labelled for ArviZ."""

import numpy as np

from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Variable


def by_chain(run: Run, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Split each variable's first axis, of all draws, into chain and draw, and add those coordinates."""
    split = {
        name: (("chain", "draw", *dims[1:]), draws.reshape(run.chains, run.draws, *draws.shape[1:]))
        for name, (dims, draws) in variables.items()
    }
    return {"chain": (("chain",), np.arange(run.chains)), "draw": (("draw",), np.arange(run.draws)), **split}
