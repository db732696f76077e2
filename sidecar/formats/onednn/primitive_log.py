"""The hot loop."""

from sidecar.formats.base import LineReader
from sidecar.formats.onednn import grammar
from sidecar.formats.onednn.naming import Form
from sidecar.formats.sink import parse_milliseconds
from sidecar.model.records import RuntimeInfo

MAX_FORMS = 512
MAX_FORM_BYTES = 1024

_forms: dict[bytes, Form] = {}  # by the text before the problem


def _remember_form(key: bytes, call: grammar.Call) -> Form:
    form = Form(call)
    if len(_forms) >= MAX_FORMS:
        _forms.clear()
    if call.runtime == "onednn" and len(key) <= MAX_FORM_BYTES:
        _forms[key.rpartition(b",")[0]] = form
    return form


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
        form = _forms.get(head)
        # Anything unusual here may be another line glued on, which `_read_unfamiliar` sorts out.
        if form is None or problem.endswith(b"_verbose") or not problem.isascii() or len(time) > 16:
            return False
        self.out.remember(key, len(key), form.kernel(problem.decode()), form.call.cache).extend(time)
        return True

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
                form = _remember_form(key, call)
                self.out.remember(key, len(key), form.kernel(call.problem), call.cache).extend(time)

    def _hand_on(self, before: bytes, rest: list[bytes]) -> None:
        if grammar.locate(before):
            self.out.reject("torn_line")
        else:
            rest.append(before)
