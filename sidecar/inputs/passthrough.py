"""Copies what is not a timing line from the input files to stdout, byte for byte.

Each file has an offset of its own for this, so what stdout has not yet taken simply stays on disk.
"""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from msgspec import Struct

from sidecar.inputs import copies, tail
from sidecar.inputs.discovery import original_of
from sidecar.inputs.files import FileSet
from sidecar.inputs.tracked import TextState, TrackedFile
from sidecar.relay import splitting
from sidecar.relay.splitting import To

QUIET_SECONDS = 0.5  # how long a line without an end waits for one
RETRY_SECONDS = 1


class _Job(Struct):
    """One block of a file. Lengths are in bytes of the file, timing lines included."""

    text: TextState
    writes: list[tuple[bytes, int]]  # each with the length that is done once it is written
    length: int
    done: int = 0  # the writing thread sets this
    collected: int = 0


class Passthrough:
    def __init__(self, files: FileSet, wake: Callable[[], None], clock: Callable[[], float]) -> None:
        self._files = files
        self._wake = wake
        self._clock = clock
        self._waiting: dict[TrackedFile, None] = {}  # an ordered set: files take turns
        self._job: _Job | None = None
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        threading.Thread(target=self._write_forever, name="passthrough", daemon=True).start()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._job)

    def __contains__(self, file: TrackedFile) -> bool:
        return file in self._waiting

    def offer(self, file: TrackedFile) -> None:
        if file.size > file.text.passed:
            self._waiting.setdefault(file)

    def lag(self) -> Iterator[tuple[str, int]]:
        return ((file.source, max(0, file.size - file.text.passed)) for file in self._waiting)

    def losses(self) -> Iterator[tuple[str, int]]:
        """What was truncated away or deleted before its turn, by source. Each is told once."""
        for file in [file for file in self._waiting if file not in self._files.activity]:
            del self._waiting[file]
            yield file.source, max(0, file.size - file.text.passed)
        for cut in copies.abandoned(self._files.cuts):
            if cut.source and (lost := cut.position.offset - cut.text.passed) > 0:
                cut.text.passed += lost
                yield cut.source, lost

    def collect(self) -> None:
        """Note how far the writing has got."""
        if job := self._job:
            done, text = job.done, job.text
            text.spend(text.passed, text.passed + done - job.collected)
            text.passed, job.collected = text.passed + done - job.collected, done
            if done == job.length:
                self._job = None

    def step(self) -> bool:
        """Hand one block to the writing thread. True if there may be more to do at once."""
        self.collect()
        for file in [] if self._job else list(self._waiting):
            if file in self._files.activity and not self._follows_another(file):
                try:
                    if self._start(file):
                        return self._job is None
                except OSError as error:
                    self._files.fail(file, error)
        return False

    def _follows_another(self, file: TrackedFile) -> bool:
        """The parts of a rotated log go in the order in which they were found."""
        log = original_of(file.name) or file.name
        parts = [other for other in self._waiting if (original_of(other.name) or other.name) == log]
        return (
            len(parts) > 1 and next((one for one in self._files.activity if one in parts), file) is not file
        )

    def _start(self, file: TrackedFile) -> bool:
        activity, text = self._files.activity[file], file.text
        descriptor = self._files.handles.open(file)
        hole, data = _read(descriptor, text.passed)
        if file.kind != "text" or activity.failing or not tail.continues(descriptor, file.position):
            del self._waiting[file]  # it is offered again once it has been read anew
            return False
        quiet = self._clock() - activity.changed_at >= QUIET_SECONDS
        end = splitting.undecided_from(data)
        if not quiet and len(data) < tail.BLOCK_BYTES:
            end = data.rfind(b"\n") + 1
        elif quiet and len(data) < tail.BLOCK_BYTES and not splitting.starts_a_timing(data[end:]):
            end = len(data)
        if not hole + end:
            if quiet or not data:
                del self._waiting[file]
            return False
        self._waiting[file] = self._waiting.pop(file)
        self._job = job = _Job(text, list(_writes(data, end, hole)), hole + end)
        if job.writes:
            self._jobs.put(job)
        else:
            job.done = job.length
            self.collect()
        return True

    def _write_forever(self) -> None:
        while job := self._jobs.get():
            for output, done in job.writes:
                while output:
                    output = output[_write(output) :]
                job.done = done
            job.done = job.length
            self._wake()


def _read(descriptor: int, offset: int) -> tuple[int, bytes]:
    """The length of the hole at the offset, and the block after it. Other NULs are output."""
    start = tail.next_data(descriptor, offset)
    data = os.pread(descriptor, tail.BLOCK_BYTES, start)
    if data:
        data = data[: os.lseek(descriptor, start, os.SEEK_HOLE) - start]
    text = data.lstrip(b"\0") if start > offset else data
    return start - offset + len(data) - len(text), text


def _writes(data: bytes, end: int, hole: int) -> Iterator[tuple[bytes, int]]:
    """A pipe takes a write of this size whole or not at all, so the offset is exact when we stop."""
    for to, start, stop in splitting.split(data, end):
        if To.OUTPUT in to:
            for first in range(start, stop, select.PIPE_BUF):
                last = min(stop, first + select.PIPE_BUF)
                yield data[first:last], hole + last


def _write(output: bytes) -> int:
    try:
        return os.write(1, output)
    except BlockingIOError:
        select.select([], [1], [])
    except OSError:
        time.sleep(RETRY_SECONDS)
    return 0
