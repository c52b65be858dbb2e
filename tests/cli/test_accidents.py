import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import bayesrec as br
from bayesrec.cli.messages import plain_messages
from bayesrec.errors import Keyword
from bayesrec.factor.sweep import Chain


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("recommend absent.csv", ["absent.csv", "No such file"]),
        ("recommend absent.nc", ["absent.nc", "No such file"]),
        ("recommend empty.csv", ["empty.csv"]),
        ("recommend text.csv", ["text.csv", "row 3", "'good'"]),
        ("recommend cut.nc", ["cut.nc", "truncated"]),
        ("recommend fit.nc --rank 4", ["saved fit", "--rank"]),
        ("recommend fit.nc -n 0", ["-n", "--help"]),
        ("recommend fit.nc --formt csv", ["--formt", "--format"]),
        ("recommend ratings.csv --by best", ["'best'", "thompson"]),
        ("recommend ratings.csv --ci-prob 89", ["89"]),
        ("recommend ratings.csv --model naive_bayes", ["Did you mean 'naive-bayes'"]),
        ("recommend ratings.csv --alpha 2", ["'alpha'", "factor model"]),
        ("recommend ratings.csv --set rank", ["KEY=VALUE"]),
        ("recommend ratings.csv --model naive-bayes --tune 5", ["--tune", "closed form"]),
        ("recommend ratings.csv --levels 1-5", ["'1-5'"]),
        ("recommend ratings.csv --items absent.csv", ["absent.csv"]),
        ("predict ratings.csv --user 1", ["--item"]),
        ("similar ratings.csv --model naive-bayes --item 1", ["--model factor"]),
        ("evaluate fit.nc", ["--test"]),
        ("evaluate fit.nc --folds 3", ["--folds"]),
        ("classify fit.nc", ["bayesrec recommend"]),
        ("fit fit.nc -o other.nc", ["fit already"]),
        ("fit ratings.csv -o absent/new.nc", ["Can't write absent/new.nc"]),
        ("fit ratings.csv -o .", ["folder"]),
        ("fit ratings.csv -o ./ratings.csv", ["overwrite"]),
        ("fit ratings.csv -o link.csv", ["overwrite"]),
        ("fit all.zip/ratings.csv -o all.zip", ["overwrite"]),
        ("recommend fit.nc -o fit.nc", ["overwrite"]),
        ("report ratings.csv --items text.csv -o text.csv", ["overwrite"]),
    ],
)
def test_bad_input_is_refused_before_the_fit_and_harms_nothing(cli, fit, line, words):
    Path("empty.csv").touch()
    Path("text.csv").write_text("user,item,rating\n1,1,4\n1,2,good\n")
    Path("cut.nc").write_bytes(Path("fit.nc").read_bytes()[:5000])
    Path("link.csv").symlink_to("ratings.csv")
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("ratings.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(line)
    result.refused(*words)
    assert "Fitting" not in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_scheduler_that_does_not_answer(cli, fit):
    import dask.distributed  # its defaults must be in place before one is changed

    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        cli("recommend fit.nc --scheduler", address).refused("No Dask scheduler", address)


def test_messages_name_options_and_leave_quoted_values_alone():
    keywords = Keyword("missing", "n a"), Keyword("header", False), Keyword("user"), Keyword("k", 3)
    with pytest.raises(br.InputError) as caught, plain_messages({"missing", "header", "user_column"}):
        raise br.InputError("'missing=2':", *((" ", keyword) for keyword in keywords))
    assert str(caught.value) == "'missing=2': --missing 'n a' --no-header --user-column k=3"


@pytest.fixture
def ctrl_c(monkeypatch):
    """Interrupt sampling at the 30th sweep."""
    sweep = Chain.sweep

    def interrupted(self):
        if self.sweeps == 30:
            raise KeyboardInterrupt
        sweep(self)

    monkeypatch.setattr(Chain, "sweep", interrupted)


def test_ctrl_c_saves_the_finished_draws_beside_a_whole_fit(cli, fit, ctrl_c):
    before = Path("fit.nc").read_bytes()
    result = cli("fit ratings.csv -o fit.nc --tune 10 --thin 1 --chains 1 --cores 1")
    assert result.status == 130
    assert Path("fit.nc").read_bytes() == before
    assert br.load("fit-interrupted-1.nc").run.draws == 20


def test_ctrl_c_before_any_draw_writes_nothing(cli, fit, ctrl_c):
    result = cli("fit ratings.csv -o new.nc --chains 1 --cores 1")
    assert (result.status, result.err.splitlines()[-1]) == (130, "Interrupted.")
    assert not Path("new.nc").exists()


def test_ctrl_c_leaves_no_study(cli, fit, ctrl_c):
    Path("study.toml").write_text('data.ratings = "ratings.csv"\nfit = { tune = 10, thin = 1, chains = 1 }')
    assert cli("run study.toml --out study --cores 1").status == 130
    assert list(Path("study").iterdir()) == []


def imported_by(tmp_path, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bayesrec", *arguments]
    done = subprocess.run(
        command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy(tmp_path):
    modules = imported_by(tmp_path, "--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "numba"}


def test_a_list_from_a_saved_fit_imports_only_what_it_needs(tmp_path, fit):
    modules = imported_by(tmp_path, "recommend", "fit.nc", "--user", "1")
    assert "h5py" in modules
    assert not modules & {"arviz", "arviz_stats", "pymc", "xarray", "matplotlib", "dask", "sklearn"}


def test_a_closed_pipe_ends_quietly(tmp_path, fit):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bayesrec", "recommend", "fit.nc"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
