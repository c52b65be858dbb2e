import dataclasses
import json

import numpy as np
import pytest

from bayesrec.naive_bayes.tempering import Evidence, Tempering, fit_tempering

TRUTH = Tempering((0.7, 0.3), (0.5, 1.5), (-0.3, -0.7), (0.3, -0.2, 0.0, 0.1, -0.2))


def simulate(n_rows):
    rng = np.random.default_rng(0)
    sources = []
    for _ in range(2):
        count = rng.integers(0, 200, n_rows)
        log_likelihood = rng.normal(size=(n_rows, 5)) * np.sqrt(count)[:, None]
        sources.append(Evidence(rng.normal(size=(n_rows, 5)), log_likelihood, count))
    return sources, (TRUTH.scores(sources) + rng.gumbel(size=(n_rows, 5))).argmax(axis=1)


def test_recovers_the_weights_behind_the_data():
    sources, outcomes = simulate(100_000)
    found = fit_tempering(sources, outcomes)
    for name in ("prior_weight", "power", "offset"):
        np.testing.assert_allclose(getattr(found, name), getattr(TRUTH, name), atol=0.07)
    for source in range(2):
        assert found.likelihood_weight(50, source) == pytest.approx(TRUTH.likelihood_weight(50, source), 0.06)


def test_the_order_of_rows_changes_nothing_even_in_a_sample(monkeypatch):
    monkeypatch.setattr("bayesrec.naive_bayes.tempering._MAX_ROWS", 500)
    sources, outcomes = simulate(3000)
    order = np.random.default_rng(1).permutation(3000)
    shuffled = [Evidence(*(part[order] for part in source)) for source in sources]
    first = fit_tempering(sources, outcomes)
    second = fit_tempering(shuffled, outcomes[order])
    np.testing.assert_allclose(first.probabilities(sources), second.probabilities(sources), atol=1e-10)


@pytest.mark.parametrize("n_rows", [0, 2, 10, 100])
def test_separable_data_is_no_surer_than_the_rule_of_succession(n_rows):
    outcomes = np.arange(n_rows) % 2
    found = fit_tempering([Evidence(np.zeros(2), 50.0 * np.eye(2)[outcomes], np.full(n_rows, 9))], outcomes)
    sure = found.probabilities([Evidence(np.zeros(2), np.array([[1e4, 0.0]]), np.array([9]))])[0, 0]
    assert sure == pytest.approx((n_rows + 1) / (n_rows + 2), abs=1e-3)


def test_outliers_become_label_noise_and_leave_the_scale_alone():
    rng = np.random.default_rng(0)
    scores = 8 * rng.normal(size=(8000, 4))
    outcomes = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    outcomes[:400] = rng.integers(4, size=400)
    found = fit_tempering([Evidence(np.zeros(4), scores, np.ones(8000))], outcomes, outliers=True)
    assert found.label_noise == pytest.approx(0.05, abs=0.012)
    assert found.scale[0] == pytest.approx(1.0, abs=0.15)


def test_identity_is_bayes_rule():
    source = Evidence(np.log([0.2, 0.8]), np.log([[0.5, 0.25]]), np.array([7]))
    np.testing.assert_allclose(Tempering.identity(2).probabilities([source]), [[1 / 3, 2 / 3]])


def test_weights_survive_json():
    found = fit_tempering(*simulate(500))
    assert Tempering.from_settings(json.loads(json.dumps(dataclasses.asdict(found)))) == found
