"""Do the factor model's effects, corrections, explanations and updates hold?

    python benchmarks/analysis.py                # every study
    python benchmarks/analysis.py yahoo drift

effects: coverage of known context and feature effects, in simulations that share no code with the model.
yahoo, coat: ratings of items assigned at random, with and without a twentieth of them marked as assigned.
drift: MovieLens 100K's known users after the 80th percentile of time.
explain: how often a refit without the first rating of `explain` moves as stated.
news, stream: `update` against a refit.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from measure import DATA, rmse, split
from scipy.special import ndtr

import bayesrec as br

USERS, ITEMS, RATINGS, WORLDS = 200, 120, 5000, 40
CUTPOINTS = np.array([-1.9, -1.15, -0.15, 1.0])
DEVICES, SLOPES, WEIGHTS = np.array([-0.2, 0.0, 0.2]), np.array([0.15, 0.0]), np.array([0.3, -0.15, 0.0, 0.0])


def fitted(ratings: Any, model: Any = None, **options: Any) -> Any:
    """Return the default fit."""
    return (model or br.MatrixFactorization()).fit(ratings, random_seed=0, progressbar=False, **options)


def scored(fit: Any, test: Any) -> dict[str, float]:
    """Return the errors and the coverage of `test`."""
    scores = br.evaluate(fit, test, ranking=False)["value"]
    return {"mse": scores["rmse"] ** 2, **scores[["rmse", "bias", "log_loss", "coverage_90"]]}


def slope(scores: np.ndarray) -> float:
    """Return the average slope of the expected rating in the latent score."""
    above, below = (ndtr(scores[..., None] + step - CUTPOINTS).sum(axis=-1) for step in (0.01, -0.01))
    return float(np.mean(above - below) / 0.02)


def effects_in_world(seed: int) -> pd.DataFrame:
    """Return the table of effects of one simulation, beside their truth."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((ITEMS, len(WEIGHTS)))
    scores = 0.3 * rng.standard_normal((USERS, 3)) @ rng.standard_normal((3, ITEMS))
    scores += rng.normal(0, 0.4, (USERS, 1)) + features @ WEIGHTS + rng.normal(0, 0.4, ITEMS)
    users, items = np.divmod(rng.choice(scores.size, RATINGS, replace=False), ITEMS)
    # Users have a favourite device, so a raw comparison of devices is confounded.
    devices = np.where(rng.random(RATINGS) < 0.5, users % 3, rng.integers(3, size=RATINGS))
    numbers = rng.standard_normal((RATINGS, len(SLOPES)))
    latent = scores[users, items] + DEVICES[devices] + numbers @ SLOPES
    frame = pd.DataFrame(numbers, columns=["price", "null"]).assign(
        user=users,
        item=items,
        rating=1 + np.searchsorted(CUTPOINTS, latent + rng.standard_normal(RATINGS)),
        device=np.array(list("abc"))[devices],
        arm=rng.choice(list("AB"), RATINGS),
    )
    ratings = br.Ratings.from_frame(frame, context=["price", "null", "device", "arm"])
    table = fitted(ratings, item_features=pd.DataFrame(features).add_prefix("x")).effects()
    of_context = np.r_[SLOPES, DEVICES - DEVICES[devices].mean(), 0, 0] * slope(latent)
    table["truth"] = np.r_[
        of_context, WEIGHTS * slope(scores + rng.choice(latent - scores[users, items], scores.shape))
    ]
    table["kind"] = (
        ["context", "null context"]
        + ["context"] * 3
        + ["null context"] * 2
        + ["feature"] * 2
        + ["null feature"] * 2
    )
    return table


def effects() -> pd.DataFrame:
    """Return the coverage of each kind of effect, and how well its chains mixed."""
    table = pd.concat(map(effects_in_world, range(WORLDS)))
    table["covered"] = table["truth"].between(table["lower"], table["upper"])
    return table.groupby("kind").agg(
        count=("covered", "size"), coverage=("covered", "mean"), worst_r_hat=("r_hat", "max")
    )


def corrected(chosen: pd.DataFrame, assigned: pd.DataFrame) -> pd.DataFrame:
    """Train on the chosen ratings and every twentieth assigned one, and test on the others."""
    is_known = np.arange(len(assigned)) % 20 == 0
    both = pd.concat([chosen.assign(at_random=False), assigned[is_known].assign(at_random=True)])
    both = both.drop_duplicates(["user", "item"], keep="last")
    trained = {"unmarked": br.Ratings.from_frame(both.drop(columns="at_random"))}
    trained["assigned="] = br.Ratings.from_frame(both, assigned="at_random")
    return pd.DataFrame(
        {name: scored(fitted(train), assigned[~is_known]) for name, train in trained.items()}
    ).T


def yahoo() -> pd.DataFrame:
    """Correct Yahoo R3."""
    return corrected(*(pd.read_csv(DATA / f"yahoo-r3/{part}.csv.gz") for part in ("chosen", "assigned")))


def coat() -> pd.DataFrame:
    """Correct Coat, less the assigned coats that the user had chosen too."""
    chosen, assigned = (np.loadtxt(DATA / f"coat/{part}.ascii") for part in ("train", "test"))
    parts = chosen, assigned * (chosen == 0)
    return corrected(*(br.Ratings.from_matrix(part, missing=0).to_frame() for part in parts))


def drift() -> pd.DataFrame:
    """Score known users' later ratings, by the days since their last one in training."""
    train, test = br.read_ratings(DATA / "ml-100k/u.data").split(0.2, by="time")
    test = test.take(train.users.codes(test.users.labels[test.user_codes]) >= 0)
    latest = train.to_frame().groupby("user")["time"].max()[test.to_frame()["user"]].to_numpy()
    periods, rows = np.searchsorted([7, 30], (test.times - latest) / 86_400), {}
    for wanted in (False, True):
        fit = fitted(train, br.MatrixFactorization(drift=wanted))
        for number, name in enumerate(["first week", "rest of the month", "after"]):
            rows[f"drift={wanted}", name] = scored(fit, test.take(periods == number))
    return pd.DataFrame(rows).T


def explain() -> pd.DataFrame:
    """Drop the first rating of `explain` for one pair of each of 200 users, and refit once."""
    train, test = split("u1")
    pairs = test.to_frame().sample(frac=1, random_state=0).drop_duplicates("user")[["user", "item"]][:200]
    fit, frame = fitted(train), train.to_frame()
    firsts = pd.concat([fit.explain(user, item, 1).assign(user=user) for user, item in pairs.to_numpy()])
    kept = ~pd.MultiIndex.from_frame(frame[["user", "item"]]).isin(
        list(zip(firsts["user"], firsts["item"], strict=True))
    )
    before, after = (each.predict(pairs)["expected"].to_numpy() for each in (fit, fitted(train.take(kept))))
    said = firsts["effect"].to_numpy()
    found = {
        "as stated": np.mean(said * (before - after) > 0),
        "slope": said @ (before - after) / (said @ said),
    }
    return pd.DataFrame([found])


def news() -> pd.DataFrame:
    """Give 150 one-star ratings to the best of u1's items that had two, and ask what others expect."""
    frame = split("u1")[0].to_frame()[["user", "item", "rating"]]
    items = frame.groupby("item")["rating"].agg(["size", "mean"])
    item = items[items["size"] == 2]["mean"].idxmax()
    users = np.random.default_rng(0).permutation(
        np.setdiff1d(frame["user"], frame["user"][frame["item"] == item])
    )
    new, others = (
        pd.DataFrame({"user": users[:150], "item": item, "rating": 1}),
        [(user, item) for user in users[150:]],
    )
    fits = {
        "before": (fit := fitted(frame)),
        "update": fit.update(new),
        "refit": fitted(pd.concat([frame, new])),
    }
    return pd.DataFrame([{name: each.predict(others)["expected"].mean() for name, each in fits.items()}])


def stream() -> pd.DataFrame:
    """Fit half of u1, and add the other half in 25 updates."""
    train, test = split("u1")
    first, later = np.array_split(np.random.default_rng(0).permutation(len(train)), 2)
    frame = train.to_frame()
    fit = half = fitted(frame.iloc[first])
    for rows in np.array_split(later, 25):
        fit = fit.update(frame.iloc[rows])
    fits = {"half": half, "25 updates": fit, "refit": fitted(train)}
    return pd.DataFrame([{name: rmse(each.predict(test)["expected"], test) for name, each in fits.items()}])


STUDIES = {study.__name__: study for study in (effects, yahoo, coat, drift, explain, news, stream)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(STUDIES):
        sys.exit(__doc__)
    for chosen_name in sys.argv[1:] or STUDIES:
        print(f"{chosen_name}\n{STUDIES[chosen_name]().round(4).to_string()}\n", flush=True)
