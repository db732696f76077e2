"""Writes the log to stderr: JSON in a container, readable on a terminal, and never a flood."""

import atexit
import json
import logging
import os
import select
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue
from threading import Thread
from typing import Any

from sidecar.errors import printable
from sidecar.logs import log

MAX_WAITING_MESSAGES = 1000
WINDOW_SECONDS = 60
PER_WINDOW = 10  # of one kind of message; the same message in every detail appears once


class RateLimit(logging.Filter):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since = clock()
        self._shown: dict[str, set[str]] = {}
        self._left_out: Counter[str] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if self._clock() - self._since > WINDOW_SECONDS:
            self._since, self._shown = self._clock(), {}
        kind, details = record.msg, vars(record)["details"]
        shown = self._shown.setdefault(kind, set())
        if repr(details) in shown or len(shown) >= PER_WINDOW:
            self._left_out[kind] += 1
            return False
        shown.add(repr(details))
        if left_out := self._left_out.pop(kind, 0):
            details["similar_left_out"] = left_out
        return True


class _Formatter(logging.Formatter):
    def __init__(self, console: bool) -> None:
        super().__init__()
        self._console = console

    def format(self, record: logging.LogRecord) -> str:
        # File names may hold terminal controls, or bytes that are not UTF-8.
        details: dict[str, Any] = {
            key: printable(str(value)) if isinstance(value, str | Exception) else value
            for key, value in vars(record)["details"].items()
        }
        if record.exc_info:
            details["exception"] = self.formatException(record.exc_info)
        level, at = record.levelname.lower(), datetime.fromtimestamp(record.created, UTC)
        if self._console:
            pairs = (f"{key}={value}" for key, value in details.items())
            return " ".join([f"{at.astimezone():%H:%M:%S} opwatch [{level}] {record.msg}", *pairs])
        stamp = at.isoformat().replace("+00:00", "Z")
        return json.dumps({**details, "event": record.msg, "level": level, "timestamp": stamp})


class _NeverBlocking(logging.Handler):
    """A closed or blocked stderr must not stop the daemon."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: Queue[str | None] = Queue(MAX_WAITING_MESSAGES)
        self._writer = Thread(target=self._write_all, name="log", daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            self._messages.put_nowait(self.format(record))

    def _write_all(self) -> None:
        for message in iter(self._messages.get, None):
            with suppress(OSError):
                select.select([], [2], [])
                os.write(2, f"{message}\n".encode(errors="replace"))

    def _finish(self) -> None:
        with suppress(Full):
            self._messages.put_nowait(None)
        self._writer.join(1)


def configure(level: str, format: str) -> None:
    handler = _NeverBlocking()
    handler.setFormatter(_Formatter(format == "console" or (format == "auto" and sys.stderr.isatty())))
    handler.addFilter(RateLimit())
    log.logger.addHandler(handler)
    log.logger.setLevel(level.upper())
