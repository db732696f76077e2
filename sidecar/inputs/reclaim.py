"""Frees the disk space of input, under a writer that notices nothing."""

import ctypes
import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice

from msgspec.structs import replace

from sidecar.inputs import tail
from sidecar.inputs.discovery import file_id
from sidecar.inputs.tracked import TrackedFile, signature

MIN_PUNCH_BYTES = 256 << 10
MIN_CUT_OUT_BYTES = 1 << 20
MAX_CUT_OUTS = 256  # at one time, since each makes the writer wait a moment
_PAGE_BYTES = 4096
_PUNCH_HOLE_KEEP_SIZE = 3
_COLLAPSE_RANGE = 8
_LIBC = ctypes.CDLL(None, use_errno=True)
_CAPTURE_FOLDER = re.compile(r"\d{4}(_\d\d){5}")  # TensorFlow makes one per profile


def punchable_end(file: TrackedFile) -> int:
    """0 until it is worth a try. The mark before the offset is kept: it is the file's identity."""
    end = min(file.position.offset - tail.MARK_BYTES, file.text.passed) // _PAGE_BYTES * _PAGE_BYTES
    return end if end - file.text.reclaimed >= MIN_PUNCH_BYTES else 0


def punch(file: TrackedFile, descriptor: int) -> int:
    """Turn the spent ranges into holes, and return the bytes freed. Size and offsets stay."""
    text, limit, freed = file.text, punchable_end(file), 0
    with _for_writing(descriptor) as writable:
        if not tail.continues(descriptor, file.position):
            return 0
        for start, end in text.spent:
            # The head also identifies the file, so it is kept whole or goes whole.
            start, end = start and max(start, tail.MARK_BYTES), min(end, limit)
            if end > max(start, text.reclaimed, tail.MARK_BYTES):
                _fallocate(writable, _PUNCH_HOLE_KEEP_SIZE, start, end)
                freed += end - max(start, text.reclaimed)
    text.spent, text.reclaimed = [(start, end) for start, end in text.spent if end >= limit], limit
    return freed


def shrink(file: TrackedFile, descriptor: int, save: Callable[[], bool]) -> int:
    """Cut holes out of the file, which ext4 lets grow to 16 TiB only. Return the bytes removed.

    That moves every later offset. The possible moves are saved first, for `follow_shrinking`.
    """
    holes = list(islice(_holes(descriptor, file.text.reclaimed), MAX_CUT_OUTS))[::-1]
    file.text.shifts, removed = list(accumulate(end - start for start, end in holes)), 0
    try:
        with _for_writing(descriptor) as writable:
            for start, end in holes if holes and save() else ():
                _fallocate(writable, _COLLAPSE_RANGE, start, end)
                removed += end - start
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # tmpfs cannot, and has no limit within reach
            raise
    finally:
        file.shift(removed)
        file.text.shifts = []
    return removed


def follow_shrinking(file: TrackedFile, descriptor: int) -> bool:
    """Find the position again, if we were killed between shrinking a file and saving that."""
    shifts, file.text.shifts = file.text.shifts, []
    for shift in shifts:
        if tail.continues(descriptor, replace(file.position, offset=file.position.offset - shift)):
            file.shift(shift)
            return True
    return False


def empty(file: TrackedFile, descriptor: int) -> int:
    """For file systems without holes: truncate the file if all of it is spent at this very moment."""
    text, end = file.text, file.position.offset
    if text.spent != [(0, end)]:
        return 0
    with _for_writing(descriptor) as writable:
        if not tail.continues(descriptor, file.position) or os.fstat(writable).st_size != end:
            return 0
        os.ftruncate(writable, 0)
    file.position, file.size, text.spent, text.passed, text.reclaimed = tail.Position(), 0, [], 0, 0
    return end


def remove_profile(file: TrackedFile, is_second_copy: Callable[[bytes], bool]) -> int:
    """Remove a profile, unless its path has new content by now."""
    status = os.stat(file.name)
    if file_id(status) != file.id or signature(status) != file.examined:
        return 0
    os.unlink(file.name)
    folder = os.path.dirname(file.name)
    if _CAPTURE_FOLDER.fullmatch(os.path.basename(folder)):
        beside = file.name.removesuffix(".xplane.pb") + ".trace.json.gz"
        with (
            suppress(OSError),
            open(beside, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as copy,
        ):
            if is_second_copy(copy.read(_PAGE_BYTES) or b""):
                os.unlink(beside)
        with suppress(OSError):
            os.rmdir(folder)
    return status.st_size


def _holes(descriptor: int, before: int) -> Iterator[tuple[int, int]]:
    start = _PAGE_BYTES  # the head stays as it is
    while start < before and (start := os.lseek(descriptor, start, os.SEEK_HOLE)) < before:
        end = min(tail.next_data(descriptor, start), before)
        if end - start >= MIN_CUT_OUT_BYTES:
            yield start, end
        start = end


@contextmanager
def _for_writing(descriptor: int) -> Iterator[int]:
    writable = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY)  # this very file, whatever its name now
    try:
        yield writable
    finally:
        os.close(writable)


def _fallocate(descriptor: int, mode: int, start: int, end: int) -> None:
    if _LIBC.fallocate(descriptor, mode, ctypes.c_int64(start), ctypes.c_int64(end - start)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
