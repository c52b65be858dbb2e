"""Opening a saved fit of any model."""

from typing import Any

from bayesrec.errors import InputError
from bayesrec.posterior.migrations import migrated
from bayesrec.posterior.storage import FilePath, read_snapshot
from bayesrec.registry import MODELS


def load(path: FilePath) -> Any:
    """Open a fit written by ``fit.save``. No code in the file is run.

    Raises
    ------
    InputError
        If the file is missing, truncated, not a fit, or from a newer bayesrec.
    """
    snapshot = read_snapshot(path)
    try:
        manifest = migrated(snapshot).header["manifest"]
        name = manifest["model"]
        if name not in MODELS:
            raise ValueError(f"it holds a fit of {name!r}, which this bayesrec does not know")
        model = MODELS[name].loaded(name).from_settings(manifest["settings"])
        return model.fit_class.from_snapshot(snapshot, model)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} can't be opened as a fit: {type(error).__name__}: {error}") from error
