"""Effective samples a second, against the same Gaussian model in PyMC sampled by nutpie, each on one core."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import nutpie
from measure import plain, row, split, timed, warm_up

from bayesrec.posterior.diagnostics import r_hat_and_ess

KEPT = ["user_factors", "item_factors", "user_bias", "item_bias", "noise_sd"]


def run() -> Iterator[dict]:
    """Yield the seconds that 100 effective draws of the median test prediction take, tuning included."""
    warm_up()
    train, test = split("u1")
    model, pairs = plain(10), test.to_frame().sample(500, random_state=0)

    def effective(fit: Any) -> float:
        return float(np.median(r_hat_and_ess(fit.expected_draws(fit.coded(pairs)), 1)[1]))

    ours = timed(lambda: model.fit(train, tune=200, draws=1000, thin=1, chains=1, cores=1, random_seed=0))
    compiled = nutpie.compile_pymc_model(model.to_pymc(train), var_names=KEPT)
    peer = timed(
        lambda: nutpie.sample(compiled, tune=150, draws=150, chains=1, cores=1, seed=0, progress_bar=False)
    )
    rates = (
        effective(ours.result) / ours.seconds,
        effective(model.from_arviz(peer.result, train)) / peer.seconds,
    )
    note = f"{rates[0]:.0f} against {rates[1]:.2f} effective draws a second; compiling left out"
    yield row(
        "100 effective draws, u1, rank 10",
        ours._replace(seconds=100 / rates[0]),
        "PyMC and nutpie",
        100 / rates[1],
        note,
    )
