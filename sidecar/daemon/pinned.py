"""Keeps a pinned baseline file in force, through changes and bad versions."""

import os

from sidecar.errors import UserError
from sidecar.logs import log
from sidecar.pipeline.rounds import Rounds
from sidecar.store import baseline_file
from sidecar.store.totals import Store


class PinnedBaseline:
    def __init__(self, path: str, store: Store, rounds: Rounds) -> None:
        self.usable = False
        self._path = path
        self._store = store
        self._rounds = rounds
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
            baseline = baseline_file.load(self._path)
        except UserError as error:
            kept = "the previous one" if self._rounds.pinned else "learned baselines"
            log.error(f"cannot use the baseline file; going on with {kept}", cause=error)
            self._store.count("opwatch_baseline_errors")
            return
        self.usable = True
        self._rounds.pin(baseline)
        log.info("baseline pinned", file=self._path, kernels=len(baseline.times))
