"""Hands each finished profile file to a child process, one at a time, while tailing goes on."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Thread
from typing import NamedTuple

from sidecar.inputs.files import FileSet
from sidecar.inputs.tracked import Signature, TrackedFile, signature
from sidecar.model.records import REFUSAL_EXIT_CODES, Reason

PAUSE_SECONDS = 0.2  # a file unchanged for this long is worth a try
SETTLED_SECONDS = 5  # one unchanged for this long will not be completed


class Outcome(NamedTuple):
    file: TrackedFile
    refusal: Reason | None
    output: bytes
    cause: str


class _Job(NamedTuple):
    file: TrackedFile
    seen: Signature | None
    settled: bool
    process: subprocess.Popen[bytes]
    result: Future[tuple[bytes, bytes, bool]]


class Pickup:
    def __init__(
        self,
        files: FileSet,
        command: Sequence[str],
        timeout_seconds: float,
        on_done: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._files = files
        self._command = command
        self._timeout_seconds = timeout_seconds
        self._on_done = on_done
        self._clock = clock
        self._waiting: dict[TrackedFile, Signature | None] = {}  # -> the content that was found cut off
        self._job: _Job | None = None

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def __contains__(self, file: TrackedFile) -> bool:
        return file in self._waiting

    def offer(self, file: TrackedFile) -> None:
        self._waiting.setdefault(file, None)

    def step(self) -> Outcome | None:
        """Start a child if one is due, or return the last word on a file's present content."""
        if self._job is None:
            self._start_next()
            return None
        if not self._job.result.done():
            return None
        job, self._job = self._job, None
        output, errors, timed_out = job.result.result()
        # A signal to stop, sent to all our processes, says nothing about the file.
        if not self._unchanged(job) or -job.process.returncode in (signal.SIGTERM, signal.SIGINT):
            return None
        code = job.process.returncode
        if code == REFUSAL_EXIT_CODES["cut_off"] and not job.settled:
            self._waiting[job.file] = job.seen
            return None
        del self._waiting[job.file]
        job.file.examined = job.seen
        job.file.refused = code != 0
        self._files.handles.close(job.file)
        if code == 0:
            return Outcome(job.file, None, output, "")
        if code < 0:
            late = f"not read within profile_timeout_seconds ({self._timeout_seconds:g})"
            killed = f"its reader was ended by signal {-code}, most likely for lack of memory"
            return Outcome(job.file, "too_large", b"", late if timed_out else killed)
        reasons = {code: reason for reason, code in REFUSAL_EXIT_CODES.items()}
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        return Outcome(job.file, reasons.get(code, "internal_error"), b"", cause)

    def stop(self) -> None:
        if self._job:
            self._job.process.kill()

    def _unchanged(self, job: _Job) -> bool:
        if job.file not in self._files.activity:
            return False
        try:
            return signature(self._files.handles.status(job.file)) == job.seen
        except OSError:
            return False

    def _start_next(self) -> None:
        for file, cut_off in list(self._waiting.items()):
            activity = self._files.activity.get(file)
            if activity is None or file.kind != "profile" or file.examined:
                del self._waiting[file]
                continue
            if activity.failing or activity.seen is None:
                continue
            quiet_seconds = self._clock() - activity.changed_at
            settled = quiet_seconds >= SETTLED_SECONDS
            if settled or (quiet_seconds >= PAUSE_SECONDS and cut_off != activity.seen):
                try:
                    self._start(file, activity.seen, settled)
                except OSError as error:
                    self._files.fail(file, error)
                return

    def _start(self, file: TrackedFile, seen: Signature, settled: bool) -> None:
        process = subprocess.Popen(
            [*self._command, "settled" if settled else "fresh"],
            stdin=self._files.handles.open(file),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,  # Ctrl-C is for the daemon
        )
        self._job = _Job(file, seen, settled, process, Future())
        Thread(target=self._wait, args=[self._job], name="pickup", daemon=True).start()

    def _wait(self, job: _Job) -> None:
        try:
            job.result.set_result((*job.process.communicate(timeout=self._timeout_seconds), False))
        except subprocess.TimeoutExpired:
            job.process.kill()
            job.result.set_result((*job.process.communicate(), True))
        self._on_done()
