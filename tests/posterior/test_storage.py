import os
import pickle
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesrec as br
from bayesrec.posterior.storage import Snapshot, read_snapshot, require_writable, write_snapshot


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    br.MatrixFactorization(rank=2).fit(br.datasets.five_movies(), draws=200, thin=1, random_seed=0).save(path)
    return path.read_bytes()


@pytest.fixture
def path(saved, tmp_path):
    (tmp_path / "fit.nc").write_bytes(saved)
    return tmp_path / "fit.nc"


@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from("\x00\uffff01"))))
def test_any_text_comes_back(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("texts") / "texts.nc"
    write_snapshot(Snapshot({"texts": texts}, {"group": {"text": (("row",), np.array(texts, object))}}), path)
    found = read_snapshot(path)
    assert found.header["texts"] == found.arrays("group")["text"].tolist() == texts


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused_by_name(path, saved, share):
    path.write_bytes(saved[: int(share * len(saved))])
    with pytest.raises(br.InputError, match=r"fit\.nc is not a saved fit, or is truncated"):
        br.load(path)


def test_foreign_missing_and_newer_files_are_refused_by_name(path, tmp_path):
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(tmp_path / "weather.nc", engine="h5netcdf")
    with pytest.raises(br.InputError, match=r"weather\.nc is a netCDF.*not a fit"):
        br.load(tmp_path / "weather.nc")
    with pytest.raises(br.InputError, match=r"nowhere\.nc: No such file"):
        br.load(tmp_path / "nowhere.nc")
    with h5py.File(path, "r+") as file:
        file.attrs["bayesrec_format"] = 99
    with pytest.raises(br.InputError, match=r"fit\.nc has format version 99.*Upgrade"):
        br.load(path)


def test_loading_runs_no_code(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "sprung",)

    snapshot = read_snapshot(path)
    snapshot.header["manifest"]["model"] = "os.system"
    write_snapshot(snapshot, path)
    with pytest.raises(br.InputError, match="does not know"):
        br.load(path)
    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(br.InputError, match="not a saved fit"):
        br.load(path)
    assert not (tmp_path / "sprung").exists()


def save_again(path, accident):
    code = "import os, resource, signal, sys, bayesrec as br\nfit = br.load(sys.argv[1])\nfit.diagnose()\n"
    code += f"{accident}\nfit.save(sys.argv[1])"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)


def test_a_full_disk_leaves_the_old_file_whole(path, saved):
    result = save_again(path, "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))")
    assert result.returncode == 1
    assert result.stderr.strip().splitlines()[-1].endswith("fit.nc: File too large.")
    assert (path.read_bytes(), os.listdir(path.parent)) == (saved, ["fit.nc"])


def test_a_kill_leaves_the_old_file_whole(path, saved):
    result = save_again(path, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert (result.returncode, path.read_bytes()) == (-signal.SIGKILL, saved)


def test_saving_again_keeps_permissions_and_links(path, tmp_path):
    path.chmod(0o600)
    (tmp_path / "link.nc").symlink_to(path)
    br.load(path).save(tmp_path / "link.nc")
    assert ((tmp_path / "link.nc").is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_unwritable_paths_are_refused_and_a_check_changes_nothing(path, saved, tmp_path):
    for bad in (tmp_path, tmp_path / "missing" / "fit.nc", path / "fit.nc"):
        with pytest.raises(br.InputError, match="Can't write"):
            require_writable(bad)
    require_writable(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (saved, ["fit.nc"])
