"""Opening a saved fit of any model."""

from importlib import import_module
from typing import Any

from bayesrec.errors import InputError
from bayesrec.posterior.migrations import migrated
from bayesrec.posterior.storage import FilePath, read_snapshot

# A file names its class, and only these are ever imported for it.
_FIT_MODULES = {
    "FactorFit": "bayesrec.factor.fit",
    "TextFit": "bayesrec.naive_bayes.text",
    "CategoricalFit": "bayesrec.naive_bayes.categorical",
    "ProfileFit": "bayesrec.naive_bayes.profiles.model",
    "ContentFit": "bayesrec.content.fit",
    "NaiveBayesFit": "bayesrec.naive_bayes.ratings.fit",
}


def load(path: FilePath) -> Any:
    """Open a fit written by ``fit.save``. No code in the file is run.

    Raises
    ------
    InputError
        If the file is missing, truncated, not a fit, or from a newer bayesrec.
    """
    snapshot = read_snapshot(path)
    try:
        kind = snapshot.header["kind"]
        if kind not in _FIT_MODULES:
            raise ValueError(f"it holds a {kind!r}, which this bayesrec does not know")
        return getattr(import_module(_FIT_MODULES[kind]), kind).from_snapshot(migrated(snapshot))
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} can't be opened as a fit: {type(error).__name__}: {error}") from error
