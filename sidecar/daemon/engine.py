"""Reads, saves and reclaims, in the order that makes each execution count once.

Two rules: a snapshot never shows more than is saved, and reclaiming never frees more than is saved.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from sidecar import __version__
from sidecar.config import Config
from sidecar.daemon.disk import Reclaimer
from sidecar.daemon.pinned import PinnedBaseline
from sidecar.daemon.state import State, StateFile, default_folder
from sidecar.inputs import process_memory
from sidecar.pipeline.ingest import Ingest
from sidecar.store import baseline_file
from sidecar.store.totals import SeriesKey, Store, Totals

POLL_SECONDS = 0.25
SCAN_SECONDS = 2
MAX_SCAN_SECONDS = 10
SAVE_SECONDS = 2
MAX_SAVE_SECONDS = 30
RECLAIM_BYTES = 32 << 20  # reclaim early when this much has been read
CATCH_UP_SECONDS = 0.02  # how long a snapshot waits for unread input


class Engine:
    """Single-threaded, and never sleeps: the daemon, or a test, calls `step`."""

    def __init__(
        self,
        config: Config,
        wake: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config = config
        self._clock = clock
        self._sources = config.all_sources()
        patterns = [path for source in self._sources for path in source.paths]
        given = os.path.expanduser(config.state_dir)
        folder = Path(os.path.abspath(given)) if given else default_folder(patterns)
        self.state_file = StateFile(folder) if config.state else None
        state, first_start = self._load()
        self.store = Store(config.limits(), state.totals)
        own_files = [*StateFile(folder).paths(), os.path.abspath(config.baseline)]
        self.ingest = Ingest(config, state, self.store, own_files, wake, clock)
        self._pinned = PinnedBaseline(config.baseline, self.store) if config.baseline else None
        if self.state_file:
            self.store.count("opwatch_state_errors", "load", by=self.state_file.damaged)
            self.store.count("opwatch_state_errors", "save", by=0)
        self._polled_at = self._saved_at = self._aged_at = clock()
        self._reclaimer = Reclaimer(self.ingest.files, self.store, clock)
        self._save_cost = 0.0
        self._read_at_save = self.bytes_read()
        self._scan_wanted = False
        self._scan(start_at_end=config.start_at_end and first_start)
        self.checkpoint()

    def want_scan(self) -> None:
        """Safe to call from any thread."""
        self._scan_wanted = True

    def step(self) -> bool:
        """Do a small piece of work. False when there is none for now."""
        now = self._clock()
        # Scans of many files are spaced out: 0.1% of a core when nothing happens, 5% when much does.
        idle_pause = min(max(SCAN_SECONDS, 1000 * self._scan_cost), MAX_SCAN_SECONDS)
        if now - self._scanned_at >= (20 * self._scan_cost if self._scan_wanted else idle_pause):
            self._scan()
        elif now - self._polled_at >= POLL_SECONDS:
            self._polled_at = now
            self.ingest.files.poll()
        busy = self.ingest.files.read_next()
        self.ingest.take_profile()
        if self._save_is_due(now):
            self.checkpoint()
        return busy

    def catch_up(self, seconds: float, scan: bool = False) -> None:
        """Read what is there now, for at most this long."""
        now = self._clock()
        if scan or now - self._scanned_at >= 20 * self._scan_cost:
            self._scan()
        else:
            self.ingest.files.poll()
        deadline = self._clock() + seconds
        while self.step() and self._clock() < deadline:
            pass

    def checkpoint(self) -> None:
        started = time.thread_time()
        self._age()
        state = self.ingest.state()
        self._saved_at, self._read_at_save = self._clock(), self.bytes_read()
        if self.state_file is None:
            return
        if not self.state_file.save(state):
            self.store.count("opwatch_state_errors", "save")
        elif self._config.reclaim and self._reclaimer.free(self.ingest.reclaimable()):
            self.state_file.save(self.ingest.state())  # the reclaimed bytes are a counter too
        self._save_cost = time.thread_time() - started

    def snapshot(self) -> Totals:
        self.catch_up(CATCH_UP_SECONDS)
        self.checkpoint()
        snapshot = self.store.snapshot()
        snapshot.figures += self._gauges().items()
        return snapshot

    def baseline(self) -> baseline_file.Baseline:
        self.checkpoint()
        if self._pinned and self._pinned.in_force:
            return self._pinned.in_force
        return baseline_file.from_store(
            self.store, self.store.kernels.learned(), self.store.first_info.values()
        )

    def bytes_read(self) -> float:
        return sum(self.store.figures.get(("opwatch_bytes_read", source.name), 0) for source in self._sources)

    def close(self) -> None:
        self.ingest.pickup.stop()
        for file in self.ingest.files.activity:
            self.ingest.files.handles.close(file)
        if self.state_file:
            self.state_file.close()

    def _load(self) -> tuple[State, bool]:
        state = self.state_file.load() if self.state_file else None
        if state is None or self.state_file is None:
            return State(), True
        if not self.state_file.save(state):
            # An earlier run may have been scraped past these totals, unable to save or remove them.
            state.totals = Totals()
        state.totals.keep_sources({source.name for source in self._sources})
        return state, False

    def _scan(self, start_at_end: bool = False) -> None:
        self._scan_wanted = False
        started = time.thread_time()
        if self._pinned:
            self._pinned.refresh()
        self.ingest.files.scan(start_at_end)
        self._scan_cost = time.thread_time() - started
        self._scanned_at = self._polled_at = self._clock()

    def _age(self) -> None:
        if (seconds := self._clock() - self._aged_at) >= 300:
            self._aged_at = self._clock()
            self.store.kernels.age(seconds)
        if self._config.expire_seconds:
            self.store.expire(self._config.expire_seconds)

    def _save_is_due(self, now: float) -> bool:
        unsaved, waited = self.bytes_read() - self._read_at_save, now - self._saved_at
        if self._config.reclaim:
            return unsaved >= RECLAIM_BYTES or waited >= (SAVE_SECONDS if unsaved else MAX_SAVE_SECONDS)
        # A large state is saved less often, to keep that to half a percent of a core.
        return waited >= MAX_SAVE_SECONDS or (
            unsaved > 0 and waited >= max(SAVE_SECONDS, 200 * self._save_cost)
        )

    def _gauges(self) -> dict[SeriesKey, float]:
        files, kernels = self.ingest.files, self.store.kernels
        matched, lag = files.matched(), Counter[str]()
        for file in files.activity:
            lag[file.source] += file.lag_bytes
        gauges: dict[SeriesKey, float] = {("opwatch_build_info", __version__): 1}
        for source in self._sources:
            gauges["opwatch_files", source.name] = matched[source.name]
            gauges["opwatch_lag_bytes", source.name] = lag[source.name]
        if kernels.pinned is None:
            gauges["opwatch_baseline_kernels", "learned"] = len(kernels.learned())
        else:
            gauges["opwatch_baseline_kernels", "pinned"] = len(kernels.pinned)
        if self._pinned:
            gauges["opwatch_baseline_file_usable",] = self._pinned.usable
        if self._config.process_pattern:
            memory = process_memory.measure(re.compile(self._config.process_pattern))
            gauges["opwatch_processes_matched",] = memory.processes
            if memory.processes:
                gauges["inference_process_resident_bytes",] = memory.resident_bytes
                gauges["inference_process_resident_peak_bytes",] = memory.peak_bytes
        return gauges
