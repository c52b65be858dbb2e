"""The default factor model against another checkout of bayesrec, in one run.

    git worktree add ../earlier 819c3be
    python benchmarks/versions.py ../earlier u1 1M

fit_s, sweep_ms: the default fit. plain_ms: a sweep of plain BPMF. list_ms: a top 10 with uncertainty, for
each of 300 users. ess: the median bulk ESS of 500 test pairs' predictions in the real chains. failing: rows
of `diagnose`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measure import CORES, plain, rmse, split, timed, warm_up

import bayesrec as br
from bayesrec.posterior.diagnostics import r_hat_and_ess

NAMES, USERS, SWEEPS = ("u1", "ml-latest-small", "MovieTweetings", "1M"), 300, 100


def measured(name: str) -> dict[str, float]:
    """Measure the bayesrec that this process imports."""
    train, test = split(name)
    seconds, *_, fit = timed(lambda: br.MatrixFactorization().fit(train, cores=CORES, random_seed=0))
    if getattr(fit, "is_compact", False):
        draws = fit.monitored_draws()
    else:  # missed taste is independent noise, and would flatter the chains
        pairs = fit.coded(test.to_frame().sample(500, random_state=0))
        draws = getattr(fit, "chain_draws", fit.expected_draws)(pairs)
    ess, users = np.median(r_hat_and_ess(draws, fit.run.chains)[1]), fit.ratings.users.labels[:USERS]
    run = {"chains": 2, "draws": 4, "thin": 1, "cores": CORES, "random_seed": 0}
    short, long = (
        timed(lambda tune=tune: plain(32).fit(train, tune=tune, **run), 2).seconds
        for tune in (0, SWEEPS // 2)
    )
    return {
        "rmse": rmse(fit.predict(test)["expected"], test),
        "fit_s": seconds,
        "sweep_ms": 1000 * seconds / (fit.run.chains * (fit.run.tune + fit.run.draws * fit.run.thin)),
        "plain_ms": 1000 * (long - short) / SWEEPS,
        "list_ms": 1000 * timed(lambda: fit.recommend(users), 2).seconds / USERS,
        "ess": float(ess),
        "ess_per_s": float(ess / seconds),
        "failing": int((~fit.diagnose()["converged"]).sum()),
    }


def in_checkout(folder: Path, name: str) -> dict[str, float]:
    """Run `measured` in a process that imports the bayesrec in `folder`."""
    environment = os.environ | {"PYTHONPATH": str(folder.resolve())}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--own", name], env=environment))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--own":
        warm_up()
        print(json.dumps(measured(sys.argv[2])))
        sys.exit()
    for chosen in sys.argv[2:] or NAMES:
        folders = {"other": Path(sys.argv[1]), "this": Path(__file__).parents[1]}
        table = pd.DataFrame({label: in_checkout(folder, chosen) for label, folder in folders.items()})
        print(
            f"{chosen}\n{table.assign(ratio=table['this'] / table['other']).T.round(4).to_string()}\n",
            flush=True,
        )
