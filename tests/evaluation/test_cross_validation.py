import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.data.splits import folds
from bayesrec.evaluation.estimates import clustered_mean


@pytest.mark.parametrize("split_by", ["rating", "user", "time"])
def test_folds_are_pooled(split, split_by):
    model, ratings = br.NaiveBayesCF.textbook(), split[0]
    table = br.cross_validate(model, ratings, 3, split_by, random_seed=4)
    errors, users, tables = [], [], []
    for train, test in folds(ratings, 3, split_by, 4):
        fit = model.fit(train, draws=2)
        errors.append(abs(fit.predict(test)["expected"] - test.values))
        users.append(test.to_frame()["user"])
        tables.append(br.evaluate(fit, test))
    wanted = clustered_mean(np.concatenate(errors), np.concatenate(users))
    assert table.loc["mae", ["value", "se"]].tolist() == pytest.approx(wanted)
    assert table.loc["mae", "fold_sd"] == pytest.approx(np.std([part.mean() for part in errors], ddof=1))
    gains = pd.DataFrame([fold.loc["ndcg"] for fold in tables])
    assert table.loc["ndcg", "value"] == pytest.approx(np.average(gains["value"], weights=gains["n"]))
    assert table.loc["ndcg", "n"] == gains["n"].sum()


def test_a_dask_cluster_gives_the_local_result(split):
    from dask.distributed import Client, LocalCluster

    model = br.MatrixFactorization(rank=3)
    options = {"k": 3, "by": "relevance", "tune": 10, "draws": 10, "thin": 1, "random_seed": 1}
    with pytest.warns(br.ConvergenceWarning):
        local = br.cross_validate(model, split[0], **options)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        pytest.warns(br.ConvergenceWarning, match="3 of the 3 fits"),
    ):
        remote = br.cross_validate(model, split[0], client=client, **options)
    pd.testing.assert_frame_equal(remote, local, check_exact=True)


def test_a_fit_is_not_a_model(fit, split):
    with pytest.raises(br.InputError, match=r"fit\.model"):
        br.cross_validate(fit, split[0])
