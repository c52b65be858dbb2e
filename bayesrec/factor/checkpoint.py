"""A folder that holds a run's draws so far and every chain's state, so that a killed run can go on."""

import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from bayesrec.errors import InputError
from bayesrec.factor.draw_store import Shapes, require_disk
from bayesrec.factor.sweep import Arrays, Chain
from bayesrec.posterior.migrations import migrated_checkpoint
from bayesrec.posterior.storage import FilePath, Groups, Snapshot, read_snapshot, to_json, write_snapshot


class Checkpoint:
    """Use it in a ``with`` block, which keeps other runs out of the folder.

    The header holds the run's ``identity``, its ``parts`` and ``stages``, the current ``stage``, the
    ``sweeps`` done, and the CRC-32 of each chain's first ``n_kept`` draws of each array.
    """

    def __init__(self, folder: FilePath, every: float) -> None:
        from filelock import FileLock

        self.folder, self.every = Path(folder).expanduser(), every
        self._path, self._lock = self.folder / "chains.nc", FileLock(self.folder / "lock", timeout=0)
        self._draws: dict[str, np.memmap] = {}
        self._saved = Snapshot({}, {})

    def __enter__(self) -> Self:
        from filelock import Timeout

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is using the checkpoint in {self.folder}. Wait for it, or name another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Can't keep a checkpoint in {self.folder}: {error}.") from error
        try:
            if self._path.exists():
                self._saved = migrated_checkpoint(read_snapshot(self._path), self.folder)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def header(self) -> dict[str, Any]:
        """What the folder says of its run; empty for a new one."""
        return self._saved.header

    def claim(self, identity: dict[str, Any], parts: list[Any], stages: list[tuple[int, int]]) -> list[Any]:
        """Record the run, or refuse a folder of another. Return `parts` as they were when this run began."""
        identity = json.loads(to_json(identity))
        if not self.header:
            self.header.update(identity=identity, parts={part.name: {} for part in parts}, stages=stages)
            self.header.update(stage=0, sweeps=0, n_kept=0, checksums={})
            write_snapshot(self._saved, self._path)
        if differing := [
            name for name, value in identity.items() if self.header["identity"].get(name) != value
        ]:
            raise InputError(
                f"The checkpoint in {self.folder} is of a run with other {' and '.join(differing)}. "
                "Repeat that run's call, or name another folder."
            )
        return [
            replace(part, **self.header["parts"][part.name])
            for part in parts
            if part.name in self.header["parts"]
        ]

    def opened(self, shapes: Shapes) -> Arrays:
        """Return the folder's draws (chains, draws, ...), new or so far. Refuse any that are damaged."""
        is_new = self.header["sweeps"] == 0
        if is_new:
            require_disk(shapes, self.folder)
        for name, shape in shapes.items():
            path = self.folder / f"draws-{name}.npy"
            try:
                # Opened for writing, a file that was cut short would be filled up with zeros.
                found = None if is_new else np.load(path, "r")
                if found is not None and (found.shape, found.dtype, found.flags.c_contiguous) != (
                    shape,
                    np.float32,
                    True,
                ):
                    raise ValueError("its shape is wrong")
                self._draws[name] = np.lib.format.open_memmap(
                    path, "w+" if is_new else "r+", np.float32, shape
                )
                if (sums := self.header["checksums"].get(name)) and sums != self._summed(
                    name, 0, self.header["n_kept"]
                ):
                    raise ValueError("its checksum is wrong")
            except Exception as error:  # NumPy lets through whatever its parser of the header raises
                problem = "can't be written" if is_new else "is damaged"
                raise InputError(f"{path} {problem} ({error}). Start again in another folder.") from error
        return {name: np.asarray(draws) for name, draws in self._draws.items()}

    def _summed(self, name: str, start: int, stop: int) -> list[int]:
        chains = self._draws[name]
        sums = self.header["checksums"][name] if start else [0] * len(chains)
        return [zlib.crc32(draws[start:stop], earlier) for draws, earlier in zip(chains, sums, strict=True)]

    def restore(self, chains: list[Chain]) -> None:
        """Move `chains` to where the folder left them."""
        for number, chain in enumerate(chains if self.header["sweeps"] else ()):
            chain.restore(self._saved.arrays(f"chain_{number}"))
            chain.sweeps = self.header["sweeps"]

    def write(self, chains: list[Chain], stage: int, n_kept: int) -> None:
        """Record where `chains` stand, once their draws are on disk."""
        for draws in self._draws.values():
            draws.flush()
        start = self.header["n_kept"] if stage == self.header["stage"] else 0
        checksums = {name: self._summed(name, start, n_kept) for name in self._draws}
        self.header.update(stage=stage, sweeps=chains[0].sweeps, n_kept=n_kept, checksums=checksums)
        groups: Groups = {
            f"chain_{number}": {
                name: ((f"{name}_entry",), array.ravel()) for name, array in chain.state.items()
            }
            for number, chain in enumerate(chains)
        }
        write_snapshot(Snapshot(self.header, groups), self._path)
