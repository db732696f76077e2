"""Reads oneDNN's lines. A kernel's first line is parsed; each later one costs a split and a look-up."""

from sidecar.formats.base import LineReader
from sidecar.formats.onednn import grammar
from sidecar.formats.onednn.naming import Primitive
from sidecar.formats.quoted import is_quoted
from sidecar.formats.sink import parse_milliseconds
from sidecar.model.records import RuntimeInfo

MAX_PRIMITIVES = 512
MAX_PRIMITIVE_BYTES = 1024

_primitives: dict[bytes, Primitive] = {}  # by the text before the problem


def _remember_primitive(key: bytes, call: grammar.Call) -> Primitive:
    primitive = Primitive(call)
    if len(_primitives) >= MAX_PRIMITIVES:
        _primitives.clear()
    if call.runtime == "onednn" and len(key) <= MAX_PRIMITIVE_BYTES:
        _primitives[key[: -len(call.problem.encode()) - 1]] = primitive
    return primitive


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
            if buffer is not None:
                buffer += time
            elif line.find(grammar.MARKER_END) < 0:
                rest.append(line)
            elif not self._read_new_shape(key, time):
                self._read_unfamiliar(line, rest)
                skip = self._skip
        return rest

    def _read_new_shape(self, key: bytes, time: bytes) -> bool:
        head, _, problem = key.rpartition(b",")
        primitive = _primitives.get(head)
        if primitive is None:
            return self._read_decimal_comma(head, problem, time)
        # Anything unusual here may be another line glued on, which `_read_unfamiliar` sorts out.
        if problem.endswith(b"_verbose") or not problem.isascii() or len(time) > 16:
            return False
        kernel = primitive.kernel(problem.decode())
        self.out.remember(key, len(key), kernel, primitive.call.cache).extend(time)
        return True

    def _read_decimal_comma(self, key: bytes, whole: bytes, fraction: bytes) -> bool:
        if whole.isdigit() and fraction[:-1].isdigit() and (buffer := self.out.buffers.get(key)) is not None:
            buffer += b"%b.%b" % (whole, fraction)
            return True
        return False

    def _read_unfamiliar(self, line: bytes, rest: list[bytes]) -> None:
        found = grammar.locate(line)
        if not found or (found.start and is_quoted(line, found.start)) or not self._read_record(line, found):
            rest.append(line)
        elif before := line[: found.start]:
            if grammar.locate(before):
                self.out.reject("torn_line")
            rest.append(before)

    def _read_record(self, line: bytes, found: grammar.Located) -> bool:
        """Say whether it was a timing or a banner. Any other line may hold the application's own text."""
        key_start = found.body if found.timestamp else found.start
        if not found.start:
            self._skip = key_start
        key, _, time = line[key_start:].rpartition(b",")
        if (buffer := self.out.buffers.get(key)) is not None:
            buffer += time
            return True
        try:
            record = grammar.parse(found.marker, line[found.body : -1].decode(errors="replace"))
        except grammar.TornLine:
            self.out.reject("torn_line")
            return False
        if isinstance(record, grammar.Call):
            return self._add(record, line[key_start:])
        if isinstance(record, RuntimeInfo):
            self.out.emit(record)
            if record.threads:
                self.note_threads(record.threads)
        return record is not grammar.Uncounted.MESSAGE

    def _add(self, call: grammar.Call, text: bytes) -> bool:
        time = call.time.encode() + b"\n"
        if parse_milliseconds(time) is None:
            self.out.reject("bad_time")
            return False
        key = text[: -len(time) - 1]
        if (buffer := self.out.buffers.get(key)) is None:
            try:
                key.decode()
            except UnicodeDecodeError:
                self.out.reject("invalid_utf8")
                return True
            kernel = _remember_primitive(key, call).kernel(call.problem)
            buffer = self.out.remember(key, len(key), kernel, call.cache)
        buffer += time
        return True
