"""Reads finished files, folders and standard input."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, BinaryIO, cast

import click

from sidecar.errors import UserError, printable
from sidecar.formats import registry
from sidecar.formats.base import ProfileError
from sidecar.formats.sink import MAX_CACHE_BYTES, Sink
from sidecar.formats.text import TextReader
from sidecar.formats.whole_file import open_profile
from sidecar.inputs import discovery
from sidecar.inputs.envelopes import MAX_LINE_BYTES, Partials, Unwrapper
from sidecar.model.records import clean
from sidecar.store.totals import Limits, Store

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SOURCE = "files"
MAX_PROFILE_BYTES = 16 << 30
PROGRESS_FROM_BYTES = 20 << 20
# Nothing is scraped here, so the caps only guard memory, and learning never stops.
LIMITS = Limits(max_samples=2_000_000, tracked_kernels=200_000, learn_executions=sys.maxsize)


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


def load(
    patterns: Sequence[str], limits: Limits = LIMITS, opened_first: io.BufferedReader | None = None
) -> Store:
    """`opened_first` is the only path, already open, since a pipe can be opened only once."""
    store, out, digests = Store(limits), Sink(), set[str]()
    paths = expand(patterns)
    for path in paths:
        with nullcontext(opened_first) if opened_first else opened(path) as file:
            try:
                if format := registry.profile_format(file.peek(registry.HEAD_BYTES)):
                    _read_profile(file, format, store, digests)
                elif not registry.is_second_copy(file.peek(registry.HEAD_BYTES)):
                    _read_text(path, file, out, store)
            except ProfileError as error:
                raise UserError(f"{path}: {error}") from None
    for (name, *labels), count in store.figures.items():
        if name == "opwatch_rejected":
            warn(f"skipped {count:.0f} as {labels[1]}")
    if not any(key[0].startswith("inference_") for key in store.figures) and not (
        store.ops.totals or digests
    ):
        raise UserError(
            f"nothing recognisable in {', '.join(patterns)}: no op timings of oneDNN, MKL, PPL.nn, libnd4j, "
            "TensorFlow, ONNX Runtime, PyTorch or benchdnn. docs/runtimes.md says how to switch them on"
        )
    return store


@contextmanager
def opened(path: str) -> Iterator[io.BufferedReader]:
    """A file or `-`, whose first `peek` is a whole head, with progress on a terminal if it is long."""
    try:
        with click.open_file(path, "rb") as file:
            size = 0 if path == "-" else os.path.getsize(path)
            hidden = size < PROGRESS_FROM_BYTES or not sys.stderr.isatty()
            with click.progressbar(length=size, label=clean(path), file=sys.stderr, hidden=hidden) as bar:
                yield io.BufferedReader(
                    _Metered(cast(io.BufferedReader, file), bar.update), registry.HEAD_BYTES
                )
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path}: damaged gzip stream: {error}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename or path}: {error.strerror}") from None


def unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(registry.GZIP_MAGIC) else file


def blocks_of_lines(path: str, file: io.BufferedReader) -> Iterator[tuple[list[bytes], bool]]:
    """The application's lines, and whether they are a last line that had no newline."""
    content = unpacked(file)
    unwrapper = Unwrapper(Partials())
    unfinished, skipping = b"", False
    try:
        while data := content.read1(MAX_LINE_BYTES):
            if skipping:
                _, newline, data = data.partition(b"\n")
                skipping = not newline
            whole, newline, unfinished = (unfinished + data).lstrip(b"\0").rpartition(b"\n")
            yield unwrapper.lines(whole + newline), False
            if len(unfinished) > MAX_LINE_BYTES:
                unwrapper.overlong_lines += 1
                unfinished, skipping = b"", True
    except EOFError:
        warn(f"{path}: the gzip stream ends early")
    last = unwrapper.lines(unfinished + b"\n") if unfinished.strip() else []
    yield [*last, *(piece + b"\n" for piece in unwrapper.partials.pieces.values() if piece)], True
    if unwrapper.overlong_lines:
        warn(f"{path}: skipped {unwrapper.overlong_lines} lines of more than {MAX_LINE_BYTES} bytes")


def expand(patterns: Sequence[str]) -> list[str]:
    paths: dict[object, str] = {}
    for pattern in patterns:
        found: dict[object, str] = {
            discovery.file_id(entry.status): entry.path for entry in discovery.expand(pattern)
        }
        if not found and os.path.isdir(pattern):
            raise UserError(f"{pattern}: the folder holds no files")
        paths |= found or {pattern: pattern}  # a pipe, `-`, or missing
    return list(paths.values())


def _read_text(path: str, file: io.BufferedReader, out: Sink, store: Store) -> None:
    reader = TextReader(out)
    for lines, unfinished in blocks_of_lines(path, file):
        rest = reader.read(lines)
        if unfinished and lines != rest:
            warn(f"{path}: the last line has no newline and may be cut short; it counts if it parses")
        store.add(SOURCE, out.collect(sum(map(len, lines))))
        if out.cache_bytes > MAX_CACHE_BYTES:
            store.add(SOURCE, out.drain())
            out.forget()
    reader.finish()
    store.add(SOURCE, out.drain())


def _read_profile(file: BinaryIO, format: registry.ProfileFormat, store: Store, digests: set[str]) -> None:
    with tempfile.SpooledTemporaryFile(8 << 20) as copy:
        if not file.seekable():
            shutil.copyfileobj(file, copy)
            file = cast(BinaryIO, copy)
        content, digest = open_profile(file, MAX_PROFILE_BYTES)
        if digest not in digests:
            digests.add(digest)
            store.add_report(SOURCE, format.runtime, format.load()(content, True))


class _Metered(io.RawIOBase):
    """Reports how far reading has got. Reads are whole, also from a pipe."""

    def __init__(self, file: io.BufferedReader, advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        before, after = self._file.tell(), self._file.seek(offset, whence)
        self._advance(after - before)
        return after

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._file.readinto(buffer)
        self._advance(count)
        return count
