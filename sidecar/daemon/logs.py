"""Structured logs on stderr: JSON in a container, readable on a terminal, and never a flood."""

import atexit
import os
import select
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Full, Queue
from threading import Thread

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from sidecar.errors import printable

MAX_WAITING_MESSAGES = 1000
WINDOW_SECONDS = 60
PER_WINDOW = 10  # of one kind of message; the same message in every detail appears once


class RateLimit:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since = clock()
        self._shown: dict[str, set[str]] = {}
        self._left_out: Counter[str] = Counter()

    def __call__(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        if self._clock() - self._since > WINDOW_SECONDS:
            self._since, self._shown = self._clock(), {}
        kind, details = event["event"], repr(event)
        shown = self._shown.setdefault(kind, set())
        if details in shown or len(shown) >= PER_WINDOW:
            self._left_out[kind] += 1
            raise structlog.DropEvent
        shown.add(details)
        if left_out := self._left_out.pop(kind, 0):
            event["similar_left_out"] = left_out
        return event


class _Stderr:
    """A closed or blocked stderr must not stop the daemon."""

    def __init__(self) -> None:
        self._messages: Queue[str | None] = Queue(MAX_WAITING_MESSAGES)
        self._writer = Thread(target=self._write_all, name="log", daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def msg(self, message: str | None) -> None:
        with suppress(Full):
            self._messages.put_nowait(message)

    def _write_all(self) -> None:
        for message in iter(self._messages.get, None):
            with suppress(OSError):
                select.select([], [2], [])
                os.write(2, f"{message}\n".encode(errors="replace"))

    def _finish(self) -> None:
        self.msg(None)
        self._writer.join(1)

    debug = info = warning = error = exception = msg


def _as_text(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """File names may hold terminal controls, or bytes that are not UTF-8."""
    for key, value in event.items():
        if isinstance(value, str | Exception) and key != "exception":
            event[key] = printable(str(value))
    return event


def configure(level: str, format: str) -> None:
    stderr = _Stderr()
    terminal = sys.stderr.isatty()
    console = format == "console" or (format == "auto" and terminal)
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=terminal, sort_keys=False, pad_event_to=0)
        if console
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            RateLimit(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if console else "iso", utc=not console),
            structlog.processors.format_exc_info,
            _as_text,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: stderr,
    )
