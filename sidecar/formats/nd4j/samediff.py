"""The trace of SameDiff's ProfilingListener: a JSON array that is never closed, one event to a line."""

import re

import msgspec

from sidecar.formats.base import LineReader
from sidecar.formats.nd4j import RUNTIME
from sidecar.model.records import Kernel

TO_MILLISECONDS = b"e-3\n"

_MARKER = re.compile(rb'"categories": ?\[ ?"Op"')
# In the listener's own layout, all that changes between two runs of a node.
_TIMES = re.compile(rb',"ts":-?\d+,"dur":(\d+),')


class _Arguments(msgspec.Struct, gc=False):
    name: str | None = None


class _Event(msgspec.Struct, gc=False):
    name: str
    ph: str
    dur: float
    args: _Arguments | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class SameDiffReader(LineReader):
    def read(self, lines: list[bytes]) -> list[bytes]:
        rest: list[bytes] = []
        buffer_of, cut = self.out.buffers.get, _TIMES.split
        for line in lines:
            parts = cut(line)
            if len(parts) == 3 and (buffer := buffer_of((parts[0], parts[2]))) is not None:
                buffer += parts[1] + TO_MILLISECONDS
            else:
                self._read_unfamiliar(line, rest)
        return rest

    def _read_unfamiliar(self, line: bytes, rest: list[bytes]) -> None:
        markers = [marker.start() for marker in _MARKER.finditer(line)]
        if not markers:
            rest.append(line)
            return
        start = line.rfind(b'{"name"', 0, markers[-1])
        if start < 0:
            start = max(0, line.find(b"{"))
        if len(markers) > 1:
            self.out.reject("torn_line")
        elif line[:start].strip(b"[, \t\0"):
            rest.append(line[:start])
        try:
            # The JVM writes in its default charset, whatever that is.
            event = _decode_event(line[start:].rstrip(b",] \t\n").decode(errors="replace"))
        except msgspec.ValidationError:
            self.out.reject("bad_event")
        except (msgspec.DecodeError, RecursionError):
            self.out.reject("torn_line")
        else:
            self._add(event, line[start:])

    def _add(self, event: _Event, text: bytes) -> None:
        if event.ph != "X" or not event.name:
            self.out.reject("bad_event")
            return
        if event.dur < 0:
            self.out.reject("bad_time")
            return
        node = (event.args and event.args.name) or ""
        parts = _TIMES.split(text)
        key = (parts[0], parts[2]) if len(parts) == 3 else (RUNTIME, event.name, node)
        buffer = self.out.buffers.get(key)
        if buffer is None:
            buffer = self.out.remember(key, len(text), Kernel(RUNTIME, "cpu", event.name, layer=node))
        buffer += b"%.3f%b" % (event.dur, TO_MILLISECONDS)
