"""Reading a recipe: a TOML file that states a study's data, split, model and seed."""

import os
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, NonNegativeInt, ValidationError, create_model

import bayesrec
from bayesrec.cli import models
from bayesrec.data.readers.tables import FileOptions
from bayesrec.errors import InputError
from bayesrec.runtime.limits import require_choice

_FAMILY = models.RECOMMENDERS | models.CLASSIFIERS | models.PROFILES
_TABLES = ("data", "split", "model", "fit", "evaluate")
_FIT_KEYS = ("draws", "chains", "tune", "thin")
_DATASETS = (
    *("five_movies", "five_movies_features", "simulate", "simulate_events"),
    *("movielens", "movielens_items", "movielens_titles", "movielens_users"),
)
Entry = str | dict  # of [data]


def checked(
    table: dict[str, Any], what: str, required: Iterable[str] = (), /, **types: Any
) -> dict[str, Any]:
    """Return a copy of `table`, if its keys have these `types` and include the `required` ones."""
    models.require_known(table, types, f"a key of {what}")
    fields: dict[str, Any] = {key: (kind, ... if key in required else None) for key, kind in types.items()}
    try:
        create_model("Table", __config__=ConfigDict(strict=True), **fields).model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        found = "" if first["type"] == "missing" else f", not {first['input']!r}"
        raise InputError(f"the key {first['loc'][0]!r} of {what}: {first['msg'].lower()}{found}.") from None
    return dict(table)


@dataclass(frozen=True)
class Recipe:
    """A recipe's content, and the `files` that have been read for it."""

    path: Path
    content: dict[str, Any]
    files: list[Path] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, changes: dict[str, Any]) -> Self:
        """Read the recipe at `path`, with `changes` made."""
        try:
            with path.open("rb") as stream:
                content = models.overlaid(tomllib.load(stream), changes)
        except OSError as error:
            raise InputError(f"it can't be read: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"it is not TOML in UTF-8: {error}.") from error
        tables = dict.fromkeys(_TABLES, dict)
        checked(content, "a recipe", description=str, seed=NonNegativeInt, **tables)
        return cls(path, content, [path])

    @property
    def seed(self) -> int:
        """The seed of the split and of the fit."""
        return self.content.get("seed", 0)

    def table(self, name: str, required: Iterable[str] = (), /, **types: Any) -> dict[str, Any]:
        """Return one table, whose keys must have these `types` and include the `required` ones."""
        return checked(self.content.get(name, {}), f"[{name}]", required, **types)

    def model(self) -> Any:
        """Return the model of ``[model]``."""
        settings = dict(self.content.get("model", {}))
        name, textbook = str(settings.pop("name", "factor")), settings.pop("textbook", False)
        require_choice("textbook", textbook, (True, False))
        return models.built_model(name, _FAMILY, bool(textbook), settings)

    def fit_keywords(self, model: Any) -> dict[str, Any]:
        """Return the keywords of ``model.fit``."""
        known = {key: int for key in _FIT_KEYS if key in models.keywords_of(model.fit)}
        return self.table("fit", **known) | {"random_seed": self.seed}

    def data(self, key: str, reader: Callable[..., Any], **defaults: Any) -> Any:
        """Return what ``[data]`` has under `key`, read by `reader`, or None.

        An entry is a path, a table of a `path` and the reader's keywords, or one of a `dataset` and its own.
        """
        return self._read(key, self._entry(key), reader, defaults) if key in self.content["data"] else None

    def features(self, key: str) -> Any:
        """Return the table of features under `key`, with only its `columns` if the entry lists some."""
        keywords = self._entry(key)
        columns = keywords.pop("columns", None)
        table = self._read(key, keywords, bayesrec.read_features, {})
        if columns is None:
            return table
        columns = columns if isinstance(columns, list) else [columns]
        models.require_known(map(str, columns), map(str, table.columns), f"a column of data.{key}")
        return table[columns]

    def _entry(self, key: str) -> dict[str, Any]:
        entry = self.content["data"][key]
        return dict(entry) if isinstance(entry, dict) else {"path": entry}

    def _read(
        self, key: str, keywords: dict[str, Any], reader: Callable[..., Any], defaults: dict[str, Any]
    ) -> Any:
        if "dataset" in keywords:
            name = str(keywords.pop("dataset"))
            models.require_known([name], _DATASETS, "a data set")
            loader = getattr(bayesrec.datasets, name)
            known = set(models.keywords_of(loader)) - {"return_truth"}
            models.require_known(keywords, sorted(known), f"a key of data.{key}")
            return loader(**keywords)
        models.require_known(
            keywords,
            ["path", "dataset", *models.keywords_of(reader), *FileOptions.__annotations__],
            f"a key of data.{key}",
        )
        path = self._located(key, keywords.pop("path", None))
        self.files.append(path)
        return reader(path, **defaults | keywords)

    def _located(self, key: str, name: Any) -> Path:
        if not isinstance(name, str):
            raise InputError(f"data.{key} needs a path in quotes, or a dataset, not {name!r}.")
        shared = os.environ.get("BAYESREC_DATA")
        for folder in [self.path.parent, *([Path(shared)] if shared else [])]:
            path = folder / Path(name).expanduser()
            if path.exists() or any(parent.is_file() for parent in path.parents):  # or within an archive
                return path
        where = f"nor in {shared} (BAYESREC_DATA)" if shared else "and BAYESREC_DATA is not set"
        raise InputError(
            f"data.{key} is {name!r}, which is not beside the recipe, {where}. "
            "Set BAYESREC_DATA to the folder that holds it."
        )
