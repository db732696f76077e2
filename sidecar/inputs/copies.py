"""Recognises a file that repeats what was read under another name, as logrotate's `copytruncate` leaves."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from sidecar.inputs import tail
from sidecar.inputs.discovery import FileId, original_of
from sidecar.inputs.tracked import TextState, TrackedFile

MAX_CUTS = 16
MAX_ORIGINALS = 16
CUT_WAIT_SECONDS = 5
MAX_COPY_SECONDS = 600
QUICK_COPY_BYTES = 1 << 20


class Cut(msgspec.Struct):
    """Where reading stood when a file was found truncated."""

    id: FileId
    path: bytes
    position: tail.Position
    text: TextState
    noticed_ns: int
    source: str = ""


def record_cut(cuts: list[Cut], file: TrackedFile) -> None:
    cuts.append(Cut(file.id, file.path, file.position, file.text, time.time_ns(), file.source))
    del cuts[:-MAX_CUTS]


def resume(file: TrackedFile, descriptor: int, cuts: list[Cut]) -> bool:
    """If an unread file holds what was read before a cut, go on from there."""
    status = os.fstat(descriptor)
    for cut in reversed(cuts):
        if cut.id == file.id:
            # Rewritten with one more report. Other logs may well repeat themselves, and count again.
            possible = bool(cut.text.held)
        else:
            possible = status.st_mtime_ns <= cut.noticed_ns and not is_named_after(cut.path, file.path)
        if possible and tail.continues(descriptor, cut.position):
            file.position, file.text = cut.position, cut.text
        elif (
            possible
            and is_named_after(file.path, cut.path)
            and status.st_size < cut.position.offset
            and tail.same_head(descriptor, cut.position)
        ):
            file.position = tail.at_end(descriptor)  # we had read further than the copy got
            file.text.passed = min(cut.text.passed, file.position.offset)
        else:
            continue
        cuts.remove(cut)
        return True
    return False


def abandoned(cuts: list[Cut]) -> Iterator[Cut]:
    """Cuts whose copy would have turned up by now."""
    return (cut for cut in cuts if time.time_ns() - cut.noticed_ns > 2 * CUT_WAIT_SECONDS * 1e9)


def cut_may_follow(descriptor: int, waited_seconds: float) -> bool:
    """A file that starts like a live log is its copy only if that log is cut soon after."""
    status = os.fstat(descriptor)
    copying = status.st_size >= QUICK_COPY_BYTES and time.time() - status.st_mtime < CUT_WAIT_SECONDS
    return waited_seconds < (MAX_COPY_SECONDS if copying else CUT_WAIT_SECONDS)


def is_named_after(copy: bytes, original: bytes) -> bool:
    """True for `v.log.1`, `v.log.old`, `v.1.log` or `old/v-20270102.log` after `v.log`."""
    name, beginnings = os.path.basename(original), _beginnings(copy)
    if name in beginnings:
        return True
    is_a_rotation = original_of(os.fsdecode(name)) is not None  # `v.log.10` is not named after `v.log.9`
    return not is_a_rotation and len(os.path.basename(copy)) > len(name) and _stem(original) in beginnings


class Originals:
    """Finds the files that another one is named after."""

    def __init__(self, files: Iterable[TrackedFile]) -> None:
        self._by_stem = defaultdict(list)
        for file in files:
            if file.position.offset:
                # It may have been rotated since it was copied.
                for stem in {_stem(file.path), _stem(os.fsencode(original_of(file.name) or file.name))}:
                    self._by_stem[stem].append(file)

    def of(self, copy: TrackedFile) -> list[TrackedFile]:
        alike = [
            file for stem in _beginnings(copy.path) for file in self._by_stem.get(stem, [])[-MAX_ORIGINALS:]
        ]
        return [file for file in alike if file is not copy]


def _stem(path: bytes) -> bytes:
    return os.path.splitext(os.path.basename(path))[0]


def _beginnings(path: bytes) -> list[bytes]:
    name = os.path.basename(path)
    return [name[: separator.start()] for separator in re.finditer(rb"[._-]", name)]
