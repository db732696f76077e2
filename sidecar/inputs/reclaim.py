"""Frees disk space that holds only what was counted and saved."""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import suppress

from sidecar.inputs import tail
from sidecar.inputs.discovery import file_id
from sidecar.inputs.tracked import TrackedFile, signature

MIN_PUNCH_BYTES = 256 << 10
_PAGE_BYTES = 4096
_PUNCH_HOLE_KEEP_SIZE = 3
_CAPTURE_FOLDER = re.compile(r"\d{4}(_\d\d){5}")  # TensorFlow makes one per profile


def punchable_bytes(file: TrackedFile) -> int:
    """The mark before the offset is kept: it is the file's identity."""
    end = (file.position.offset - tail.MARK_BYTES) // _PAGE_BYTES * _PAGE_BYTES
    return end - file.reclaimed if end - file.reclaimed >= MIN_PUNCH_BYTES else 0


def punch(file: TrackedFile, descriptor: int) -> int:
    """Punch a hole behind the position. Size and offsets stay, so a live writer notices nothing."""
    end = file.reclaimed + punchable_bytes(file)
    writable = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY)  # this very file, whatever its name now
    try:
        if not tail.continues(descriptor, file.position):
            return 0
        # From 0, not from the last punch: that is as cheap, and right after an unnoticed truncation too.
        _fallocate(writable, end)
    finally:
        os.close(writable)
    freed, file.reclaimed = end - file.reclaimed, end
    return freed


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


def _fallocate(descriptor: int, length: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.fallocate(descriptor, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
