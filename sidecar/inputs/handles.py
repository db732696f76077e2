"""Keeps the number of open input files under a cap."""

import os
import resource

from sidecar.inputs import tail
from sidecar.inputs.tracked import TrackedFile

MAX_OPEN_FILES = 128


class Handles:
    def __init__(self) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = MAX_OPEN_FILES if allowed < 0 else max(1, min(MAX_OPEN_FILES, allowed // 4))
        self._open: dict[TrackedFile, int] = {}  # least recently used first

    def __contains__(self, file: TrackedFile) -> bool:
        return file in self._open

    def open(self, file: TrackedFile) -> int:
        descriptor = self._open.pop(file, None)
        if descriptor is None:
            descriptor = tail.open_regular(file.path, file.id)
            if len(self._open) >= self._limit:
                self.close(next(iter(self._open)))
        self._open[file] = descriptor
        return descriptor

    def status(self, file: TrackedFile) -> os.stat_result:
        """An open file is followed wherever it is moved."""
        return os.fstat(self._open[file]) if file in self._open else os.stat(file.path)

    def close(self, file: TrackedFile) -> None:
        if file in self._open:
            os.close(self._open.pop(file))
