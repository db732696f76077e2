"""The hot loop."""

from sidecar.formats.base import LineReader
from sidecar.formats.onednn import lines as grammar
from sidecar.formats.onednn.kernels import kernel_of
from sidecar.formats.outbox import parse_milliseconds
from sidecar.records import RuntimeInfo


class OnednnReader(LineReader):
    # Where the text that repeats begins: after the timestamp, if the last line had one. A wrong guess
    # only costs time, since keys are always stored from their true start.
    _skip = 0

    def read(self, lines: list[bytes]) -> list[bytes]:
        rest: list[bytes] = []
        buffer_of = self.out.buffers.get
        skip = self._skip
        for line in lines:
            key, _, time = (line[skip:] if skip else line).rpartition(b",")
            buffer = buffer_of(key)
            if buffer is None:
                self._read_unfamiliar(line, rest)
                skip = self._skip
            else:
                buffer += time
        return rest

    def _read_unfamiliar(self, line: bytes, rest: list[bytes]) -> None:
        found = grammar.locate(line)
        if found is None:
            rest.append(line)
            return
        key_start = found.body if found.timestamp else found.start
        if found.start:
            self._hand_on(line[: found.start], rest)
        else:
            self._skip = key_start
        key, _, time = line[key_start:].rpartition(b",")
        buffer = self.out.buffers.get(key)
        if buffer is not None:
            buffer += time
            return
        try:
            call = grammar.parse(found.marker, line[found.body : -1].decode())
        except UnicodeDecodeError:
            self.out.reject("invalid_utf8")
        except grammar.TornLine:
            self.out.reject("torn_line")
            rest.append(line[found.body :])  # another format's record may be glued on
        else:
            if isinstance(call, RuntimeInfo):
                self.out.emit(call)
            elif call and parse_milliseconds(time) is None:
                self.out.reject("bad_time")
                rest.append(line[found.body :])
            elif call:
                self.out.remember(key, len(key), kernel_of(call), call.cache).extend(time)

    def _hand_on(self, before: bytes, rest: list[bytes]) -> None:
        if grammar.locate(before):
            self.out.reject("torn_line")
        else:
            rest.append(before)
