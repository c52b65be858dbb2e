"""Getting at a file's bytes, through any compression, within a limit."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa

from bayesrec.data.ids import quote_some
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import format_size, require_memory

# An archive may unpack to ALWAYS_UNPACKED bytes, or to MAX_RATIO times its own size up to MAX_UNPACKED.
ALWAYS_UNPACKED, MAX_RATIO, MAX_UNPACKED = 200_000_000, 100, 4_000_000_000
_OPENERS: dict[tuple[bytes, ...], Callable[..., Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
    (b"\x28\xb5\x2f\xfd",): lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for some bad offsets.
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class File(NamedTuple):
    """A file's name and its unpacked bytes."""

    name: str
    content: bytes

    def text(self, encoding: str) -> str:
        """Return the text. Bytes that don't decode are an `InputError`."""
        try:
            return self.content.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as problem:
            row = self.content.count(b"\n", 0, getattr(problem, "start", 0)) + 1
            cause = f"{self.name}, row {row}: these bytes are not {encoding} text. Name the file's encoding, "
        except (LookupError, TypeError):
            cause = f"{encoding!r} is no encoding. Name one, "
        raise InputError(cause, "such as gbk, latin-1 or utf-16, with ", Keyword("encoding"), ".")


def unpacked(path: str | os.PathLike) -> File:
    """Return the file at `path`, unpacked. ``archive.zip/ratings.csv`` names one file of several."""
    name, member = os.path.expanduser(path), None
    try:
        archive = next((parent for parent in Path(name).parents if parent.is_file()), None)
        if archive is not None and zipfile.is_zipfile(archive):
            name, member = str(archive), Path(name).relative_to(archive).as_posix()
        require_memory(2 * os.path.getsize(name), f"Reading {name}", "Read a part of it.")
        file = File(name, Path(name).read_bytes())
    except OSError as problem:
        raise InputError(f"{name}: {problem.strerror}. Give the path of a readable file.") from None
    with _unpacking(name):
        if file.content.startswith(b"PK\x03\x04"):
            return _from_zip(file, member)
        opener = next((opener for marks, opener in _OPENERS.items() if file.content.startswith(marks)), None)
        return file if opener is None else File(name, _within_limit(file, opener(io.BytesIO(file.content))))


def files_in(path: str | os.PathLike) -> dict[str, File] | None:
    """Return the visible files of a folder or tar archive by relative path, or None if `path` is neither."""
    folder = Path(path).expanduser()
    with _unpacking(str(path)):
        if folder.is_dir():
            paths = filter(Path.is_file, folder.rglob("*"))
            readers: Any = {one.relative_to(folder).as_posix(): one.read_bytes for one in paths}
        elif {".tar", ".tgz"} & set(folder.suffixes):
            tar: Any = tarfile.TarFile(fileobj=io.BytesIO(unpacked(path).content))
            readers = {
                one.name: tar.extractfile(one).read for one in tar if one.isfile() and not one.issparse()
            }
        else:
            return None
        names = sorted(name for name in readers if not any(part[0] == "." for part in Path(name).parts))
        if not names:
            raise InputError(f"{path}: there are no files in it.")
        return {name: File(f"{path}/{name}", readers[name]()) for name in names}


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, tarfile.TarError) as problem:
        raise InputError(f"{name}: the archive can't be unpacked ({problem}). Get a new copy.") from None


def _from_zip(file: File, wanted: str | None) -> File:
    archive = zipfile.ZipFile(io.BytesIO(file.content))
    if "xl/workbook.xml" in archive.namelist():
        _require_within_limit(file, sum(member.file_size for member in archive.infolist()))
        return file
    paths = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
    names = [str(path) for path in paths if not path.name.lower().startswith((".", "readme", "license"))]
    matches = [name for name in names if wanted in (None, name, PurePosixPath(name).name)]
    if len(matches) != 1:
        raise InputError(
            f"{file.name}: the archive holds {quote_some(names, 8) or 'no table'}. Add the name of one of "
            f"its files to the path, as in {file.name}/{names[0] if names else 'ratings.csv'}."
        )
    return File(f"{file.name}/{matches[0]}", _within_limit(file, archive.open(matches[0])))


def _within_limit(file: File, stream: IO[bytes]) -> bytes:
    """Count while unpacking, since a declared size can't be trusted."""
    content = io.BytesIO()
    while block := stream.read(2**24):
        content.write(block)
        _require_within_limit(file, content.tell())
    return content.getvalue()


def _require_within_limit(file: File, n_bytes: int) -> None:
    limit = min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_RATIO * len(file.content)))
    remedy = "If you trust it, unpack it yourself and read the plain file."
    if n_bytes > limit:
        raise InputError(
            f"{file.name}: the archive unpacks to at least {format_size(n_bytes)}, and the limit for one of "
            f"its size is {format_size(limit)}. {remedy}"
        )
    require_memory(2 * n_bytes, f"Unpacking {file.name}", remedy)
