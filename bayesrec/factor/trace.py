"""Reading a trace of the PyMC twin, or of an edited copy."""

from typing import Any

import numpy as np

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError
from bayesrec.factor.design import Design, Side
from bayesrec.factor.priors import FactorPriors
from bayesrec.posterior.model import Run, Seed


class Trace:
    """A posterior group, with chains joined and users and items in the order of the `design`.

    Attributes
    ----------
    user_shift : float or array (draws, users)
        How far the trace's likelihood moved each user's thresholds, which their bias has to make up for.
    """

    def __init__(self, tree: Any, design: Design, random_seed: Seed) -> None:
        if "posterior" not in getattr(tree, "children", ()):
            raise InputError(
                f"from_arviz needs a DataTree with a posterior group, not {type(tree).__name__}."
            )
        self.design, self.posterior = design, tree["posterior"].to_dataset()
        self.user_shift: Any = 0.0
        for name, side in design.sides.items():
            ids, dim = getattr(design.ratings, name), name.removesuffix("s")
            if dim not in self.posterior.coords:
                raise InputError(
                    f"The trace has no coordinate {dim!r}. Keep the coordinates that to_pymc gives."
                )
            rows = Ids.from_labels(self.posterior[dim].to_numpy()).codes(ids.labels[side.codes])
            if rows.min() < 0:
                raise InputError(
                    f"The trace lacks the {dim} {ids.texts[side.codes[np.argmax(rows < 0)]]!r}. "
                    "Pass the ratings that it was sampled on."
                )
            self.posterior = self.posterior.isel({dim: rows})
        self.names = [str(name) for name in self.posterior]
        self.run = Run.checked(self.posterior.sizes["draw"], self.posterior.sizes["chain"], random_seed)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(
                f"The trace has no variable {name!r}. Keep that name, as a variable or a pm.Deterministic."
            )
        values = self.posterior[name].transpose("chain", "draw", ...).to_numpy()
        return np.ascontiguousarray(values.reshape(-1, *values.shape[2:]), np.float32)


def empirical_prior(rows: np.ndarray, n_covariates: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Stand in for a prior that was edited away, by each draw's own mean and (regularised) spread of rows."""
    count, size = rows.shape[1:]
    coefficients = np.zeros((len(rows), n_covariates, size))
    coefficients[:, 0] = rows.mean(axis=1)
    deviations = rows - coefficients[:, :1]
    scatter = deviations.transpose(0, 2, 1) @ deviations + FactorPriors().bias_sd ** 2 * np.eye(size)
    return coefficients, np.linalg.inv(scatter / count)


def as_kept(
    name: str, side: Side, rows: np.ndarray, coefficients: np.ndarray, precisions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return a population's draws as a chain keeps them."""
    if coefficients.shape[2] != rows.shape[2] or precisions.shape[1:] != (rows.shape[2],) * 2:
        raise InputError(
            f"The trace's priors of {name} don't have the shape of their rows. Rename those that you changed."
        )
    everyone = np.zeros((len(rows), side.n_ids, rows.shape[2]), np.float32)
    everyone[:, side.codes] = rows
    arrays = {"rows": everyone, "coefficients": coefficients, "precision": precisions}
    return {f"{name}_{part}": np.ascontiguousarray(array, np.float32) for part, array in arrays.items()}
