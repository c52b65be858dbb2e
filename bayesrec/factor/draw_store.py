"""Where a run's draws go: memory, a temporary file, or a checkpoint folder."""

import json
import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesrec.errors import InputError
from bayesrec.factor.sweep import Arrays, Chain
from bayesrec.posterior.migrations import migrated_checkpoint
from bayesrec.posterior.storage import FilePath, Groups, Snapshot, read_snapshot, to_json, write_snapshot
from bayesrec.runtime.limits import format_size, memory_size

MEMORY_SHARE = 0.15  # draws that would take more of the machine's memory go to disk
DISK_SHARE = 0.5  # of the free space, leaving room to save the fit

type Shapes = dict[str, tuple[int, ...]]


def allocated(shapes: Shapes) -> Arrays:
    """Return float32 arrays of these shapes, backed by temporary files if they are large."""
    if _n_bytes(shapes) <= MEMORY_SHARE * memory_size():
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    _require_disk(shapes, Path(tempfile.gettempdir()))
    arrays = {}
    for name, shape in shapes.items():
        with tempfile.TemporaryFile() as file:
            arrays[name] = np.asarray(np.memmap(file, np.float32, "w+", shape=shape))
    return arrays


def _n_bytes(shapes: Shapes) -> int:
    return 4 * sum(map(math.prod, shapes.values()))


def _require_disk(shapes: Shapes, folder: Path) -> None:
    limit = DISK_SHARE * shutil.disk_usage(folder).free
    if _n_bytes(shapes) > limit:
        raise InputError(
            f"The draws would need {format_size(_n_bytes(shapes))}, too much for memory, and the limit on "
            f"disk in {folder} is {format_size(limit)}. Lower draws, chains or rank; thin= runs longer "
            "without keeping more."
        )


class Checkpoint:
    """A folder that holds the draws so far and every chain's state, so that a killed run can go on."""

    def __init__(self, folder: FilePath, every: float) -> None:
        self.folder, self.every = Path(folder).expanduser(), every
        self._path = self.folder / "chains.nc"
        self._saved = (
            migrated_checkpoint(read_snapshot(self._path), self.folder) if self._path.exists() else None
        )
        self._draws: dict[str, np.memmap] = {}
        self._header: dict[str, Any] = {}

    @property
    def run(self) -> dict[str, int]:
        """The fields of the run in the folder, if there is one."""
        return {} if self._saved is None else self._saved.header["identity"]["run"]

    def claim(self, identity: dict[str, Any], parts: list[Any]) -> list[Any]:
        """Refuse a folder that belongs to another run. Return `parts` as they were when this run began."""
        self._identity = json.loads(to_json(identity))
        if self._saved is not None:
            differing = [
                name
                for name, value in self._identity.items()
                if self._saved.header["identity"][name] != value
            ]
            if differing:
                raise InputError(
                    f"The checkpoint in {self.folder} is of a run with other {' and '.join(differing)}. "
                    "Repeat that run's call, or name another folder."
                )
            began = self._saved.header["parts"]
            parts = [
                replace(part, **began[part.name]) if began[part.name] else part
                for part in parts
                if part.name in began
            ]
        self._header = {
            "identity": self._identity,
            "parts": self._saved.header["parts"] if self._saved else {part.name: {} for part in parts},
        }
        return parts

    def opened(self, shapes: Shapes) -> Arrays:
        """Return the folder's draws, new or so far."""
        try:
            if self._saved is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                _require_disk(shapes, self.folder)
            for name, shape in shapes.items():
                path, mode = self.folder / f"draws-{name}.npy", "w+" if self._saved is None else "r+"
                self._draws[name] = np.lib.format.open_memmap(path, mode, np.float32, shape)
        except OSError as error:
            raise InputError(f"Can't keep a checkpoint in {self.folder}: {error}.") from error
        return {name: np.asarray(draws) for name, draws in self._draws.items()}

    def restore(self, chains: list[Chain]) -> int:
        """Move `chains` to where the folder left them, and return the number of sweeps done."""
        if self._saved is not None:
            for number, chain in enumerate(chains):
                chain.restore(self._saved.arrays(f"chain_{number}"))
                chain.sweeps = self._saved.header["sweeps"]
        return chains[0].sweeps

    def write(self, chains: list[Chain]) -> None:
        """Record where `chains` stand, once their draws are on disk."""
        for draws in self._draws.values():
            draws.flush()
        groups: Groups = {
            f"chain_{number}": {
                name: ((f"{name}_entry",), array.ravel()) for name, array in chain.state.items()
            }
            for number, chain in enumerate(chains)
        }
        write_snapshot(Snapshot(self._header | {"sweeps": chains[0].sweeps}, groups), self._path)
