import io
import os
import warnings

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import bayesrec as br
from bayesrec.report.plots import lettering
from tests.contract.models import FITTERS

plots = br.plots
pytestmark = pytest.mark.filterwarnings("ignore::bayesrec.errors.ConvergenceWarning")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)
    return ax


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ends(lines):
    return np.array(lines.get_segments())[:, :, 0]


def points(ax):
    return ax.containers[0].lines[0].get_xydata().astype(float).T


@pytest.mark.parametrize("name", ["factor", "naive_bayes", "content"])
def test_plots_use_the_given_axes_and_change_nothing_global(name, split):
    fit = FITTERS[name](split[0], random_seed=0, progressbar=False)
    backend, settings = matplotlib.get_backend(), dict(matplotlib.rcParams)
    calls = [
        (plot, split[1]) for plot in (plots.calibration, plots.coverage, plots.error_against_uncertainty)
    ]
    calls += [(plots.top_n, 3), (plots.rank_probabilities, "new"), (plots.rating_distribution, 3, 4)]
    for plot, *arguments in [*calls, (plots.convergence,)]:
        ax = Figure().subplots()
        assert drawn(plot(fit, *arguments, ax=ax)) is ax
    assert (matplotlib.get_backend(), dict(matplotlib.rcParams), plt.get_fignums()) == (backend, settings, [])


def test_top_n_shows_the_tables_intervals_and_says_which(fit):
    table = fit.recommend(3, 4, ci_prob=0.5, ci_kind="hdi")
    predicted = fit.predict(table, ci_prob=0.5, ci_kind="hdi")
    ax = plots.top_n(fit, 3, 4, titles={str(table["item"][0]): "First"}, ci_prob=0.5, ci_kind="hdi")
    assert row_labels(ax) == ["First", *table["item"][1:].astype(str)]
    assert ends(ax.collections[0]) == pytest.approx(predicted[["rating_lower", "rating_upper"]].to_numpy())
    assert ends(ax.collections[1]) == pytest.approx(table[["lower", "upper"]].to_numpy())
    assert legend(ax) == [f"{kind} rating: 50% highest-density interval" for kind in ("Next", "Expected")]


def test_rank_probabilities_add_up_to_p_top(fit):
    shares = plots.rank_probabilities(fit, 3, 5).collections[0].get_array()
    assert shares.sum(axis=1).data == pytest.approx(fit.recommend(3, 5)["p_top"].to_numpy())


def test_rating_distribution_shows_the_predictive(fit):
    heights = [bar.get_height() for bar in plots.rating_distribution(fit, 3, 4).patches]
    assert heights == pytest.approx(fit.predict_proba([(3, 4)]).iloc[0].tolist())


def test_a_continuous_rating_gets_a_density():
    fit = FITTERS["factor"](br.datasets.simulate(100, 40, levels=None), random_seed=0, progressbar=False)
    x, y = plots.rating_distribution(fit, 3, 4).collections[0].get_paths()[0].vertices.T
    assert abs(np.trapezoid(y, x)) == pytest.approx(1, abs=0.03)


def test_checks_show_the_held_out_figures(fit, split):
    test = split[1]
    scores, likes = br.evaluate(fit, test)["value"], fit.predict_proba(test)[5]
    stated, observed = points(plots.calibration(fit, test, like_threshold=5, bins=2))
    halves = likes <= likes.median(), likes > likes.median()
    assert stated == pytest.approx([likes[half].mean() for half in halves], abs=1e-6)
    assert observed == pytest.approx([np.mean(test.values[half] == 5) for half in halves])
    assert points(plots.coverage(fit, test))[:, 8] == pytest.approx([0.9, scores["coverage_90"]])
    assert points(plots.error_against_uncertainty(fit, test, bins=1))[1] == pytest.approx([scores["rmse"]])


def test_convergence_shows_what_diagnose_summarises(fit):
    ess, r_hat = np.asarray(plots.convergence(fit).collections[0].get_offsets()).T
    summary = fit.diagnose().loc["predictions", ["r_hat", "ess_bulk"]].tolist()
    assert [np.quantile(r_hat, 0.95), np.median(ess)] == pytest.approx(summary)


def test_classifier_plots():
    texts, labels = ["good fun", "good film", "bad film", "bad plot"], ["$up$", "$up$", "down", "down"]
    fit = br.TextNaiveBayes.textbook().fit(texts, labels, random_seed=0)
    ax = drawn(plots.telling_words(fit, "$up$", n=2))
    assert (row_labels(ax), ax.get_title()) == (["good", "fun"], "What speaks for $up$")
    assert ends(ax.collections[0]) == pytest.approx(fit.top_words("$up$", 2)[["lower", "upper"]].to_numpy())
    assert legend(plots.telling_words(fit.explain("bad", ci_prob=0.5))) == [
        "Weight: 50% equal-tailed interval"
    ]
    assert points(plots.calibration(fit, texts, [*labels[:3], "other"]))[1] == [0.75]


@pytest.mark.parametrize("plot", [plots.top_n, plots.rank_probabilities])
def test_markup_maths_and_control_codes_stay_text(awkward_fit, plot):
    with warnings.catch_warnings(action="error"):
        ax = drawn(plot(awkward_fit, "<i>$\\Dave$</i>", titles={"Cute puppies of love": "$5 or $\\6"}))
    assert set(row_labels(ax)) == {'"><img src=x>$_^$\\x1b[2J', "$5 or $\\6"}
    assert "<i>$\\Dave$</i>" in ax.get_title()


def test_chinese_shows_where_a_font_is_installed(fit):
    if not lettering._cjk_family() and not os.environ.get("CI"):
        pytest.skip("needs a CJK font")
    with warnings.catch_warnings(action="error"):
        ax = drawn(plots.top_n(fit, 3, 2, titles=dict.fromkeys(range(40), "霸王别姬")))
    assert row_labels(ax) == ["霸王别姬"] * 2


def test_without_a_font_one_message_says_what_to_install(fit, monkeypatch):
    monkeypatch.setattr(lettering, "CJK_FAMILIES", ())
    with pytest.warns(UserWarning, match="fonts-noto-cjk") as caught:
        drawn(plots.top_n(fit, 3, 2, titles=dict.fromkeys(range(40), "霸王别姬")))
    assert len(caught) == 1


def test_bad_input_is_named_and_leaves_no_figure(fit):
    with pytest.raises(br.InputError, match="one id"):
        plots.top_n(fit, [1, 2])
    with pytest.raises(br.InputError, match="not list"):
        plots.top_n(fit, 1, titles=["a"])
    with pytest.raises(br.InputError, match="classifier's fit"):
        plots.telling_words(fit)
    assert plt.get_fignums() == []
