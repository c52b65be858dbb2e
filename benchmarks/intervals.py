"""Do intervals of expected ratings, and the probabilities of ranks, hold against known truth?

    python benchmarks/intervals.py factor                      # five worlds, two sizes, three seeds
    python benchmarks/intervals.py content --worlds 2 40 --sizes 14000 --seeds 0

A world has 400 users and 250 items of uneven activity, biases, taste of sd 0.6 at the world's rank, and
noise of sd 0.9, cut into five skewed levels. World 100 has rank 100, with variances 1/j. Item features are
noisy views of at most five factors. The simulator shares no code with the models.

all, rated, listed: coverage of true expected ratings by 89% intervals, over those pairs; width is the mean.
user, item: coverage of a user's average over all items, and of an item's over all users.
top, prefers: by how much p_top and prefers were too sure (+) and too shy (-), at worst, in bins of all seeds.
rmse, log_loss: of new ratings. list_s: CPU seconds for all users' lists.
faults: pairs with sd > rating_sd, or with `expected` outside its interval.
"""

import argparse
import time
import warnings
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

import bayesrec as br

USERS, ITEMS, N, NEW_RATINGS = 400, 250, 10, 5000
WORLDS, SIZES = (2, 5, 16, 40, 100), (14_000, 50_000)
TASTE_SD, NOISE_SD, USER_SD, ITEM_SD = 0.6, 0.9, 0.4, 0.5
CUTPOINTS = np.array([-1.9, -1.15, -0.15, 1.0])  # about MovieLens's shares: 6, 11, 27, 34 and 21%
VIEWED_FACTORS, N_FEATURES = 5, 8
TAILS = (0.055, 0.945)
TOP_BINS, PREFERS_BINS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8), (0.6, 0.7, 0.8, 0.9, 0.95)
FULL_BIN = 400  # a share of this many has a standard error of at most 0.025
COLUMNS = ["all", "rated", "listed", "user", "item", "width", "top+", "top-", "prefers+", "prefers-"]
COLUMNS += ["rmse", "log_loss", "list_s", "faults"]
MODELS = {"factor": "MatrixFactorization", "naive-bayes": "NaiveBayesCF", "content": "ContentRegression"}


class World(NamedTuple):
    """True expected ratings and who rated what, both (users, items), and what a model may see."""

    truth: np.ndarray
    rated: np.ndarray
    train: pd.DataFrame
    test: pd.DataFrame
    features: pd.DataFrame


def simulated(rank: int, size: int, seed: int) -> World:
    """Return one world."""
    rng = np.random.default_rng([rank, seed])
    variances = 1 / np.arange(1, rank + 1) if rank == 100 else np.ones(rank)
    users, items = rng.standard_normal((USERS, rank)), rng.standard_normal((ITEMS, rank))
    scores = TASTE_SD * (users * np.sqrt(variances / variances.sum())) @ items.T
    scores += rng.normal(0, USER_SD, (USERS, 1)) + rng.normal(0, ITEM_SD, ITEMS)
    truth = 1 + ndtr((scores[..., None] - CUTPOINTS) / NOISE_SD).sum(axis=-1)
    stars = 1 + np.searchsorted(CUTPOINTS, scores + rng.normal(0, NOISE_SD, scores.shape))

    features = rng.standard_normal((ITEMS, N_FEATURES))
    viewed = min(rank, VIEWED_FACTORS)
    features[:, :viewed] = (features[:, :viewed] + items[:, :viewed]) / np.sqrt(2)

    log_activity = rng.normal(0, 0.8, (USERS, 1)) + rng.normal(0, 1.0, ITEMS)
    order = np.argsort(-(log_activity + rng.gumbel(size=scores.shape)), axis=None)
    rated = np.zeros(scores.shape, bool)
    rated.flat[order[:size]] = True
    train, test = (
        pd.DataFrame({"user": cells // ITEMS, "item": cells % ITEMS, "rating": stars.flat[cells]})
        for cells in (order[:size], order[size : size + NEW_RATINGS])
    )
    return World(truth, rated, train, test, pd.DataFrame(features).add_prefix("x").rename_axis("item"))


def covered(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return whether each truth lies in the 89% interval of its draws, which come first."""
    lower, upper = np.quantile(draws, TAILS, axis=0)
    return (lower <= truth) & (truth <= upper)


def of_draws(fit: Any, world: World, seed: int) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the coverage of averages, and what was said and is true of random comparisons of two items."""
    rng, by_user, item_total, comparisons = np.random.default_rng(seed), [], 0.0, []
    for users in np.split(np.arange(USERS), 20):
        tree = fit.to_arviz(all_pairs(users), predictive=False)
        draws = tree["posterior"]["expected_rating"].to_numpy().reshape(-1, len(users), ITEMS)
        truth = world.truth[users]
        by_user.append(covered(draws.mean(axis=2), truth.mean(axis=1)))
        item_total += draws.sum(axis=1)
        first, second = rng.permutation(ITEMS).reshape(2, -1)
        said = np.mean(draws[..., first] > draws[..., second], axis=0).ravel()
        right = (truth[:, first] > truth[:, second]).ravel() == (said > 0.5)
        comparisons.append(pd.DataFrame({"said": np.maximum(said, 1 - said), "got": right}))
    by_item = covered(item_total / USERS, world.truth.mean(axis=0))
    return {"user": float(np.mean(by_user)), "item": float(by_item.mean())}, pd.concat(comparisons)


def of_lists(fit: Any, world: World) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the coverage of listed items, and what was said and is true of their being among the best."""
    fit.recommend(0, N)  # compiles
    start = time.process_time()
    lists = fit.recommend(n=N, candidates=np.arange(ITEMS))
    seconds = time.process_time() - start
    users, items = (lists[column].to_numpy(int) for column in ("user", "item"))
    truth = world.truth[users, items]
    bar = np.sort(np.where(world.rated, -np.inf, world.truth), axis=1)[:, -N]
    coverage = float(np.mean((lists["lower"] <= truth) & (truth <= lists["upper"])))
    tops = pd.DataFrame({"said": lists["p_top"], "got": truth >= bar[users]})
    return {"listed": coverage, "list_s": seconds}, tops


def of_predictions(fit: Any, world: World) -> dict[str, float]:
    """Return the measures of all pairs' intervals, and of new ratings."""
    found, truth = fit.predict(all_pairs(np.arange(USERS))), world.truth.ravel()
    inside = ((found["lower"] <= truth) & (truth <= found["upper"])).to_numpy()
    sound = (found["sd"] <= found["rating_sd"]) & found["expected"].between(found["lower"], found["upper"])
    stars = world.test["rating"].to_numpy()
    chances = fit.predict_proba(world.test).to_numpy()[np.arange(len(stars)), stars - 1]
    return {
        "all": inside.mean(),
        "rated": inside[world.rated.ravel()].mean(),
        "width": (found["upper"] - found["lower"]).mean(),
        "rmse": np.sqrt(np.mean((fit.predict(world.test)["expected"] - stars) ** 2)),
        "log_loss": -np.log(chances).mean(),
        "faults": (~sound).sum(),
    }


def all_pairs(users: np.ndarray) -> pd.DataFrame:
    """Pair each of `users` with every item."""
    return pd.DataFrame({"user": np.repeat(users, ITEMS), "item": np.tile(np.arange(ITEMS), len(users))})


def worst_gaps(name: str, claims: pd.DataFrame, edges: tuple[float, ...]) -> dict[str, float]:
    """Return the most by which the stated probabilities of a full bin were too high, and too low."""
    bins = claims.groupby(np.searchsorted(edges, claims["said"]))
    gaps = (bins["said"].mean() - bins["got"].mean())[bins.size() >= FULL_BIN]
    return {f"{name}+": max(gaps.max(), 0), f"{name}-": max(-gaps.min(), 0)}


def measured(model: str, rank: int, size: int, seeds: list[int], cores: int | None) -> dict[str, float]:
    """Return one line of the table: the default model's measures in one world, over `seeds`."""
    rows, tops, comparisons = [], [], []
    for seed in seeds:
        world = simulated(rank, size, seed)
        options = {"item_features": world.features} if model == "content" else {}
        fit = getattr(br, MODELS[model])().fit(world.train, random_seed=seed, cores=cores, **options)
        (averages, compared), (listed, top) = of_draws(fit, world, seed), of_lists(fit, world)
        rows.append(of_predictions(fit, world) | listed | averages)
        tops.append(top)
        comparisons.append(compared)
    return (
        pd.DataFrame(rows).mean().to_dict()
        | worst_gaps("top", pd.concat(tops), TOP_BINS)
        | worst_gaps("prefers", pd.concat(comparisons), PREFERS_BINS)
    )


def main() -> None:
    """Print a line for each world and size as it is ready, and then their mean."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--worlds", type=int, nargs="+", default=WORLDS, choices=WORLDS)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="numbers of ratings")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cores", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", br.ConvergenceWarning)
    print(f"{'world':>6}{'size':>7}", *(f"{name:>8}" for name in COLUMNS))
    rows = []
    for size, rank in product(options.sizes, options.worlds):
        rows.append(measured(options.model, rank, size, options.seeds, options.cores))
        print(f"{rank:6}{size:7}", *(f"{rows[-1][name]:8.4f}" for name in COLUMNS), flush=True)
    print(f"{'mean':>13}", *(f"{value:8.4f}" for value in pd.DataFrame(rows)[COLUMNS].mean()))


if __name__ == "__main__":
    main()
