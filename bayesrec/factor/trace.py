"""Reading a trace of the PyMC twin, or of an edited copy, into the sampler's own arrays."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrec.data.ids import Ids
from bayesrec.errors import InputError
from bayesrec.factor.draw_store import Arrays
from bayesrec.factor.preparation import Prepared
from bayesrec.factor.priors import FactorPriors
from bayesrec.factor.state import FIXED
from bayesrec.posterior.model import Run, Seed

if TYPE_CHECKING:
    import xarray as xr


class _Trace:
    """A posterior group, with chains joined and rows in the order of the rated users and items."""

    def __init__(self, tree: "xr.DataTree", data: Prepared) -> None:
        if "posterior" not in getattr(tree, "children", ()):
            raise InputError(
                f"from_arviz needs a DataTree with a posterior group, not {type(tree).__name__}."
            )
        self.posterior = tree["posterior"].to_dataset()
        sides = {
            "user": (data.ratings.users, data.rated_users),
            "item": (data.ratings.items, data.rated_items),
        }
        for side, (ids, rated) in sides.items():
            if side not in self.posterior.coords:
                raise InputError(
                    f"The trace has no coordinate {side!r}. Keep the coordinates that to_pymc gives."
                )
            rows = Ids.from_labels(self.posterior[side].to_numpy()).codes(ids.labels[rated])
            if rows.min() < 0:
                raise InputError(
                    f"The trace lacks the {side} {ids.texts[rated][np.argmax(rows < 0)]!r}. "
                    "Pass the ratings that it was sampled on."
                )
            self.posterior = self.posterior.isel({side: rows})

    def __contains__(self, name: str) -> bool:
        return name in self.posterior

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(
                f"The trace has no variable {name!r}. Keep that name, as a variable or a pm.Deterministic."
            )
        values = self.posterior[name].transpose("chain", "draw", ...).to_numpy()
        return values.reshape(-1, *values.shape[2:])


def draws_of_trace(
    tree: Any, data: Prepared, penalty: float | None, random_seed: Seed
) -> tuple[Prepared, Run, Arrays]:
    """Return the data as the trace saw it, with the run and draws for its `fit`.

    `penalty` marks the textbook model.
    """
    trace = _Trace(tree, data)
    data = data.limited(amplitudes="amplitude" in trace, sittings="sitting_effect" in trace)
    run = Run.checked(trace.posterior.sizes["draw"], trace.posterior.sizes["chain"], random_seed)
    styles, shift = _styles(trace, data, run, penalty is None)
    draws: Arrays = {}
    for kind in data.occasions:
        draws |= {f"{kind}_sd": trace[f"{kind}_sd"][:, None], f"{kind}_effects": trace[f"{kind}_effect"]}
    for side, covariates, rated in (
        ("user", data.user_covariates, data.rated_users),
        ("item", data.item_covariates, data.rated_items),
    ):
        factors = trace[f"{side}_factors"]
        bias = trace[f"{side}_bias"] if penalty is None else np.zeros(factors.shape[:2])
        rows = np.dstack([factors, bias - shift if side == "user" else bias])
        names = f"{side}_coefficients", f"{side}_precision"
        if penalty is not None:
            coefficients, precisions = _moments(rows, covariates.rated)
            coefficients[:], precisions[:] = 0, np.diag([penalty] * factors.shape[2] + [FIXED])
        elif all(name in trace for name in names):
            coefficients, precisions = (trace[name] for name in names)
        else:
            coefficients, precisions = _moments(rows, covariates.rated)
        draws |= _population(f"{side}s", rows, rated, coefficients, precisions)

    size = data.link.n_personal
    means, precisions = (
        styles.mean(axis=1, keepdims=True),
        np.tile(FIXED * np.eye(styles.shape[2]), (run.total, 1, 1)),
    )
    if "style_mean" in trace and "style_precision" in trace:
        means[:, 0, :size], precisions[:, :size, :size] = trace["style_mean"], trace["style_precision"]
    elif size:
        means[:, :, :size], precisions[:, :size, :size] = _moments(
            styles[:, :, :size], np.ones((styles.shape[1], 1))
        )
    draws |= _population("styles", styles, data.rated_users, means, precisions)
    return data, run, {name: np.ascontiguousarray(array, np.float32) for name, array in draws.items()}


def _styles(trace: _Trace, data: Prepared, run: Run, has_noise: bool) -> tuple[np.ndarray, Any]:
    """Return the styles (draws, users, size), and how far each user's anchor cutpoint was moved."""
    link, shift = data.link, 0.0
    styles = np.zeros((run.total, int(data.rated_users.sum()), link.style_size))
    if has_noise and (link.user_noise or not link.is_ordinal or "noise_sd" in trace):
        styles[:, :, -1] = np.log(trace["noise_sd"]).reshape(run.total, -1)
    if link.user_amplitude:
        styles[:, :, 0] = np.log(trace["amplitude"]).reshape(run.total, -1)
    if link.is_ordinal:
        cutpoints = trace["cutpoints"].reshape(run.total, -1, link.n_levels - 1)
        styles[:, :, :-1], shift = np.log(np.diff(cutpoints)), cutpoints[:, :, link.anchor] - link.center
    return styles, shift


def _moments(rows: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stand in for a prior that was edited away, by each draw's own mean and (regularised) spread of rows."""
    count, size = rows.shape[1:]
    coefficients = np.zeros((len(rows), covariates.shape[1], size))
    coefficients[:, 0] = rows.mean(axis=1)
    deviations = rows - coefficients[:, :1]
    scatter = deviations.transpose(0, 2, 1) @ deviations + FactorPriors().bias_sd ** 2 * np.eye(size)
    return coefficients, np.linalg.inv(scatter / count)


def _population(
    name: str, rows: np.ndarray, rated: np.ndarray, coefficients: np.ndarray, precisions: np.ndarray
) -> Arrays:
    if coefficients.shape[2] != rows.shape[2] or precisions.shape[1:] != (rows.shape[2],) * 2:
        raise InputError(
            f"The trace's priors of {name} don't have the shape of their rows. Rename those that you changed."
        )
    everyone = np.zeros((len(rows), len(rated), rows.shape[2]), np.float32)
    everyone[:, rated] = rows
    return {f"{name}_rows": everyone, f"{name}_coefficients": coefficients, f"{name}_precision": precisions}
