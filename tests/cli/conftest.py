import json
from typing import NamedTuple

import pytest

import bayesrec as br
from bayesrec.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """Assert one line of error, holding `words`, and no result."""
        assert self.status != 0
        assert self.out == ""
        *earlier, message = self.err.splitlines()
        assert all(line.startswith(("Read", "Fitting", "Holding", "Warning")) for line in earlier)
        assert message.startswith("Error: ")
        assert "fault in bayesrec" not in message
        for word in words:
            assert word in message


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder. A string is split at spaces; others stay whole."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        with pytest.raises(SystemExit) as ending:
            main([*line.split(), *map(str, more)])
        return Result(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def _shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    br.datasets.simulate(40, 25, 400).to_frame().to_csv(folder / "ratings.csv", index=False)
    fit = br.MatrixFactorization(rank=2).fit(br.read_ratings(folder / "ratings.csv"), thin=2, random_seed=0)
    fit.save(folder / "fit.nc")
    return folder, fit


@pytest.fixture
def fit(_shop, tmp_path):
    """A factor fit, which the test's folder holds as fit.nc beside its ratings.csv."""
    folder, fit = _shop
    for path in folder.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    return fit


@pytest.fixture
def movies(tmp_path):
    """The five movies, which the test's folder holds as movies.csv and features.csv."""
    ratings = br.datasets.five_movies()
    ratings.to_frame().to_csv(tmp_path / "movies.csv", index=False)
    br.datasets.five_movies_features().to_csv(tmp_path / "features.csv")
    return ratings
