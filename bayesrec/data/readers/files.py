"""Getting at a file's bytes, through any compression, within a limit."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bayesrec.data.ids import quote_some
from bayesrec.errors import InputError, Keyword
from bayesrec.runtime.limits import format_size, require_memory

# An archive may unpack to ALWAYS_UNPACKED bytes, or to MAX_RATIO times its own size up to MAX_UNPACKED.
ALWAYS_UNPACKED = 200_000_000
MAX_RATIO = 100
MAX_UNPACKED = 4_000_000_000

_OPENERS: dict[tuple[bytes, ...], Callable[..., Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for some bad offsets.
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class File:
    """A file that can be read more than once: from disk, or from `content` if it had to be unpacked."""

    name: str
    content: bytes | None = None

    def open(self) -> IO[bytes]:
        """Open the bytes."""
        return open(self.name, "rb") if self.content is None else io.BytesIO(self.content)

    def start(self, size: int = 512) -> bytes:
        """Return the first bytes."""
        with self.open() as stream:
            return stream.read(size)

    @property
    def size(self) -> int:
        """The number of bytes."""
        return os.path.getsize(self.name) if self.content is None else len(self.content)

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Open the text, with its line endings as they are. Bytes that don't decode are an `InputError`."""
        try:
            codec = "utf-8-sig" if is_utf8(encoding) else encoding
            with io.TextIOWrapper(self.open(), codec, newline="") as stream:
                yield stream
        except UnicodeError as problem:
            raise InputError(
                f"{self.name}, row {self._first_undecodable_row(encoding)}: these bytes are not "
                f"{encoding} text ({getattr(problem, 'reason', problem)}). Name the file's encoding, "
                "such as ",
                Keyword("encoding", "gbk"),
                ", 'latin-1' or 'utf-16'.",
            ) from None

    def _first_undecodable_row(self, encoding: str) -> int:
        with self.open() as stream:
            content = stream.read()
        try:
            content.decode(encoding)
        except UnicodeDecodeError as problem:
            return content.count(b"\n", 0, problem.start) + 1
        return 1


def is_utf8(encoding: str) -> bool:
    """Tell whether `encoding` names UTF-8, and refuse it if it names no encoding."""
    try:
        return "é".encode(encoding, "replace").endswith("é".encode())
    except (LookupError, TypeError):
        raise InputError(
            Keyword("encoding", encoding), " is unknown. Try 'utf-8', 'gbk' or 'latin-1'."
        ) from None


def unpacked(path: str | os.PathLike) -> File:
    """Return the file at `path`, unpacked if it is gzip, bzip2, xz or a zip that is not a workbook.

    ``archive.zip/ratings.csv`` names one file of an archive that holds several.
    """
    name = os.path.expanduser(path)
    try:
        archive = next((parent for parent in Path(name).parents if parent.is_file()), None)
        if archive is not None and zipfile.is_zipfile(archive):
            return _from_zip(File(str(archive)), Path(name).relative_to(archive).as_posix())
        file = File(name, None if os.path.isfile(name) else Path(name).read_bytes())  # a pipe reads once
        start = file.start()
    except OSError as problem:
        raise InputError(f"{name}: {problem.strerror}. Give the path of a readable file.") from None
    if start.startswith(b"PK\x03\x04"):
        return _from_zip(file, None)
    for signatures, opener in _OPENERS.items():
        if start.startswith(signatures):
            with _unpacking(file), file.open() as packed, opener(packed) as stream:
                return File(name, _read_within_limit(file, stream))
    return file


@contextmanager
def _unpacking(file: File) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as problem:
        raise InputError(f"{file.name}: the archive can't be unpacked ({problem}). Get a new copy.") from None


def _from_zip(file: File, wanted: str | None) -> File:
    with _unpacking(file), file.open() as packed, zipfile.ZipFile(packed) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if any(member.filename == "xl/workbook.xml" for member in members):
            _require_within_limit(file, sum(member.file_size for member in members))
            return file
        names = [member.filename for member in members if not _is_aside(member.filename)]
        matches = [name for name in names if wanted in (None, name, PurePosixPath(name).name)]
        if len(matches) != 1:
            example = f", as in {file.name}/{names[0]}" if names else ""
            raise InputError(
                f"{file.name}: the archive holds {quote_some(names, 8) or 'no table'}. "
                f"Add the name of one of its files to the path{example}."
            )
        _require_within_limit(file, archive.getinfo(matches[0]).file_size)
        with archive.open(matches[0]) as stream:
            return File(f"{file.name}/{matches[0]}", _read_within_limit(file, stream))


def _is_aside(name: str) -> bool:
    return PurePosixPath(name).name.lower().startswith((".", "readme", "license"))


def _read_within_limit(file: File, stream: IO[bytes]) -> bytes:
    """Count while unpacking, since gzip and its kin don't declare a size that can be trusted."""
    content = io.BytesIO()
    while block := stream.read(2**24):
        content.write(block)
        _require_within_limit(file, content.tell())
    return content.getvalue()


def _require_within_limit(file: File, n_bytes: int) -> None:
    limit = min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_RATIO * file.size))
    remedy = "If you trust it, unpack it yourself and read the plain file."
    if n_bytes > limit:
        raise InputError(
            f"{file.name}: the archive unpacks to at least {format_size(n_bytes)}, and the limit for one of "
            f"its size is {format_size(limit)}. {remedy}"
        )
    require_memory(2 * n_bytes, f"Unpacking {file.name}", remedy)
