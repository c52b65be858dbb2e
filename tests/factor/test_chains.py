import os
import signal
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest

import bayesrec as br
from bayesrec.factor import draw_store, sweep
from bayesrec.posterior import storage

MODEL = br.MatrixFactorization(rank=4)
RUN = {"draws": 30, "tune": 20, "thin": 2, "chains": 3, "random_seed": 0}


@pytest.fixture(scope="module")
def ratings():
    return br.datasets.simulate(300, 200, 15_000)  # enough to be split between threads


@pytest.fixture(scope="module")
def whole(ratings):
    return MODEL.fit(ratings, cores=1, **RUN)


def assert_same_draws(fit, whole):
    for name in ("users", "items", "likelihood.responses"):
        found, wanted = (
            attrgetter(name)(each).rows.stored.reshape(3, each.run.draws, -1) for each in (fit, whole)
        )
        np.testing.assert_array_equal(found, wanted[:, : fit.run.draws])


@pytest.mark.parametrize("cores", [2, 6, 11])
def test_cores_change_no_draw(ratings, whole, cores):
    assert_same_draws(MODEL.fit(ratings, cores=cores, **RUN), whole)


@pytest.fixture
def interruptible():
    """A shell's background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_keeps_the_finished_draws(ratings, whole, cores, monkeypatch):
    plain, signalled = sweep.Chain.sweep, {}

    def interrupting(self):
        if self.sweeps == 50 and signalled.setdefault("by", self) is self:
            os.kill(os.getpid(), signal.SIGINT)
        plain(self)

    monkeypatch.setattr(sweep.Chain, "sweep", interrupting)
    monkeypatch.setattr("bayesrec.factor.chains._LEG_SECONDS", 0)
    with pytest.warns(UserWarning, match="Interrupted: keeping 1[5-9] of 30"):
        fit = MODEL.fit(ratings.take(slice(None)), cores=cores, **RUN)
    assert fit.interrupted
    assert_same_draws(fit, whole)


KILLED_RUN = f"""
import os, signal, sys
import bayesrec as br
from bayesrec.factor import chains, sweep
plain, chains._LEG_SECONDS = sweep.Chain.sweep, 0
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
sweep.Chain.sweep = lambda self: die() if self.sweeps == 45 else plain(self)
ratings = br.datasets.simulate(300, 200, 15_000)
br.MatrixFactorization(rank=4).fit(ratings, checkpoint=sys.argv[1], checkpoint_every=0, **{RUN})
"""


def test_a_killed_run_resumes_to_the_same_draws(ratings, whole, tmp_path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path]).returncode == -signal.SIGKILL
    plain, numbers = sweep.Chain.sweep, []
    monkeypatch.setattr(sweep.Chain, "sweep", lambda self: (numbers.append(self.sweeps), plain(self)))
    assert_same_draws(MODEL.fit(ratings, checkpoint=tmp_path, **RUN | {"random_seed": None}), whole)
    assert min(numbers) == 45
    with pytest.raises(br.InputError, match="other ratings"):
        MODEL.fit(ratings.take(slice(100, None)), checkpoint=tmp_path, **RUN)


def test_draws_on_disk_and_mapped_files_give_the_same_lists(ratings, whole, tmp_path, monkeypatch):
    monkeypatch.setattr(draw_store, "MEMORY_SHARE", 0)
    monkeypatch.setattr(storage, "MAPPED_BYTES", 10_000)
    MODEL.fit(ratings, **RUN).save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    assert isinstance(loaded.users.rows.stored.base, np.memmap)
    loaded.save(tmp_path / "fit.nc")
    assert loaded.recommend(n=3).equals(whole.recommend(n=3))
    assert_same_draws(br.load(tmp_path / "fit.nc"), whole)


def test_the_progress_bar_goes_to_a_terminal_on_standard_error(ratings, capfd, monkeypatch):
    MODEL.fit(ratings, **RUN)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    MODEL.fit(ratings, **RUN)
    printed = capfd.readouterr()
    assert (printed.out, "Sampling 3 chains" in printed.err) == ("", True)
