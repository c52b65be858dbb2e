"""What each ranking policy is good for.

    python benchmarks/policies.py            # everything; needs BAYESREC_DATA
    python benchmarks/policies.py u1 regret  # only these

u1, 1m: relevance against EASE (Steck, 2019), whose input and penalty are tuned on a validation split.
coat: every policy, on test items that were assigned at random.
newcomers: users of u1 held out whole and then added by `update`, against a full refit.
regret: a simulated loop of recommending and rating.
"""

import argparse
import os
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

import bayesrec as br
from bayesrec.evaluation.estimates import clustered_mean
from bayesrec.rating.policies import POLICIES

N = 10
EASE_SETTINGS = list(product((1, 4), (100, 200, 400, 800, 1600)))  # lowest rating seen, penalty
MOVIELENS = {"u1": ("ml-100k/u1.base", "ml-100k/u1.test"), "1m": ("ml-1m/train.csv.gz", "ml-1m/test.csv.gz")}
SHORT_RUN = {"chains": 2, "tune": 60, "draws": 50, "thin": 2}
LOOP_USERS, LOOP_ITEMS, LOOP_START, LOOP_ROUNDS, LOOP_WORLDS = 60, 400, 2, 20, 20


def ease_ndcg(train: br.Ratings, test: br.Ratings, lowest: float, penalty: float) -> float:
    """Return plain EASE's nDCG, on the protocol of `evaluate` but independent of its code."""
    train = train.with_ids(test.users, test.items)
    stars = np.zeros((train.n_users, train.n_items), np.float32)
    stars[train.user_codes, train.item_codes] = train.values
    pattern = (stars >= lowest).astype(np.float32)
    inverse = linalg.inv(pattern.T @ pattern + penalty * np.eye(train.n_items, dtype=np.float32))
    scores = np.where(stars, -np.inf, pattern @ (inverse / -inverse.diagonal()))
    hits = test.to_frame().query("rating >= 4")
    liked = np.zeros(pattern.shape, bool)
    liked[train.users.codes(hits["user"]), train.items.codes(hits["item"])] = True
    scores, liked = scores[liked.any(axis=1)], liked[liked.any(axis=1)]
    discounts = 1 / np.log2(np.arange(N) + 2)
    gains = np.take_along_axis(liked, np.argsort(-scores)[:, :N], axis=1) @ discounts
    return float(np.mean(gains / discounts.cumsum()[np.minimum(liked.sum(axis=1), N) - 1]))


def against_ease(name: str, run: dict[str, Any]) -> pd.DataFrame:
    """Return nDCG@10 on one MovieLens split."""
    train, test = (br.read_ratings(_data() / file) for file in MOVIELENS[name])
    validation = train.split(len(test) / (len(train) + len(test)))
    lowest, penalty = max(EASE_SETTINGS, key=lambda setting: ease_ndcg(*validation, *setting))
    ease = ease_ndcg(train, test, lowest, penalty)
    fit = br.MatrixFactorization().fit(train, random_seed=0, progressbar=False, **run)
    expected, relevance = (br.evaluate(fit, test, N, by).loc["ndcg"] for by in ("expected", "relevance"))
    found = {
        "expected": expected["value"],
        "most liked": expected["popularity_baseline"],
        f"EASE on ratings from {lowest}, penalty {penalty}": ease,
        "relevance": relevance["value"],
    }
    return pd.DataFrame({"ndcg@10": found}).assign(against_ease=lambda table: table["ndcg@10"] / ease)


def on_coat(run: dict[str, Any]) -> pd.DataFrame:
    """Rank each user's randomly assigned test coats by every policy, and score the best five."""
    train, test = (
        br.Ratings.from_matrix(np.loadtxt(_data() / "coat" / f"{part}.ascii"), missing=0)
        for part in ("train", "test")
    )
    test = test.take(train.pattern().toarray()[test.user_codes, test.item_codes] == 0)
    fit = br.MatrixFactorization().fit(train, random_seed=0, progressbar=False, **run)
    rows = {}
    for by in POLICIES:
        scores = br.evaluate(fit, test, 5, by, among="test")
        listed = fit.recommend(n=5, by=by, candidates=test, uncertainty=False).merge(test.to_frame())
        rows[by] = [
            *scores.loc["ndcg", ["value", "se"]],
            scores.loc["recall", "value"],
            listed["rating"].mean(),
        ]
    rows["most liked"] = [scores.loc["ndcg", "popularity_baseline"], np.nan]
    rows["most liked"] += [scores.loc["recall", "popularity_baseline"], np.nan]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["ndcg@5", "se", "recall@5", "mean rating"])


def loop_regrets(by: str, world: int) -> np.ndarray:
    """Return each round's mean shortfall in true expected rating against the best unrated item."""
    truth = br.datasets.simulate(LOOP_USERS, LOOP_ITEMS, random_seed=world, return_truth=True)[1]
    rng, users = np.random.default_rng([world, 1]), np.arange(LOOP_USERS)
    expected, noise = truth.matrix(), truth.noise * rng.standard_normal((LOOP_USERS, LOOP_ITEMS))
    latent = truth.scores(users[:, None], np.arange(LOOP_ITEMS)) + noise
    stars = np.take(truth.levels, np.searchsorted(truth.cutpoints, latent))
    rated = rng.permuted(np.tile(np.arange(LOOP_ITEMS) < LOOP_START, (LOOP_USERS, 1)), axis=1)
    regrets = np.empty(LOOP_ROUNDS)
    for turn in range(LOOP_ROUNDS):
        ratings = br.Ratings.from_matrix(np.where(rated, stars, np.nan), truth.levels)
        fit = br.MatrixFactorization(rank=4).fit(
            ratings, random_seed=turn, cores=1, progressbar=False, **SHORT_RUN
        )
        offered = fit.recommend(n=1, by=by, uncertainty=False)["item"].to_numpy()
        regrets[turn] = np.mean(np.where(rated, -np.inf, expected).max(axis=1) - expected[users, offered])
        rated[users, offered] = True
    return regrets


def in_a_loop() -> pd.DataFrame:
    """Return the regret per offer, in stars, and its paired difference from the greedy policy's."""
    worlds, rows = np.arange(LOOP_WORLDS), {}
    with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
        regrets = {
            by: np.array([loop_regrets(by, int(world)) for world in worlds])
            for by in ("expected", "thompson", "upper")
        }
    for by, found in regrets.items():
        excess = clustered_mean((found - regrets["expected"]).mean(axis=1), worlds)
        rows[by] = [found[:, :5].mean(), found[:, -5:].mean(), found.mean(), *excess]
    columns = ["first 5 rounds", "last 5 rounds", "all rounds", "less greedy's", "se"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def newcomers(run: dict[str, Any]) -> pd.DataFrame:
    """Return the scores on the test ratings of a fifth of u1's users."""
    train, test = (br.read_ratings(_data() / file) for file in MOVIELENS["u1"])
    others, added = train.split(0.2, by="user")
    test = test.take(np.isin(test.to_frame()["user"], added.users.labels))
    model, options = br.MatrixFactorization(), {"random_seed": 0, "progressbar": False, **run}
    fits = {"update": model.fit(others, **options).update(added), "refit": model.fit(train, **options)}
    return pd.DataFrame({name: br.evaluate(fit, test, ranking=False)["value"] for name, fit in fits.items()})


def _data() -> Path:
    return Path(os.environ["BAYESREC_DATA"])


STUDIES = {name: partial(against_ease, name) for name in MOVIELENS}
STUDIES |= {"coat": on_coat, "newcomers": newcomers, "regret": lambda _: in_a_loop()}


def main() -> None:
    """Print a table for each chosen study."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", choices=STUDIES)
    parser.add_argument("--short", action="store_true", help="short chains instead of the default run")
    options = parser.parse_args()
    run = SHORT_RUN if options.short else {}
    for study in options.studies or STUDIES:
        table = STUDIES[study](run)
        print(f"{study}\n{table.round(4).to_string(na_rep='')}\n", flush=True)


if __name__ == "__main__":
    main()
