"""Holds each run's best output until no better one is to be expected, so that the run counts once."""

import os
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

from sidecar.formats.registry import OWN_FILE_NAMES
from sidecar.formats.same_run import Detail, Fingerprint, KnownRun, KnownRuns, Output, Written
from sidecar.inputs.discovery import file_id
from sidecar.model.records import Entry
from sidecar.pipeline.layer_files import with_layer_facts

MAX_WAITING_RUNS = 256
MAX_WAITING_ENTRIES = 10_000
MAX_SAVES_WAITED = 30


class Runs:
    def __init__(self, saved: Iterable[str], count: Callable[[str, str, Iterable[Entry]], None]) -> None:
        """`count` gets the source, runtime and entries of each run, once."""
        self.known = KnownRuns(saved)
        self._count = count
        self._waiting = {run: len(run.waiting.entries) for run in self.known if run.waiting}

    def add(
        self, source: str, path: bytes, fingerprint: Fingerprint, entries: Iterable[Entry], in_log: bool
    ) -> bool:
        """False if this output is not needed."""
        if not in_log:
            fingerprint.written = _written(os.fsdecode(path), fingerprint.runtime)
        run, earlier = self.known.note(source, fingerprint, in_log)
        rivals = [output for output in map(self._stop_waiting, earlier) if output]
        if len(rivals) < len(earlier):
            return False
        if fingerprint.detail is Detail.COMPLETE:
            self._count(source, fingerprint.runtime, entries)
            return True
        output = Output(path, fingerprint, list(entries))
        best = max([*rivals, output], key=lambda one: (one.fingerprint.detail, len(one.fingerprint.times)))
        run.waiting, self._waiting[run] = best, len(best.entries)
        while len(self._waiting) > MAX_WAITING_RUNS or sum(self._waiting.values()) > MAX_WAITING_ENTRIES:
            self._count_run(next(iter(self._waiting)))
        return best is output

    def settle(self, busy_sources: Container[str]) -> None:
        """While profiles of its source are still to be read, a run waits on, and is saved with the rest."""
        for run in list(self._waiting):
            if run.waiting and run.source in busy_sources and run.waiting.saves_waited < MAX_SAVES_WAITED:
                run.waiting.saves_waited += 1
            else:
                self._count_run(run)

    def _stop_waiting(self, run: KnownRun) -> Output | None:
        self._waiting.pop(run, None)
        output, run.waiting = run.waiting, None
        return output

    def _count_run(self, run: KnownRun) -> None:
        if output := self._stop_waiting(run):
            self._count(run.source, output.fingerprint.runtime, with_layer_facts(output))


def _written(path: str, runtime: str) -> Written | None:
    if own_name := OWN_FILE_NAMES.get(runtime):
        folder, name = os.path.split(path)
        with suppress(OSError):
            return Written(
                file_id(os.stat(folder or ".")), os.path.getmtime(path), bool(own_name.fullmatch(name))
            )
    return None
