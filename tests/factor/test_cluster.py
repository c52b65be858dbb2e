import contextlib
import os
import signal
import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import bayesrec as br

MODEL = br.MatrixFactorization(rank=4)
RUN = {"draws": 40, "tune": 400, "thin": 2, "chains": 4, "random_seed": 0}


@pytest.fixture(scope="module")
def local():
    return MODEL.fit(br.datasets.simulate(300, 200, 15_000), **RUN)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_lists_on_workers_equal_the_local_ones(local, client, monkeypatch):
    monkeypatch.setattr(type(local), "grid_cells", 10_000)
    assert local.recommend(n=3, client=client).equals(local.recommend(n=3))


def test_a_worker_with_another_version_is_refused(local, client, monkeypatch):
    monkeypatch.setattr("bayesrec.runtime.workers.__version__", "0.0.1")
    with pytest.raises(br.InputError, match=f"a Dask worker has {br.__version__}"):
        local.recommend(client=client)


def test_chains_survive_a_worker_killed_midway(local, client, tmp_path):
    class Assassin(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "run_on_worker" in str(key):
                with (tmp_path / "starts").open("a") as starts:
                    print(key, file=starts)
                with contextlib.suppress(FileExistsError):
                    (tmp_path / "killed").mkdir()
                    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGKILL)).start()

    client.register_plugin(Assassin())
    fit = MODEL.fit(local.ratings, client=client, **RUN)
    assert len((tmp_path / "starts").read_text().split()) > RUN["chains"]
    np.testing.assert_array_equal(fit.users.rows.stored, local.users.rows.stored)
    assert fit.recommend(n=3).equals(local.recommend(n=3))
