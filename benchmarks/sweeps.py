"""One whole sweep of plain BPMF against SMURFF's, each on two threads. As a script: its RMSE on Jester."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import smurff
from measure import CORES, Timing, plain, rmse, row, split, timed, warm_up
from scipy.sparse import coo_matrix

from bayesrec.factor.design import Design

CASES = [("1M", 32), ("1M", 64), ("u1", 32), ("MovieTweetings", 32), ("Jester", 32)]
ROUNDS = 10  # the contenders take turns, so that a busy spell of the machine slows them all


def our_sweep(train: Any, rank: int, cores: int) -> Iterator[Timing]:
    """Yield the time of a sweep, from the fastest longer and shorter calls of `fit` so far."""
    sweeps = int(0.6e11 / (rank**2 * (len(train) + 30 * (train.n_users + train.n_items))))

    def fit(tune: int) -> Timing:
        options = {"draws": 1, "thin": 1, "chains": 1, "cores": cores, "random_seed": 0}
        return timed(lambda: plain(rank).fit(train, tune=tune, **options))

    short = long = np.inf
    while True:
        short, latest = min(short, fit(10).seconds), fit(10 + sweeps)
        long = min(long, latest.seconds)
        yield Timing((long - short) / sweeps, latest.peak_mb)


def smurff_sweep(train: Any, rank: int) -> Iterator[Timing]:
    """Yield the fastest so far of SMURFF's steps, with normal priors, adaptive noise and no test set."""
    matrix = coo_matrix((train.values - train.values.mean(), (train.user_codes, train.item_codes)))
    session = smurff.TrainSession(
        num_latent=rank, num_threads=CORES, burnin=100, nsamples=1, seed=0, verbose=0
    )
    session.setTrain(matrix, smurff.AdaptiveNoise())
    session.init()
    session.step()
    fastest = np.inf
    while True:
        fastest = min(fastest, timed(lambda: [session.step() for _ in range(3)]).seconds / 3)
        yield Timing(fastest)


def matrix_multiply_rate() -> float:
    """Return the float32 operations a second that BLAS reaches on all cores."""
    matrix = np.ones((3000, 3000), np.float32)
    return 2 * len(matrix) ** 3 / timed(lambda: matrix @ matrix, repeats=3).seconds


def sweep_operations(train: Any, rank: int) -> float:
    """Count half a Gram matrix for each neighbour summed, targets, scores and Cholesky factors."""
    shape, size = (train.n_users, train.n_items), rank + 1
    summed = sum(int(side.batches.segments[:, 1].sum()) for side in Design.of(train).regressions.values())
    return summed * size * (size + 1) + 6 * len(train) * size + sum(shape) * size**3 / 3


def run() -> Iterator[dict]:
    """Yield a row for each data set and rank."""
    warm_up()
    rate = matrix_multiply_rate()
    for name, rank in CASES:
        train = split(name)[0]
        clocks = our_sweep(train, rank, CORES), our_sweep(train, rank, 1), smurff_sweep(train, rank)
        for _ in range(ROUNDS):
            ours, alone, peer = map(next, clocks)
        share = sweep_operations(train, rank) / ours.seconds / rate
        note = f"{share:.0%} of the matrix-multiply rate ({rate / 1e9:.0f} GFLOP/s)"
        note += f"; two cores are {alone.seconds / ours.seconds:.2f}x one"
        yield row(f"Plain sweep, {name}, rank {rank}", ours, "SMURFF", peer.seconds, note)


def smurff_rmse(name: str, rank: int = 32) -> float:
    """Return SMURFF's test RMSE from 50 + 100 sweeps, with predictions clipped to the scale."""
    train, test = split(name)
    mean, pairs, shape = train.values.mean(), test.to_frame(), (train.n_users, train.n_items)
    cells = train.users.codes(pairs["user"]), train.items.codes(pairs["item"])
    session = smurff.TrainSession(
        num_latent=rank, num_threads=CORES, burnin=50, nsamples=100, seed=0, verbose=0
    )
    known = coo_matrix((train.values - mean, (train.user_codes, train.item_codes)), shape)
    session.addTrainAndTest(known, coo_matrix((test.values - mean, cells), shape), smurff.AdaptiveNoise())
    found = {tuple(prediction.coords): prediction.pred_avg for prediction in session.run()}
    guesses = mean + np.array([found[cell] for cell in zip(*cells, strict=True)])
    return rmse(guesses.clip(train.scale.low, train.scale.high), test)


if __name__ == "__main__":
    print(f"{smurff_rmse('Jester'):.4f}")
