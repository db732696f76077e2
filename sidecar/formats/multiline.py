"""Holds a report of many lines until its last one, since a part of it cannot be counted."""

import io

from sidecar.formats.base import LineReader
from sidecar.formats.sink import Sink

MAX_REPORT_BYTES = 12 << 20  # without log prefixes: over 50,000 nodes in either format


class MultilineReader(LineReader):
    """The open report is kept as text, which is compact and is also what a restart needs."""

    def __init__(self, out: Sink) -> None:
        super().__init__(out)
        self.text = bytearray()  # empty between reports

    def take(self, line: bytes) -> bool:
        """Read one line, and say whether it was this format's."""
        raise NotImplementedError

    def read(self, lines: list[bytes]) -> list[bytes]:
        return [line for line in lines if not self.take(line)]

    def held(self) -> list[bytes]:
        return lines_of(self.text)

    def finish(self) -> None:
        if self.text:
            self.out.reject("cut_off")
            self.text.clear()

    def hold(self, row: bytes) -> None:
        self.text += row + b"\n"
        if len(self.text) > MAX_REPORT_BYTES:
            self.out.reject("too_large")
            self.text.clear()

    def release(self) -> bytes:
        text = bytes(self.text)
        self.text.clear()
        return text


def lines_of(text: bytes | bytearray) -> list[bytes]:
    """Unlike `splitlines`, this leaves a carriage return in a name alone."""
    return io.BytesIO(text).readlines()
