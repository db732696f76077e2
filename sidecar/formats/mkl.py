"""oneMKL verbose output: `MKL_VERBOSE SGEMM(T,N,768,16,256,0x7f...) 1.76ms CNR:OFF ... NThr:1`."""

import re

from sidecar.formats.base import LineReader
from sidecar.formats.blas import Call, kernel_of
from sidecar.formats.quoted import is_quoted
from sidecar.formats.registry import MKL, ONEDNN
from sidecar.model.records import RuntimeInfo

(MARKER,) = MKL.markers

# A time waits in its buffer as it was printed, with a mark that is left, and spoils it, if it has no unit.
_END = b"?\n"
_TO_MILLISECONDS = ((b",", b"."), (b"us?", b"e-3"), (b"ms?", b""), (b"ns?", b"e-6"), (b"s?", b"e3"))
_ROUTINE = re.compile(rb"[\w:]++(?:\[[^\]]*+\])?\(")
_CALL = re.compile(
    # Old versions cut a long list of arguments short, and then leave out the closing bracket.
    rb"(?P<call>%b(?:\S*+(?= \S++ CNR:)|.*?\)))"
    rb" (?P<mode>mode:\S++ )?"
    # A GPU call may have two times. The device's is the one that counts, if it was measured.
    rb"(?:host:\S++ device:(?=\d)|host:)?(?P<number>\d++(?:[.,]\d++)?(?:e[-+]?\d++)?)(?P<unit>[num]?s)"
    rb"(?: device:\S++)?(?: (?P<tail>.*\n?)|\n?\Z)" % _ROUTINE.pattern
)
_ADDRESS = re.compile(rb"\b(?:0x[0-9a-fA-F]*+|[0-9A-F]{16}\b)")  # Windows prints no `0x`
_BANNER = re.compile(r"(?:oneMKL|Intel\(R\) MKL) (\d[\d.]*(?: Update \d+)?)(?:.*? architecture ([^,]*))?")
_THREADS = re.compile(rb"NThr:(\d{1,9})")


def cut(text: bytes) -> tuple[Call, bytes] | None:
    """Split the text after the marker into a call, and its time for `in_milliseconds`."""
    if not (match := _CALL.match(text)):
        return None
    call, mode, number, unit, tail = match.groups(b"")
    if tail.startswith(b"GPU") and not number.strip(b"0.,"):
        return None  # GPU calls are timed only with MKL_VERBOSE=2
    return _without_addresses(call, mode + tail), number + unit + _END


def in_milliseconds(times: bytes | bytearray) -> bytes | bytearray:
    for printed, plain in _TO_MILLISECONDS:
        times = times.replace(printed, plain)
    return times


def _without_addresses(call: bytes, tail: bytes) -> Call:
    if b"::" in call:  # the SYCL interface, whose first argument is already an address
        return Call(_ADDRESS.sub(b"", call), tail)
    address = _ADDRESS.search(call)
    leading = call[: address.start()] if address else call.removesuffix(b")")
    if b"STRIDED" not in leading:
        return Call(leading, tail)
    return Call(leading, tail, call[:-1].rpartition(b",")[2] if call.endswith(b")") else b"")


def _is_alone(line: bytes) -> bool:
    """Whether the line starts with our record, and has no other glued on."""
    return line.rfind(MARKER) == 0 and not any(marker in line for marker in ONEDNN.markers)


class MklReader(LineReader):
    _tail = b""  # what followed the time of the latest call

    def read_plain(self, lines: list[bytes]) -> list[bytes]:
        rest = []
        buffer_of, first_byte = self.out.buffers.get, MARKER[0]
        for line in lines:
            if line[0] != first_byte:
                rest.append(line)
                continue
            # Most lines repeat a known call, and differ only in their addresses and their time.
            leading, _, after = line.partition(b"0x")
            time, _, tail = after.partition(b" ")[2].partition(b" ")
            if (buffer := buffer_of(leading + tail)) is not None:
                buffer += time
                buffer += _END
                if tail != self._tail:
                    self._note_tail(tail)
            elif _is_alone(line) and (parts := cut(line.removeprefix(MARKER))):
                self._add(*parts)
            else:
                rest.append(line)
        return rest

    def read(self, lines: list[bytes]) -> list[bytes]:
        rest: list[bytes] = []
        for line in lines:
            before, marker, text = line.rpartition(MARKER)
            if not marker or (before and is_quoted(line, len(before))) or not self._read_record(text):
                rest.append(line)
            elif before:
                if (torn := before.partition(MARKER)[2]) and _ROUTINE.match(torn):
                    self.out.reject("torn_line")
                rest.append(before)
        return rest

    def _read_record(self, text: bytes) -> bool:
        """Say whether the text after the marker was a timing or a banner."""
        if not self.read_plain([MARKER + text]):
            return True
        if banner := _BANNER.match(text.decode(errors="replace")):
            self.out.emit(RuntimeInfo("mkl", version=banner[1], isa=(banner[2] or "").strip()))
            return True
        if _ROUTINE.match(text):
            self.out.reject("bad_time" if b") " in text else "torn_line")
        return False

    def _add(self, call: Call, time: bytes) -> None:
        # `read_plain` looks up the first kind of key. It must miss a call whose last argument matters.
        key = MARKER + call.leading + call.tail if call.batch is None else call
        if (buffer := self.out.buffers.get(key)) is None:
            try:
                buffer = self.out.remember(
                    key, len(call.leading + call.tail), kernel_of(call), convert=in_milliseconds
                )
            except UnicodeDecodeError:
                self.out.reject("invalid_utf8")
                return
        buffer += time
        if call.tail != self._tail:
            self._note_tail(call.tail)

    def _note_tail(self, tail: bytes) -> None:
        self._tail = tail
        if (match := _THREADS.search(tail)) and match[1].decode() != self.threads:
            self.note_threads(match[1].decode())
            self.out.emit(RuntimeInfo("mkl", threads=self.threads))
