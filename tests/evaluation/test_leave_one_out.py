import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrec as br
from bayesrec.evaluation.leave_one_out import _pointwise
from bayesrec.rating.fit import RatingFit
from tests.contract.models import FITTERS

pytestmark = pytest.mark.filterwarnings("ignore:Pareto k", "ignore::bayesrec.errors.ConvergenceWarning")


def test_psis_agrees_with_exact_leave_one_out_on_a_regression():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.standard_normal((30, 2)), pd.RangeIndex(30, name="item"), ["a", "b"])
    values = rng.standard_normal((3, 2)) @ features.to_numpy().T + rng.standard_normal((3, 30))
    ratings, model = br.Ratings.from_matrix(values), br.ContentRegression.textbook(penalty=1.0)
    fit = model.fit(ratings, item_features=features, draws=2000, random_seed=0, progressbar=False)
    noise = fit.draw_predictive(fit.coded(ratings.to_frame()[:1])).sd()[0]

    design, exact = np.c_[np.ones(30), features], []
    for user, item in zip(ratings.user_codes, ratings.item_codes, strict=True):
        others, row = np.arange(30) != item, design[item]
        inverse = np.linalg.inv(design[others].T @ design[others] + np.diag([0, 1, 1]))
        mean = row @ inverse @ design[others].T @ values[user, others]
        exact.append(stats.norm.logpdf(values[user, item], mean, noise * np.sqrt(1 + row @ inverse @ row)))

    found = br.loo(fit)
    assert found.elpd == pytest.approx(sum(exact), abs=0.3)
    assert found.elpd_i.values == pytest.approx(exact, abs=0.1)
    assert found.p > 5  # so leaving out matters far more than the tolerance


@pytest.fixture(scope="module")
def factor_fit(split):
    return FITTERS["factor"](split[0].take(slice(300)), random_seed=0, progressbar=False)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_batches_give_what_arviz_gives_on_the_whole_array(factor_fit, monkeypatch):
    import arviz as az

    whole = az.loo(factor_fit.to_arviz(log_likelihood=True), pointwise=True, reff=1.0)
    monkeypatch.setattr(RatingFit, "batch_cells", 2**12)
    with pytest.warns(UserWarning, match="Pareto k is above"):
        found = br.loo(factor_fit)
    assert [found.elpd, found.se, found.p] == pytest.approx([whole.elpd, whole.se, whole.p])
    assert found.pareto_k.values == pytest.approx(whole.pareto_k.values)
    assert "Pareto k diagnostic" in str(found)


def test_a_sample_is_part_of_the_whole_and_arviz_compares_it(factor_fit):
    import arviz as az

    part = br.loo(factor_fit, max_ratings=50)
    assert part.n_data_points == 50
    assert part.elpd_i.values == pytest.approx(br.loo(factor_fit).elpd_i.sel(pair=part.elpd_i.pair).values)
    other = br.loo(FITTERS["content"](factor_fit.ratings, random_seed=0, progressbar=False), max_ratings=50)
    assert az.compare({"factor": part, "content": other}).index[0] == (
        "factor" if part.elpd > other.elpd else "content"
    )


def test_a_likelihood_that_never_varies_is_its_own_estimate():
    found = _pointwise(np.full((1, 40), -1.5), 1.0)
    assert [found["elpd_i"][0], found["pareto_k"][0], found["p"][0]] == pytest.approx([-1.5, 0, 0])


def test_unsuitable_fits_are_refused(fit):
    with pytest.raises(br.InputError, match="cross_validate"):
        br.loo(fit)
    with pytest.raises(br.InputError, match="has 4"):
        br.loo(FITTERS["content"](fit.ratings, draws=2, progressbar=False))
