"""Draws, labelled for ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Groups, Variable, to_json

if TYPE_CHECKING:
    import xarray as xr

MOST_PLOTTED = 40  # quantities in a default posterior: ArviZ refuses to draw more panels


def by_chain(run: Run, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Split each variable's first axis, of all draws, into chain and draw, and add those coordinates."""
    split = {
        name: (("chain", "draw", *dims[1:]), draws.reshape(run.chains, run.draws, *draws.shape[1:]))
        for name, (dims, draws) in variables.items()
    }
    return {"chain": (("chain",), np.arange(run.chains)), "draw": (("draw",), np.arange(run.draws)), **split}


def pair_labels(users: Any, items: Any) -> np.ndarray:
    """Return "user: item" for each pair, with a count after any that comes again."""
    labels = pd.Series([f"{user}: {item}" for user, item in zip(users, items, strict=True)], dtype=object)
    turns = labels.groupby(labels).cumcount()
    return labels.where(turns == 0, labels + " (" + (turns + 1).astype(str) + ")").to_numpy(object)


def as_datatree(groups: Groups, manifest: dict[str, Any]) -> "xr.DataTree":
    """Return `groups`, in which a variable that is named after its dimension labels that, as a tree."""
    import xarray as xr

    attrs = {"inference_library": "bayesrec", "sample_dims": ["chain", "draw"]}
    tree = xr.DataTree.from_dict({name: xr.Dataset(group, attrs=attrs) for name, group in groups.items()})
    tree.attrs["manifest"] = to_json(manifest)
    return tree
