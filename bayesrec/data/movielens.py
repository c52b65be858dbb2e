"""The MovieLens data sets (Harper and Konstan, 2015), from a local folder or by download."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bayesrec.data.ratings import Ratings, read_ratings
from bayesrec.data.readers import read_features, read_titles
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice

BASE_URL = "https://files.grouplens.org/datasets/movielens/"


class Edition(NamedTuple):
    """An archive's MD5 sum, and the names and encoding of its files."""

    md5: str
    ratings: str
    movies: str
    users: str | None
    encoding: str


EDITIONS = {
    "100k": Edition("0e33842e24a9c977be4e0107933c0723", "u.data", "u.item", "u.user", "latin-1"),
    "1m": Edition("c4d9eecfca2ab87c1945afe126590906", "ratings.dat", "movies.dat", "users.dat", "latin-1"),
    "10m": Edition("ce571fd55effeba0271552578f2648bd", "ratings.dat", "movies.dat", None, "utf-8"),
}
_GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
)


def movielens(size: str = "100k") -> Ratings:
    """Return the ratings of MovieLens "100k", "1m" or "10m".

    They come from the folder ``ml-<size>``, or the archive ``ml-<size>.zip``, in the folder that the
    environment variable ``BAYESREC_DATA`` names. Failing that, the archive is downloaded once, checked and
    cached. GroupLens allows research use only, and no redistribution.
    """
    name = _edition(size).ratings
    halves = [_local(size, half) for half in ("train.csv.gz", "test.csv.gz")]
    if _local(size, name) is None and all(halves):
        return read_ratings(halves[0]).merged(read_ratings(halves[1]))
    return read_ratings(_path(size, name))


def movielens_titles(size: str = "100k") -> pd.Series:
    """Return the movies' titles, indexed by id."""
    edition = _edition(size)
    return read_titles(_path(size, edition.movies), encoding=edition.encoding).rename_axis("item")


def movielens_items(size: str = "100k") -> pd.DataFrame:
    """Return the movies' ``title``, ``year`` and ``genres``, indexed by id, for ``item_features=``."""
    edition = _edition(size)
    table = read_features(_path(size, edition.movies), encoding=edition.encoding)
    titles, genres = table["column_1"], table["column_2"]
    if size == "100k":
        names = pd.Index(_GENRES_100K.split())
        genres = ["|".join(names[flags]) for flags in table.iloc[:, -len(names) :].to_numpy(bool)]
    years = titles.str.extract(r".*\(([0-9]{4})\)")[0].astype(float)
    return pd.DataFrame({"title": titles, "year": years, "genres": genres}).rename_axis("item")


def movielens_users(size: str = "100k") -> pd.DataFrame:
    """Return the users' ``age``, ``gender`` and ``occupation``, indexed by id, for ``user_features=``."""
    name = _edition(size).users
    if name is None:
        raise InputError(f"MovieLens {size} has no demographics. Use '100k' or '1m'.")
    table = read_features(_path(size, name)).iloc[:, :3].rename_axis("user")
    if size == "1m":  # the first two columns are swapped, and occupations are numbered
        table = table.iloc[:, [1, 0, 2]].astype({"column_3": int})
    return table.set_axis(["age", "gender", "occupation"], axis=1).astype({"occupation": "category"})


def _edition(size: str) -> Edition:
    require_choice("size", size, EDITIONS)
    return EDITIONS[size]


def _local(size: str, name: str) -> Path | None:
    if not (folder := os.environ.get("BAYESREC_DATA")):
        return None
    stems = (f"ml-{size}", "ml-10M100K") if size == "10m" else (f"ml-{size}",)  # as its archive unpacks
    unpacked = next(filter(Path.is_file, (Path(folder, stem, name) for stem in stems)), None)
    archive = Path(folder, f"ml-{size}.zip")
    return unpacked or (archive / name if archive.is_file() else None)


def _path(size: str, name: str) -> Path:
    return _local(size, name) or _download(size) / name


def _download(size: str) -> Path:
    import pooch

    name = f"ml-{size}.zip"
    try:
        return Path(
            pooch.retrieve(BASE_URL + name, f"md5:{EDITIONS[size].md5}", name, pooch.os_cache("bayesrec"))
        )
    except (OSError, ValueError) as problem:  # the network, or a wrong checksum
        raise InputError(
            f"{BASE_URL}{name} could not be downloaded ({problem}). Fetch it yourself, and set "
            "BAYESREC_DATA to the folder that holds it."
        ) from problem
