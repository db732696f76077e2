"""Keeps a pinned baseline file in force, through changes and bad versions."""

import os

import structlog

from sidecar.errors import UserError
from sidecar.store import baseline_file
from sidecar.store.totals import Store

log = structlog.get_logger()


class PinnedBaseline:
    def __init__(self, path: str, store: Store) -> None:
        self.in_force: baseline_file.Baseline | None = None
        self.usable = False
        self._path = path
        self._store = store
        self._seen: tuple[int, ...] | None = None
        store.count("opwatch_baseline_errors", by=0)

    def refresh(self) -> None:
        """Called on a timer: a ConfigMap swap raises no event that names the file."""
        try:
            status = os.stat(self._path)
            seen: tuple[int, ...] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError:
            seen = ()
        if seen == self._seen:
            return
        self._seen, self.usable = seen, False
        try:
            self.in_force = baseline_file.load(self._path)
        except UserError as error:
            kept = "the previous one" if self.in_force else "learned baselines"
            log.error(f"cannot use the baseline file; going on with {kept}", cause=error)
            self._store.count("opwatch_baseline_errors")
            return
        self.usable = True
        self._store.kernels.pinned = {entry.id: entry.mean_seconds for entry in self.in_force.kernels}
        log.info("baseline pinned", file=self._path, kernels=len(self.in_force.kernels))
