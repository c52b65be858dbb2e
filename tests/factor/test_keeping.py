"""Compact fits, warm starts, erasure, and damage to what is stored."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import bayesrec as br
from bayesrec.factor import chains
from bayesrec.posterior.storage import read_snapshot
from bayesrec.runtime import limits, workers

RUN = {"draws": 100, "tune": 60, "thin": 1, "chains": 4, "random_seed": 0}
TINY = {"draws": 6, "tune": 5, "thin": 1, "chains": 2, "random_seed": 0}
MODEL = br.MatrixFactorization(rank=4)
HISTORY = pd.DataFrame({"item": range(8), "rating": [5, 4, 1, 2, 5, 5, 3, 1]})


@pytest.fixture(scope="module")
def data():
    return br.datasets.simulate(200, 100, 7000).split()


@pytest.fixture(scope="module")
def fit(data):
    return MODEL.fit(data[0], **RUN)


@pytest.fixture(scope="module")
def compact(fit):
    return fit.compact()


def test_a_compact_fit_is_small_and_answers_as_the_draws_do(data, fit, compact, tmp_path):
    for pairs in (data[1].to_frame(), data[1].to_frame().drop(columns="time"), [("new", 1), (1, "new")] * 2):
        full, small = fit.predict(pairs), compact.predict(pairs)
        assert np.sqrt(np.mean(((small["expected"] - full["expected"]) / full["sd"]) ** 2)) < 0.15
        assert (small["sd"] / full["sd"]).median() == pytest.approx(1, abs=0.08)
    pd.testing.assert_frame_equal(compact.diagnose(), fit.diagnose(), rtol=1e-3)
    fit.save(tmp_path / "full.nc")
    compact.save(tmp_path / "small.nc")
    assert (tmp_path / "small.nc").stat().st_size < (tmp_path / "full.nc").stat().st_size / 3
    assert br.load(tmp_path / "small.nc").recommend(n=3).equals(compact.recommend(n=3))
    with pytest.raises(br.InputError, match="compact=False"):
        br.loo(compact)


def test_a_large_fit_is_made_compact_as_it_runs_without_holding_draws(data, compact, monkeypatch):
    monkeypatch.setattr(chains, "COMPACT_BYTES", 10_000)
    allocate = chains.allocated

    def one_draw_only(shapes):
        assert all(shape[0] == 1 for shape in shapes.values())
        return allocate(shapes)

    monkeypatch.setattr(chains, "allocated", one_draw_only)
    streamed = MODEL.fit(data[0], **RUN)
    np.testing.assert_allclose(
        *(each.predict(data[1])["expected"] for each in (streamed, compact)), atol=0.01
    )


def test_a_visitors_list_is_that_of_an_update(fit, compact):
    wanted = (
        fit.update(HISTORY.assign(user="x"))
        .predict([("x", item) for item in range(8, 100)])
        .set_index("item")
    )
    for each in (fit, compact):
        found = each.recommend(history=HISTORY, n=100).set_index("item")
        assert sorted(found.index) == list(range(8, 100))
        assert ((found["expected"] - wanted["expected"]) / wanted["sd"]).abs().mean() < 0.15
        assert (
            (found["upper"] - found["lower"]) / (wanted["upper"] - wanted["lower"])
        ).median() == pytest.approx(1, abs=0.1)


def test_a_warm_start_needs_almost_no_tuning(data):
    model, (old, new) = br.MatrixFactorization(), data[0].split(0.05)
    start, options = model.fit(old, **RUN), RUN | {"tune": 0, "draws": 8}
    warm, cold = (
        br.evaluate(model.fit(old.merged(new), start=each, **options), data[1], ranking=False)
        for each in (start, None)
    )
    settled = br.evaluate(start, data[1], ranking=False).loc["log_loss", "value"]
    assert warm.loc["log_loss", "value"] < settled + 0.02 < cold.loc["log_loss", "value"]


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_an_update_learns_about_a_known_item(data, one_at_a_time):
    frame = data[0].to_frame()
    raves = frame.drop_duplicates("user")[:2].assign(item=999, rating=5)
    fit = MODEL.fit(pd.concat([frame, raves]), **RUN | {"chains": 1})
    news = frame.drop_duplicates("user")[2:40].assign(item=999, rating=1)
    for rows in np.array_split(np.arange(len(news)), len(news) if one_at_a_time else 1):
        fit = fit.update(news.iloc[rows])
    others = [(user, 999) for user in fit.ratings.users.labels[100:]]
    found, wanted = (each.predict(others)["expected"].mean() for each in (fit, MODEL.fit(fit.ratings, **RUN)))
    assert found == pytest.approx(wanted, abs=0.3)


@pytest.mark.parametrize("is_compact", [False, True])
def test_erased_users_and_histories_leave_no_trace(is_compact, tmp_path):
    frame = br.datasets.simulate(30, 20, 300, levels=None).to_frame().astype({"user": str})
    frame.loc[frame["user"] == "7", "user"] = "secret-name"
    fit, own = MODEL.fit(frame, compact=is_compact, **TINY), frame[frame["user"] == "secret-name"]
    days = own["time"].to_numpy() // 86_400 + 2**30

    def traces(path):
        arrays = [array for group in read_snapshot(path).groups.values() for _, array in group.values()]
        numbers = [array for array in arrays if array.dtype.kind == "f"]
        keys = np.concatenate([array.ravel() for array in arrays if array.dtype == np.int64])
        return {
            "id": b"secret-name" in path.read_bytes(),
            "ratings": any(np.isin(own["rating"], array).any() for array in numbers),
            "days": np.isin(days, keys & (2**32 - 1)).sum() > len(set(days)) / 2,
        }

    fit.save(tmp_path / "whole.nc")
    fit.save(tmp_path / "public.nc", history=False)
    fit.without(users=["secret-name"]).save(tmp_path / "erased.nc")
    assert traces(tmp_path / "whole.nc") == {"id": True, "ratings": True, "days": True}
    assert traces(tmp_path / "public.nc") == {"id": True, "ratings": False, "days": False}
    assert not any(traces(tmp_path / "erased.nc")[kind] for kind in ("id", "ratings"))
    pairs = fit.recommend(["3", "9", "29"], 2)[["user", "item"]]
    for name in ("public.nc", "erased.nc"):
        found = br.load(tmp_path / name).predict(pairs)
        np.testing.assert_allclose(
            found["expected"], fit.predict(pairs)["expected"], atol=0.1 if is_compact else 1e-6
        )
        assert found["known_user"].all()
    with pytest.raises(br.InputError, match="history=False"):
        br.load(tmp_path / "public.nc").update(frame[:1])


def corrupt(path, rng):
    content, kind = bytearray(path.read_bytes()), rng.integers(3)
    at = int(rng.integers(len(content)))
    if kind == 0:
        content[at] ^= 1 << int(rng.integers(8))
    elif kind == 1:
        content[at : at + 512] = bytes(len(content[at : at + 512]))
    path.write_bytes(content[:at] if kind == 2 else content)


def test_damage_is_refused_or_changes_no_answer(tmp_path):
    ratings, rng, refused = br.datasets.simulate(30, 20, 300), np.random.default_rng(0), 0
    fit = MODEL.fit(ratings, checkpoint=tmp_path / "whole", **TINY)
    fit.save(tmp_path / "whole" / "fit.nc")
    wanted = fit.predict(ratings)
    for number in range(200):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        files = sorted(folder.glob("draws-*")) + [folder / "chains.nc"] * 4
        corrupt(folder / "fit.nc" if number % 2 else files[rng.integers(len(files))], rng)
        try:
            found = (
                br.load(folder / "fit.nc") if number % 2 else MODEL.fit(ratings, checkpoint=folder, **TINY)
            )
        except br.InputError as error:
            assert str(folder) in str(error)
            refused += 1
        else:
            assert found.predict(ratings).equals(wanted)
    assert refused > 150


def test_a_checkpoint_in_use_is_refused(tmp_path):
    with FileLock(tmp_path / "lock"), pytest.raises(br.InputError, match="Another run"):
        MODEL.fit(br.datasets.five_movies(), checkpoint=tmp_path, **TINY)


def test_chains_go_on_until_they_mix_to_the_draws_of_the_run_that_they_record(data, tmp_path):
    options = {"draws": 10, "chains": 2, "random_seed": 0}
    fit = MODEL.fit(data[0], checkpoint=tmp_path, **options)
    assert fit.run.thin > MODEL.fit(data[0], tune=5, **options).run.thin
    for again in (
        MODEL.fit(data[0], tune=fit.run.tune, thin=fit.run.thin, **options),
        MODEL.fit(data[0], checkpoint=tmp_path, **options),
    ):
        np.testing.assert_array_equal(again.items.rows.stored, fit.items.rows.stored)


def test_a_jobs_limits_count(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (limits.memory_size(), workers.resolve_cores(None)) == (500 * 2**20, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit")
def test_a_fit_that_passes_a_ulimit_is_refused():
    script = "import bayesrec as br; br.MatrixFactorization().fit(br.datasets.simulate(), chains=20_000)"
    done = subprocess.run(
        ["sh", "-c", f'ulimit -v 4000000; "{sys.executable}" -c "{script}"'], capture_output=True, text=True
    )
    assert "the limit here is 3.1 GB" in done.stderr
