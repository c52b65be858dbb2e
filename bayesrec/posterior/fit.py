"""What every fit has: its model, its run, a manifest, and a file."""

import dataclasses
import platform
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any, ClassVar, Self

from bayesrec import __version__
from bayesrec.posterior.display import Described
from bayesrec.posterior.model import Model, Run
from bayesrec.posterior.storage import FilePath, Snapshot, write_snapshot


@cache
def installed_versions() -> dict[str, str]:
    """Return the versions of everything that can change a result."""
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "pandas")}
    return {"bayesrec": __version__, "python": platform.python_version(), **libraries}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Described):
    """A posterior. Subclasses are dataclasses with these options and define the three hooks below.

    Attributes
    ----------
    model : Model
    run : Run
    cores : int or None
        Threads that queries use; None for all. It changes no result and is not saved.
    interrupted : bool
        Whether Ctrl-C cut the run short. It is not saved.
    versions : dict
        The software that made the fit.
    """

    has_chains: ClassVar[bool] = False  # whether the draws come from Markov chains, and may not have mixed

    model: Any
    run: Run
    cores: int | None = None
    interrupted: bool = False
    versions: dict[str, str] = field(default_factory=installed_versions)

    def data_checksum(self) -> str:
        """Return the SHA-256 of the training data."""
        raise NotImplementedError

    def snapshot(self) -> Snapshot:
        """Return the subclass's own state as plain data."""
        raise NotImplementedError

    @classmethod
    def restored_fields(cls, snapshot: Snapshot, model: Any) -> dict[str, Any]:
        """Return the subclass's own fields, rebuilt from what `snapshot` returned."""
        raise NotImplementedError

    @property
    def manifest(self) -> dict[str, Any]:
        """What it takes to reproduce this fit: data checksum, model, settings, seed and versions."""
        return {
            "data_checksum": self.data_checksum(),
            "model": type(self.model).__name__,
            "settings": self.model.settings(),
            "run": dataclasses.asdict(self.run),
            "versions": dict(self.versions),
        }

    def save(self, path: FilePath) -> None:
        """Write the fit to one netCDF file, which `bayesrec.load` and ArviZ open.

        The file needs no other, so it holds the training data or its counts: share it as you
        would share them. An old file at `path` stays whole until the new one is.
        """
        snapshot = self.snapshot()
        snapshot.header |= {"kind": type(self).__name__, "manifest": self.manifest}
        write_snapshot(snapshot, path)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, model: Model) -> Self:
        """Rebuild a fit from the content of its file."""
        manifest = snapshot.header["manifest"]
        return cls(
            model=model,
            run=Run(**manifest["run"]),
            versions=manifest["versions"],
            **cls.restored_fields(snapshot, model),
        )

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        draws = f"{self.run.chains} chains x {self.run.draws}, seed {self.run.seed}"
        return {**self.model.describe(), "draws": draws}
