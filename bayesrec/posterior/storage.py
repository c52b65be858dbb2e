"""The saved-fit format: one netCDF file of plain arrays and one JSON header. Nothing is pickled."""

import io
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayesrec.errors import InputError
from bayesrec.runtime.limits import memory_size

FORMAT_VERSION = 3
# Larger arrays are mapped rather than read, so a big fit opens at once and may exceed memory.
# Windows can't replace a file that is mapped, so there nothing is.
MAPPED_BYTES = 2**62 if os.name == "nt" else 128 * 2**20
_ALIGNMENT = 64  # bytes: a cache line
# A file ends in this and the CRC-32 of all before it, which HDF5 ignores. Formats 1 and 2 have no checksum.
_SEAL, _FIRST_SEALED = b"bayesrec crc32 ", 3
_SEAL_SIZE = len(_SEAL) + 8

type Variable = tuple[tuple[str, ...], np.ndarray]
type Groups = dict[str, dict[str, Variable]]
type FilePath = str | os.PathLike[str]


@dataclass
class Snapshot:
    """A fit as plain data.

    Attributes
    ----------
    header : dict
        Values that JSON can hold.
    groups : dict
        ``{group: {name: (dimension names, array)}}``. Arrays hold numbers, or are object arrays of
        str; booleans come back as int8. Within a group, a dimension has one length.
    version : int
        The format that the two follow.
    """

    header: dict[str, Any]
    groups: Groups
    version: int = FORMAT_VERSION

    def arrays(self, group: str) -> dict[str, np.ndarray]:
        """Return a group's arrays by name."""
        return {name: array for name, (_, array) in self.groups[group].items()}


def to_json(value: Any, **options: Any) -> str:
    """Spell `value` as JSON, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, default=lambda array: array.tolist(), **options)


def require_writable(path: FilePath) -> None:
    """Refuse an output path that can't be written, leaving any file there as it is."""
    with replacing(path, rehearse=True):
        pass


@contextmanager
def replacing(path: FilePath, *, rehearse: bool = False) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is whole and on disk."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Can't write {path}: it is a folder or a device. Name a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Can't write {path}: the file is read-only.")
        scratch.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
            if not rehearse:
                with scratch.open("rb+") as written:
                    os.fsync(written.fileno())
                os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error


def write_snapshot(snapshot: Snapshot, path: FilePath) -> None:
    """Write `snapshot` to `path`, atomically."""
    import h5netcdf

    with replacing(path) as scratch, _ForgivingFile(scratch, "r+") as stream:
        with h5netcdf.File(stream, "w", alignment_threshold=2**12, alignment_interval=_ALIGNMENT) as file:
            file.attrs["bayesrec_format"] = FORMAT_VERSION
            file.attrs["bayesrec"] = to_json(snapshot.header)
            for group_name, variables in snapshot.groups.items():
                group = file.create_group(group_name)
                for name, variable in variables.items():
                    _write_variable(group, name, *variable, narrow=group_name != "posterior")
                    stream.raise_failure()
        stream.write(_seal_of(stream, stream.seek(0, os.SEEK_END)))
        stream.raise_failure()


def _seal_of(stream: Any, length: int) -> bytes:
    """Return the seal of a file's first `length` bytes, and leave the stream after them."""
    checksum = stream.seek(0)
    while block := stream.read(min(2**22, length - stream.tell())):
        checksum = zlib.crc32(block, checksum)
    return _SEAL + b"%08x" % checksum


def _is_sealed(stream: Any) -> bool:
    """Tell whether a file ends in a seal. Refuse a wrong one first, as HDF5 could crash on it."""
    length = stream.seek(max(stream.seek(0, os.SEEK_END) - _SEAL_SIZE, 0))
    seal = stream.read()
    if seal.startswith(_SEAL) and seal != _seal_of(stream, length):
        raise ValueError("its checksum is wrong")
    return seal.startswith(_SEAL)


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Return a long column in the smallest type that loses nothing."""
    if array.ndim == 1 and len(array) > 1000 and array.dtype.kind in "if":
        for dtype in (np.int8, np.float16, np.int16, np.int32, np.float32):
            with np.errstate(all="ignore"):
                if dtype().itemsize < array.itemsize and all(
                    part.astype(dtype).astype(part.dtype).tobytes() == part.tobytes()
                    for part in np.array_split(array, 1 + len(array) // 2**20)
                ):
                    return array.astype(dtype)
    return array


def _write_variable(group: Any, name: str, dims: tuple[str, ...], array: np.ndarray, narrow: bool) -> None:
    import h5py

    for dim, length in zip(dims, array.shape, strict=True):
        if dim not in group.dimensions:
            group.dimensions[dim] = length
    array = array.view(np.int8) if array.dtype == bool else array  # netCDF has no booleans
    is_text = array.dtype.kind in "OU"
    dtype, array = array.dtype, _narrowed(array) if narrow and array.nbytes <= MAPPED_BYTES else array
    halves = array.dtype == np.float16  # which netCDF lacks, so their bits are written
    variable = group.create_variable(
        name, dims, h5py.string_dtype() if is_text else np.uint16 if halves else array.dtype
    )
    if halves or array.dtype != dtype:
        variable.attrs["types"] = f"{array.dtype.name} {dtype.name}"
    array = array.view(np.uint16) if halves else array
    if array.size:
        variable[...] = _escaped(array) if is_text else array


class _ForgivingFile(io.FileIO):
    """Holds back a failed write, such as on a full disk. HDF5 can't close after one, and crashes at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while len(left):
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


def read_snapshot(path: FilePath) -> Snapshot:
    """Read what `write_snapshot` wrote; refuse a missing, truncated, foreign or newer file by name."""
    import h5py

    try:
        with ExitStack() as stack:
            stream = stack.enter_context(Path(path).expanduser().open("rb"))
            is_sealed, file = _is_sealed(stream), stack.enter_context(h5py.File(stream, "r"))
            if "bayesrec_format" not in file.attrs:
                raise InputError(f"{path} is a netCDF or HDF5 file, but not a fit saved by bayesrec.")
            version = int(np.ravel(file.attrs["bayesrec_format"])[0])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this bayesrec reads up to {FORMAT_VERSION}. "
                    "Upgrade bayesrec."
                )
            if version >= _FIRST_SEALED and not is_sealed:
                raise ValueError("its checksum is missing")
            groups = {name: _read_group(group, stream) for name, group in file.items()}
            return Snapshot(json.loads(file.attrs["bayesrec"]), groups, version)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise InputError(f"{path} is not a saved fit, or is truncated or damaged ({error}).") from error


def is_saved_fit(path: FilePath) -> bool:
    """Tell a saved fit, whole or not, from a data file, by its name or its first bytes."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".nc":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"\x89HDF"


def _read_group(group: Any, stream: Any) -> dict[str, Variable]:
    variables = {}
    for name, dataset in group.items():
        if dataset.attrs.get("NAME", b"").startswith(b"This is a netCDF dimension"):
            continue
        if dataset.external or dataset.is_virtual:
            raise ValueError(f"{name} points into another file")
        dims = tuple(dim[0].name.rpartition("/")[2] if len(dim) else name for dim in dataset.dims)
        offset = dataset.id.get_offset()
        if dataset.dtype.kind == "O":
            array = _unescaped(dataset.asstr()[...])
        elif (
            dataset.nbytes > MAPPED_BYTES
            and offset is not None
            and (offset % dataset.dtype.itemsize == 0 or dataset.nbytes > memory_size() / 4)
        ):
            array = np.asarray(np.memmap(stream, dataset.dtype, "r", offset, dataset.shape))
        else:
            array = dataset[...]
        if "types" in dataset.attrs:
            written, wanted = np.ravel(dataset.attrs["types"]).astype(str)[0].split()
            array = array.view(written).astype(wanted)
        variables[name] = (dims, array)
    return variables


# HDF5 strings end at a NUL. U+FFFF is a noncharacter, which Unicode reserves for uses like this one.
def _escaped(texts: np.ndarray) -> np.ndarray:
    return _swapped(texts.astype(object), ("\uffff", "\uffff1"), ("\x00", "\uffff0"))


def _unescaped(texts: np.ndarray) -> np.ndarray:
    return _swapped(texts, ("\uffff0", "\x00"), ("\uffff1", "\uffff"))


def _swapped(texts: np.ndarray, *swaps: tuple[str, str]) -> np.ndarray:
    for old, new in swaps:
        if old in "".join(texts.flat):
            texts = np.frompyfunc(str.replace, 3, 1)(texts, np.array(old, object), np.array(new, object))
    return texts
