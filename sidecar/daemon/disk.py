"""Frees the space of files that are counted and saved, and reports where that fails."""

from collections.abc import Callable, Iterable

import structlog

from sidecar.formats.registry import is_second_copy
from sidecar.inputs import reclaim
from sidecar.inputs.files import FileSet
from sidecar.inputs.tracked import TrackedFile
from sidecar.store.totals import Store

RETRY_SECONDS = 60

log = structlog.get_logger()


class Reclaimer:
    def __init__(self, files: FileSet, store: Store, clock: Callable[[], float]) -> None:
        self._files = files
        self._store = store
        self._clock = clock
        self._failed_at: dict[TrackedFile, float] = {}

    def free(self, saved: Iterable[TrackedFile]) -> bool:
        """True if any counter may have moved."""
        self._failed_at = {file: at for file, at in self._failed_at.items() if file in self._files.activity}
        resting = {file for file, at in self._failed_at.items() if self._clock() - at < RETRY_SECONDS}
        due = [file for file in saved if file not in resting]
        for file in due:
            try:
                self._store.count("opwatch_bytes_reclaimed", file.source, by=self._free(file))
                self._failed_at.pop(file, None)
            except FileNotFoundError:
                continue
            except OSError as error:
                if file not in self._failed_at:
                    log.error("cannot reclaim this file's space", file=file.name, cause=error.strerror)
                self._failed_at[file] = self._clock()
                self._store.count("opwatch_reclaim_errors", file.source)
        return bool(due)

    def _free(self, file: TrackedFile) -> int:
        if file.kind == "profile":
            return reclaim.remove_profile(file, is_second_copy)
        return reclaim.punch(file, self._files.handles.open(file))
