from dataclasses import replace

import numpy as np
import pytest

import bayesrec as br
from bayesrec.data.scale import Scale
from tests.contract.models import FITTERS


def test_differences_are_paired_and_clustered_by_user(fit, split):
    train, test = split
    fits = {"textbook": br.NaiveBayesCF.textbook().fit(train), "default": fit}
    table = br.compare(fits, test)
    assert list(table.index) == ["default", "textbook"]
    chosen = np.arange(len(test)), test.values.astype(int) - 1
    worse, better = (-np.log(each.predict_proba(test).to_numpy()[chosen]) for each in fits.values())
    rows = test.to_frame().assign(excess=worse - better - np.mean(worse - better))
    totals = rows.groupby("user")["excess"].sum()
    assert table["log_loss"].tolist() == pytest.approx([better.mean(), worse.mean()])
    assert table["difference"].tolist() == pytest.approx([0, np.mean(worse - better)])
    assert table["difference_se"].tolist() == pytest.approx(
        [0, totals.std() * len(totals) ** 0.5 / len(test)]
    )


def test_a_probability_is_not_compared_with_a_density(fit, split):
    continuous = FITTERS["content"](replace(split[0], scale=Scale(1, 5, None)), progressbar=False)
    with pytest.raises(br.InputError, match=r"'levels' gives .* probability and 'smooth' .* density"):
        br.compare({"smooth": continuous, "levels": fit}, split[1])


def test_fits_need_names(fit, split):
    with pytest.raises(br.InputError, match="by name"):
        br.compare([fit, fit], split[1])
