"""ArviZ runs on every model's tree and saved file, with no arguments."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesrec as br
from bayesrec.posterior.export import MOST_PLOTTED
from tests.contract.models import FITTERS, RECOMMENDERS, fitted, training_frame

TEXTS = pd.Series([f"w{number % 7} w{number % 5} w{number % 3}" for number in range(60)])
WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(25, 50))).add_prefix("x")
OTHERS = {
    "text": lambda: br.TextNaiveBayes().fit(TEXTS, TEXTS.index % 3, draws=40),
    "categorical": lambda: br.CategoricalNaiveBayes().fit(
        TEXTS.str.split(expand=True), TEXTS > "w3", draws=40
    ),
    "profiles": lambda: br.InterestProfiles().fit(training_frame()[["user", "item"]], TEXTS, draws=40),
    "content_wide": lambda: br.ContentRegression().fit(training_frame(), item_features=WIDE, draws=40),
}
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:Detected at least one")


@cache
def fit_of(name):
    return OTHERS[name]() if name in OTHERS else fitted(name)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", [*RECOMMENDERS, *OTHERS])
def test_the_tree_and_the_file_are_labelled_summarised_and_small_enough_to_plot(name, tmp_path):
    fit_of(name).save(tmp_path / "fit.nc")
    tree, saved = fit_of(name).to_arviz(), az.from_netcdf(tmp_path / "fit.nc")
    summary = az.summary(tree, kind="stats")
    assert 1 < len(summary) <= MOST_PLOTTED
    np.testing.assert_array_equal(az.summary(saved, kind="stats"), summary)
    for group in {"posterior", "posterior_predictive", "observed_data", "log_likelihood"} & set(
        tree.children
    ):
        for source in (tree, saved) if name != "profiles" else (tree,):
            assert all(source[group].indexes[dim].is_unique for dim in source[group].dims)


# Drawing is slow: one model stands for each shape of posterior, and one for the plots of many panels.
@pytest.mark.parametrize("name", ["factor", "content", "text"])
def test_a_saved_posterior_is_plotted(name, tmp_path):
    fit_of(name).save(tmp_path / "fit.nc")
    saved = az.from_netcdf(tmp_path / "fit.nc")
    assert np.isfinite(az.summary(saved)["r_hat"].astype(float)).all()
    for plot in (az.plot_forest, az.plot_trace, az.plot_rank) if name == "content" else (az.plot_forest,):
        plot(saved, backend="matplotlib")


@pytest.mark.parametrize("name", FITTERS)
def test_predictive_checks_and_loo(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.nc")
    for tree in (fit.to_arviz(), az.from_netcdf(tmp_path / "fit.nc")):
        az.plot_ppc_rootogram(tree, backend="matplotlib")
        if fit.has_pointwise_likelihood and fit.has_joint_draws:
            assert az.loo(tree).elpd < 0


def test_a_pair_that_is_asked_for_twice_gets_two_labels():
    tree = fitted("content").to_arviz([("u9", 1), ("u9", 2), ("u9", 1)])
    assert tree.posterior["pair"].to_numpy().tolist() == ["u9: 1", "u9: 2", "u9: 1 (2)"]
    assert tree.posterior["feature"].to_numpy().tolist() == ["intercept", "a", "b"]
    assert len(az.summary(tree, kind="stats")) == 6


def test_a_twins_predicted_codes_map_back_to_levels():
    import pymc as pm

    ratings = br.Ratings.from_matrix(np.array([[0.5, 2.0, 4.5], [2.0, 4.5, 4.5]]), levels=[0.5, 2, 4.5])
    twin = br.MatrixFactorization(rank=1).to_pymc(ratings)
    levels = pm.draw(twin["levels"], mode="FAST_COMPILE")
    np.testing.assert_array_equal(levels[twin.rvs_to_values[twin["rating"]].eval()], ratings.values)
