"""Where a run's draws go: memory, or temporary files."""

import math
import shutil
import tempfile
from pathlib import Path

import numpy as np

from bayesrec.errors import InputError, Keyword
from bayesrec.factor.sweep import Arrays
from bayesrec.runtime.limits import format_size, memory_size

MEMORY_SHARE = 0.15  # draws that would take more of the machine's memory go to disk
DISK_SHARE = 0.5  # of the free space, leaving room to save the fit

type Shapes = dict[str, tuple[int, ...]]


def allocated(shapes: Shapes) -> Arrays:
    """Return float32 arrays of these shapes, backed by temporary files if they are large."""
    if n_bytes(shapes) <= MEMORY_SHARE * memory_size():
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    require_disk(shapes, Path(tempfile.gettempdir()))
    arrays = {}
    for name, shape in shapes.items():
        with tempfile.TemporaryFile() as file:
            try:
                arrays[name] = np.asarray(np.memmap(file, np.float32, "w+", shape=shape))
            except OSError as error:  # a ulimit counts mapped files too
                raise InputError(
                    f"The draws' {format_size(n_bytes(shapes))} can't be mapped ({error.strerror}). Pass ",
                    Keyword("compact", True),
                    ".",
                ) from error
    return arrays


def n_bytes(shapes: Shapes) -> int:
    """Return the size of float32 arrays of these shapes."""
    return 4 * sum(map(math.prod, shapes.values()))


def require_disk(shapes: Shapes, folder: Path) -> None:
    """Refuse draws that `folder` has no room for."""
    limit = DISK_SHARE * shutil.disk_usage(folder).free
    if n_bytes(shapes) > limit:
        raise InputError(
            f"The draws would need {format_size(n_bytes(shapes))}, too much for memory, and the limit on "
            f"disk in {folder} is {format_size(limit)}. Lower draws, chains or rank, or pass ",
            Keyword("compact", True),
            ".",
        )
