"""Reads one file from a remembered position, and notices when it is no longer the same file.

The offset is always at the start of a line: an unfinished line stays on disk and is read again.
An inode number is no identity, since file systems reuse it at once and `app > log` keeps it. So each
read also checks the bytes just before the offset, and the start of the file.
"""

import errno
import fcntl
import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

from sidecar.inputs.discovery import FileId, file_id
from sidecar.inputs.envelopes import MAX_LINE_BYTES

BLOCK_BYTES = MAX_LINE_BYTES
MARK_BYTES = 2048  # more than oneDNN's banner, which is the same in every run
_FS_IOC_GETVERSION = 0x80087601


class Position(Struct, frozen=True, omit_defaults=True):
    offset: int = 0
    head_checksum: int = 0  # of the first MARK_BYTES that were read
    mark_checksum: int = 0  # of the last MARK_BYTES that were read
    skipping: bool = False  # inside a line that is being left out


class Block(NamedTuple):
    lines: bytes = b""
    more: bool = False  # another read may find more at once
    overlong: bool = False  # a line was given up


def open_regular(path: str | bytes, expected: FileId) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # never wait on a FIFO put in its place
    status = os.fstat(descriptor)
    if file_id(status) != expected or not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "replaced by another file")
    return descriptor


def generation(descriptor: int) -> int:
    """Tells apart files that got the same inode number. 0 where the file system keeps none."""
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8)), sys.byteorder)
    except OSError:
        return 0


def same_head(descriptor: int, position: Position) -> bool:
    size = min(position.offset, MARK_BYTES)
    head = os.pread(descriptor, size, 0)
    return crc32(head) == position.head_checksum or head == bytes(size)  # reclaiming leaves NULs


def continues(descriptor: int, position: Position) -> bool:
    """Whether this file holds what was read up to the position."""
    return _read_from(descriptor, position, 0) is not None


def at_end(descriptor: int) -> Position:
    size = os.fstat(descriptor).st_size
    length = min(size, MARK_BYTES)
    head, mark = os.pread(descriptor, length, 0), os.pread(descriptor, length, size - length)
    return Position(size, crc32(head), crc32(mark), skipping=mark[-1:] not in (b"", b"\n"))


def next_data(descriptor: int, offset: int) -> int:
    """The offset itself, or the end of the hole that it lies in."""
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError:  # nothing but hole up to the end, unless the file has just grown
        size = os.fstat(descriptor).st_size
        with suppress(OSError):
            return os.lseek(descriptor, offset, os.SEEK_DATA)
        return max(offset, size)


def read(descriptor: int, position: Position) -> tuple[Block, Position] | None:
    """The next whole lines and the position after them, or None if the file was emptied or rewritten."""
    data = _read_from(descriptor, position, BLOCK_BYTES)
    if data is None:
        return None
    start = min(position.offset, MARK_BYTES)
    full = len(data) - start == BLOCK_BYTES
    if data.startswith(b"\0", start):
        return _skip_hole(descriptor, position, data, full)
    if position.skipping:
        end = data.find(b"\n", start) + 1
        return Block(more=full or end > 0), _advance(position, data, end or len(data), skipping=not end)
    if end := data.rfind(b"\n", start) + 1:
        return Block(data[start:end], more=full), _advance(position, data, end)
    if full:
        # A line that runs into a hole has ended there; any other goes on.
        return Block(more=True, overlong=True), _advance(position, data, len(data), skipping=data[-1] != 0)
    return Block(), position


def _read_from(descriptor: int, position: Position, size: int) -> bytes | None:
    """The mark and what follows it, in one read, so that no truncation can fall between the two."""
    length = min(position.offset, MARK_BYTES)
    data = os.pread(descriptor, length + size, position.offset - length)
    intact = len(data) >= length and crc32(data[:length]) == position.mark_checksum
    return data if intact and same_head(descriptor, position) else None


def _advance(position: Position, data: bytes, end: int, skipping: bool = False) -> Position:
    head = crc32(data[: min(end, MARK_BYTES)]) if position.offset < MARK_BYTES else position.head_checksum
    offset = position.offset + end - min(position.offset, MARK_BYTES)
    return Position(offset, head, crc32(data[max(0, end - MARK_BYTES) : end]), skipping)


def _skip_hole(descriptor: int, position: Position, data: bytes, full: bool) -> tuple[Block, Position]:
    """Holes come from reclaiming, and from truncation under a writer that does not append."""
    if text := data[min(position.offset, MARK_BYTES) :].lstrip(b"\0"):
        return Block(more=True), _advance(position, data, len(data) - len(text), position.skipping)
    if not full:
        return Block(), position
    position = _advance(position, data, len(data))
    offset = next_data(descriptor, position.offset)
    return Block(more=True), Position(offset, position.head_checksum, position.mark_checksum)
