"""How near is a compact fit to the draws that it came from, beside another seed's draws?

    python benchmarks/compact.py                 # five data sets
    python benchmarks/compact.py u1 1M

mb: the saved file. sd: the median ratio of test pairs' sds to the draws'.
overlap: the share of 300 users' top 10 that the draws list too. p_top: its mean absolute difference there.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from measure import WORK, split

import bayesrec as br

NAMES, PAIRS, USERS = ("u1", "ml-latest-small", "MovieTweetings", "1M", "Jester"), 20_000, 300


def answers(fit: Any, test: Any) -> dict[str, Any]:
    """Return what the fits are compared by."""
    rng = np.random.default_rng(0)
    fit.save(path := WORK / "compared.nc")
    size, users = path.stat().st_size / 1e6, rng.permutation(fit.ratings.users.labels)[:USERS]
    path.unlink()
    return {
        "scores": {"mb": size, **br.evaluate(fit, test, ranking=False)["value"][["rmse", "log_loss"]]},
        "sds": fit.predict(test.take(rng.permutation(len(test))[:PAIRS]))["sd"].to_numpy(),
        "lists": fit.recommend(users).set_index(["user", "item"])["p_top"],
    }


def compared(name: str) -> pd.DataFrame:
    """Return a line each for the draws, their compact fit and another seed's draws."""
    train, test = split(name)
    fit = br.MatrixFactorization().fit(train, random_seed=0, compact=False)
    print(f"{name}: {fit.run}\n{fit.diagnose().round(3).to_string()}")
    found = {"draws": answers(fit, test), "compact": answers(fit.compact(), test)}
    del fit
    found["another seed"] = answers(br.MatrixFactorization().fit(train, random_seed=1, compact=False), test)
    rows, draws = {}, found["draws"]
    for label, own in found.items():
        differences = (own["lists"] - draws["lists"]).dropna()
        rows[label] = own["scores"] | {
            "sd": np.median(own["sds"] / draws["sds"]),
            "overlap": len(differences) / len(own["lists"]),
            "p_top": differences.abs().mean(),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[1:] or NAMES:
        print(f"{compared(chosen).round(4).to_string()}\n", flush=True)
