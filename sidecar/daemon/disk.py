"""Decides which input may go, once it is counted and saved, and reports where freeing it fails."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from sidecar.formats import registry
from sidecar.inputs import reclaim
from sidecar.inputs.tracked import TrackedFile
from sidecar.logs import log
from sidecar.pipeline.ingest import Ingest
from sidecar.probe.spool import is_being_written
from sidecar.store.totals import Store

RETRY_SECONDS = 60
SHRINK_FROM_BYTES = 64 << 30
# Without holes, only truncation frees space, and no system call makes that safe from a write in the same
# microsecond. So it waits for a silent writer, for as long as the disk can afford that.
EMPTY_FROM_BYTES = 32 << 20
SILENT_SECONDS = 1
MAX_WAITING_FACTOR = 3
# Refused profiles are kept for a look at what went wrong: the newest few, and any that may yet grow.
MAX_REFUSED_FILES = 8
MAX_REFUSED_BYTES = 128 << 20
REFUSED_GRACE_SECONDS = 30
HANDOVER_SECONDS = 30  # for the next segment to take over an unfinished report


class _Attempts(Struct):
    failed_at: float | None = None
    has_no_holes: bool = False
    shrunk_at: float | None = None
    shrunk_from: int = 0


class Reclaimer:
    def __init__(
        self, ingest: Ingest, store: Store, save: Callable[[], bool], clock: Callable[[], float]
    ) -> None:
        self._ingest = ingest
        self._files = ingest.files
        self._store = store
        self._save = save
        self._clock = clock
        self._attempts: dict[TrackedFile, _Attempts] = {}

    def free(self) -> bool:
        """Call this right after saving. True if there is something new to save."""
        self._attempts = {
            file: tried for file, tried in self._attempts.items() if file in self._files.activity
        }
        due = [(file, way) for file, way in self._due() if not self._is_resting(file)]
        for file, way in due:
            with self._reporting(file):
                self._store.count("opwatch_bytes_reclaimed", file.source, by=way(file))
        return bool(due)

    def empty_logs_without_holes(self) -> bool:
        """Call this whenever all input has been read. True if a log was emptied, which must be saved."""
        freed = 0
        for file, tried in self._attempts.items():
            if tried.has_no_holes and file in self._files.activity and self._may_be_emptied(file):
                with self._reporting(file):
                    freed += (size := reclaim.empty(file, self._files.handles.open(file)))
                    self._store.count("opwatch_bytes_reclaimed", file.source, by=size)
        return freed > 0

    def _may_be_emptied(self, file: TrackedFile) -> bool:
        is_silent = self._quiet_for(file) >= SILENT_SECONDS
        return file.size >= EMPTY_FROM_BYTES * (1 if is_silent else MAX_WAITING_FACTOR)

    def _due(self) -> Iterator[tuple[TrackedFile, Callable[[TrackedFile], int]]]:
        """A stranger's file that a pattern happens to match is left alone."""
        refused = []
        for file, activity in self._files.activity.items():
            if file.kind == "profile" and file.examined and activity.matched:
                if file.digest:
                    yield file, self._remove_profile
                elif file.refused:
                    refused.append(file)
            elif file.is_segment:
                if activity.matched and self._is_finished(file):
                    yield file, self._remove_segment
            elif file.kind == "text" and reclaim.punchable_end(file) and self._ingest.is_log(file):
                yield file, self._punch
        kept_bytes = 0
        for rank, file in enumerate(
            sorted(refused, key=lambda file: (file.examined or ())[1:], reverse=True)
        ):
            kept_bytes += file.size
            too_many = rank >= MAX_REFUSED_FILES or (rank and kept_bytes > MAX_REFUSED_BYTES)
            if too_many and self._quiet_for(file) >= REFUSED_GRACE_SECONDS:
                yield file, self._remove_refused

    def _remove_profile(self, file: TrackedFile) -> int:
        return reclaim.remove_profile(file, registry.is_second_copy)

    def _remove_refused(self, file: TrackedFile) -> int:
        if registry.profile_format(os.pread(self._files.handles.open(file), registry.HEAD_BYTES, 0)):
            return self._remove_profile(file)
        file.refused = False  # it only has a profile's name
        return 0

    def _remove_segment(self, file: TrackedFile) -> int:
        os.unlink(file.name)
        self._files.forget(file)
        return file.size

    def _punch(self, file: TrackedFile) -> int:
        tried, descriptor = self._attempts.setdefault(file, _Attempts()), self._files.handles.open(file)
        try:
            freed = reclaim.punch(file, descriptor)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS):
                raise
            tried.has_no_holes = True
            if file.size >= (MAX_WAITING_FACTOR + 1) * EMPTY_FROM_BYTES:
                raise
            return 0
        if file.size >= SHRINK_FROM_BYTES:
            self._shrink(file, descriptor, tried)
        return freed

    def _shrink(self, file: TrackedFile, descriptor: int, tried: _Attempts) -> None:
        if tried.shrunk_at is not None and self._clock() - tried.shrunk_at < RETRY_SECONDS:
            if file.size >= tried.shrunk_from > 0:
                tried.shrunk_at = float("inf")
                raise OSError(errno.EFBIG, "its writer does not append; open it with >> and not with >")
            return
        size, tried.shrunk_at = file.size, self._clock()
        removed = reclaim.shrink(file, descriptor, self._save)
        tried.shrunk_from = size if removed >= SHRINK_FROM_BYTES // 2 else 0

    def _is_finished(self, segment: TrackedFile) -> bool:
        """An empty one may be about to be locked, and a cut-off last line is given up only after a while."""
        try:
            descriptor = self._files.handles.open(segment)
            if self._files.is_due(segment) or is_being_written(descriptor):
                return False
            size = os.fstat(descriptor).st_size
        except OSError:
            return False
        settled = size == segment.size and self._quiet_for(segment) >= HANDOVER_SECONDS
        return settled or (0 < size == segment.position.offset and not segment.text.held)

    def _quiet_for(self, file: TrackedFile) -> float:
        return self._clock() - self._files.activity[file].changed_at

    def _is_resting(self, file: TrackedFile) -> bool:
        failed_at = self._attempts.get(file, _Attempts()).failed_at
        return failed_at is not None and self._clock() - failed_at < RETRY_SECONDS

    @contextmanager
    def _reporting(self, file: TrackedFile) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            tried = self._attempts.setdefault(file, _Attempts())
            if tried.failed_at is None:
                log.error("cannot reclaim this file's space", file=file.name, cause=error.strerror)
            tried.failed_at = self._clock()
            self._store.count("opwatch_reclaim_errors", file.source)
