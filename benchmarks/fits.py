"""Whole fits against myFM and cmfrec. It also saves the default fit of 1M, which `queries` uses."""

from collections.abc import Iterator
from typing import Any

import cmfrec
import numpy as np
from measure import CORES, WORK, plain, rmse, row, split, timed, warm_up
from myfm_best import MyfmBest

import bayesrec as br
from bayesrec.posterior.diagnostics import r_hat_and_ess

MYFM = {"u1": (10, 512), "1M": (32, 300)}  # its published rank and sweeps
TIMED_SWEEPS = {"u1": 512, "1M": 40}  # its sweeps all cost the same, and 300 on 1M take a quarter of an hour
SHORT = {"u1": {"tune": 40, "draws": 50, "thin": 1}, "1M": {"tune": 50, "draws": 50, "thin": 1}}


def measured_myfm(train: Any, test: Any, name: str) -> tuple[float, float, float]:
    """Return the seconds of its sweeps, its RMSE, and the seconds of its `predict_proba` for each draw."""
    (rank, published), sweeps = MYFM[name], TIMED_SWEEPS[name]
    kept = sweeps - 20
    fit = timed(lambda: MyfmBest(train, rank, sweeps, kept))
    probabilities = timed(lambda: fit.result.probabilities(test, CORES))
    return (
        fit.result.seconds * published / sweeps,
        rmse(probabilities.result @ train.scale.levels, test),
        probabilities.seconds / kept,
    )


def against_myfm(name: str) -> Iterator[dict]:
    """Time the default fit, a short run and `predict`."""
    train, test = split(name)
    peer_s, peer_rmse, per_draw_s = measured_myfm(train, test, name)

    def fitted(**options: int) -> Any:
        return timed(lambda: br.MatrixFactorization().fit(train, cores=CORES, random_seed=0, **options))

    def errors(fit: Any) -> str:
        ours = f"RMSE {rmse(fit.predict(test)['expected'], test):.4f}"
        if TIMED_SWEEPS[name] == MYFM[name][1]:
            return f"{ours} against {peer_rmse:.4f}"
        return f"{ours}; myFM's time is scaled from {TIMED_SWEEPS[name]} sweeps to {MYFM[name][1]}"

    short = fitted(chains=2, **SHORT[name])
    yield row(f"Short run, {name}", short, "myFM best", peer_s, errors(short.result))
    del short
    default = fitted()
    fit, path = default.result, WORK / f"{name}.nc"
    fit.save(path)
    pairs = test.to_frame().sample(500, random_state=0)
    r_hat, ess = r_hat_and_ess(fit.expected_draws(fit.coded(pairs)), fit.run.chains)
    mixing = f"median ESS {np.median(ess):.0f} and 95% of R-hats ≤ {np.quantile(r_hat, 0.95):.3f}"
    note = f"{errors(fit)}; over 500 test pairs, {mixing}; saves to {path.stat().st_size / 1e6:.0f} MB"
    yield row(f"Default fit, {name}", default, "myFM best", peer_s, note)
    yield row(
        f"`predict` with intervals, {name} test set, {fit.run.total} draws",
        timed(lambda: fit.predict(test), repeats=3),
        "myFM `predict_proba`",
        per_draw_s * fit.run.total,
        "myFM on two threads, scaled to as many draws",
    )


def against_cmfrec() -> dict:
    """Time the shortest run that is as accurate as a point estimate."""
    train, test = split("1M")
    frame = train.to_frame().set_axis(["UserId", "ItemId", "Rating"], axis=1)
    peer = timed(lambda: cmfrec.CMF(nthreads=CORES).fit(frame), repeats=3)
    pairs = test.to_frame()
    guesses = np.nan_to_num(peer.result.predict(pairs["user"], pairs["item"]), nan=train.values.mean())
    options = {"tune": 15, "draws": 15, "thin": 1, "chains": 1, "cores": CORES, "random_seed": 0}
    ours = timed(lambda: plain(16).fit(train, **options), repeats=3)
    errors = rmse(ours.result.predict(test)["expected"], test), rmse(guesses.clip(1, 5), test)
    note = "RMSE {:.4f} against {:.4f}".format(*errors)
    return row("30 plain sweeps at rank 16, 1M", ours, "cmfrec", peer.seconds, note)


def run() -> Iterator[dict]:
    """Yield the rows."""
    warm_up()
    yield against_cmfrec()
    for name in MYFM:
        yield from against_myfm(name)
