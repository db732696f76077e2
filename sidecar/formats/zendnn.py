"""ZenDNN's profile log: oneDNN's fields under another marker, with the unit after the time."""

import re

from sidecar.formats.base import LineReader
from sidecar.formats.onednn import grammar
from sidecar.formats.onednn.naming import Primitive
from sidecar.formats.sink import parse_milliseconds
from sidecar.model.records import Kernel

RUNTIME = "zendnn"
MARKER = b"zendnn_primitive_"
LOG_TAG = b"[PROF:"
END = b",ms\n"

_OPERATIONS = (b"execute,", b"create,")
_TIMESTAMP = re.compile(rb"(?<=e,),\d+\.\d+")  # it has no comma after it
_START = re.compile(r"(?:execute,|create,(cache_hit|cache_miss),)cpu,(?:plugin_op:[^,]*,)?")
# Embedding bags that run on FBGEMM print their own few fields.
_FBGEMM = re.compile(r"(\w+),fbgemm,BS:(\d+),ED:(\d+),alg:(\w+),([^,]*)")


def _parse(text: str) -> tuple[Kernel, str | None, str]:
    """The kernel, the cache state of a creation, and the time."""
    if not (start := _START.match(text)):
        raise grammar.TornLine
    fields = text[start.end() :]
    if bag := _FBGEMM.fullmatch(fields):
        return Kernel(RUNTIME, "cpu", bag[1], "fbgemm", f"[{bag[2]}x{bag[3]}] {bag[4]}"), None, bag[5]
    call = grammar.parse(b"dnnl", f"{f'create:{start[1]}' if start[1] else 'exec'},cpu,{fields}")
    assert isinstance(call, grammar.Call)  # the operation is one of a timing line
    call.runtime = RUNTIME
    return Primitive(call).kernel(call.problem), call.cache, call.time


class ZendnnReader(LineReader):
    def read(self, lines: list[bytes]) -> list[bytes]:
        rest = []
        for line in lines:
            before, marker, text = line.rpartition(MARKER)
            if not (marker and text.startswith(_OPERATIONS) and self._take(text)):
                rest.append(line)
                continue
            tag = before.rfind(LOG_TAG)
            if other_text := before[:tag] if tag >= 0 else before:
                rest.append(other_text)
            if MARKER in before:
                self.out.reject("torn_line")
        return rest

    def _take(self, text: bytes) -> bool:
        if not text.endswith(END) and not (text := text.rstrip() + b"\n").endswith(END):
            self.out.reject("torn_line")
            return False
        text = text[: -len(END)]
        if text.startswith((b"execute,,", b"create,,")):
            text = _TIMESTAMP.sub(b"", text, count=1)
        key, _, time = text.rpartition(b",")
        if (buffer := self.out.buffers.get(key)) is None:
            return self._take_unfamiliar(text)
        buffer += time + b"\n"
        return True

    def _take_unfamiliar(self, text: bytes) -> bool:
        try:
            kernel, cache, time = _parse(text.decode())
        except (grammar.TornLine, UnicodeDecodeError) as error:
            self.out.reject("torn_line" if isinstance(error, grammar.TornLine) else "invalid_utf8")
            return False
        if parse_milliseconds(time.encode()) is None:
            self.out.reject("bad_time")
            return False
        key = text[: -len(time) - 1]
        if (buffer := self.out.buffers.get(key)) is None:
            buffer = self.out.remember(key, len(key), kernel, cache)
        buffer += time.encode() + b"\n"
        return True
