"""Writes to stdout or stderr without ever making the caller wait for their reader."""

import os
import select
import threading

MAX_WAITING_BYTES = 8 << 20


class Passthrough:
    def __init__(self, descriptor: int = 1) -> None:
        self._descriptor = descriptor
        self._waiting = bytearray()
        self._changed = threading.Condition()
        self._broken = False
        threading.Thread(target=self._write_forever, name="passthrough", daemon=True).start()

    def offer(self, text: bytes) -> bool:
        """False if the text was dropped because nobody takes our output."""
        with self._changed:
            if self._broken or len(self._waiting) + len(text) > MAX_WAITING_BYTES:
                return False
            self._waiting += text
            self._changed.notify_all()
            return True

    def flush(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._broken or not self._waiting, timeout)

    def _write_forever(self) -> None:
        while not self._broken:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                text = self._waiting[: 1 << 20]
            try:
                written = os.write(self._descriptor, text)
            except BlockingIOError:
                written = 0
                select.select([], [self._descriptor], [])
            except OSError:
                written, self._broken = 0, True
            with self._changed:
                del self._waiting[:written]
                self._changed.notify_all()
