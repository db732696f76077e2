"""oneMKL verbose output: `MKL_VERBOSE SGEMM(T,N,768,16,256,0x7f...) 1.76ms CNR:OFF ... NThr:1`."""

import re
from typing import NamedTuple

from sidecar.formats.base import LineReader
from sidecar.model.datatypes import BLAS_TYPES, COMPLEX_TYPES, element_bytes
from sidecar.model.records import Kernel, RuntimeInfo

MARKER = b"MKL_VERBOSE "
_EXPONENTS = {b"ns": b"e-6\n", b"us": b"e-3\n", b"ms": b"\n", b"s": b"e3\n"}
TO_MILLISECONDS = {unit + end: exponent for unit, exponent in _EXPONENTS.items() for end in (b"", b"\n")}
_COMMA, _UNDERSCORE = b",_"  # a search for one byte, given as a number, is several times faster
MAX_DIMENSION_DIGITS = 10

_ROUTINE = re.compile(r"(\w+)\((.*)")
_BANNER = re.compile(r"(?:oneMKL|Intel\(R\) MKL) (\d[\d.]*(?: Update \d+)?)(?:.*? architecture ([^,]*))?")
_THREADS = re.compile(rb"NThr:(\d+)")
_CODE_BRANCH = re.compile(rb"CNR:(?!OFF)[A-Z0-9_,]{1,30}")  # set by MKL_CBWR, and often slower
_GPU = re.compile(rb"\bGPU\d")


class Call(NamedTuple):
    """What stays the same between calls. Arrays print as addresses, which do not."""

    leading: bytes  # routine and arguments, up to the first address
    last: bytes  # the last argument, which is a strided batch's size
    tail: bytes  # what follows the time: threads, and the device if it is a GPU


def cut(text: bytes) -> tuple[tuple[bytes, bytes, bytes], bytes] | None:
    """Split the text after the marker into the fields of a Call, and milliseconds with a newline."""
    arguments, _, tail = text.rpartition(b") ")
    time, _, tail = tail.partition(b" ")
    number = time.rstrip(b"nums\n")
    exponent = TO_MILLISECONDS.get(time.removeprefix(number))
    if exponent is None or not arguments or _COMMA in number:
        return None
    leading = arguments.partition(b"0x")[0]
    last = arguments.rpartition(b",")[2] if _UNDERSCORE in leading and b"STRIDED" in leading else b""
    return (leading, last, tail), number + exponent


def kernel_of(call: Call) -> Kernel | None:
    match = _ROUTINE.fullmatch(call.leading.decode())
    if not match:
        return None
    routine, text = match[1], match[2].removesuffix("desc:").rstrip(",")
    branch = _CODE_BRANCH.search(call.tail)
    names = ("mkl", "gpu" if _GPU.search(call.tail) else "cpu", routine, branch[0].decode() if branch else "")
    if routine == "FFT":
        return Kernel(*names, re.sub(r",tLim:\d+", "", text))  # a thread limit is how, not what
    arguments = text.upper().split(",")
    dims = [int(word) for word in arguments if word.isdecimal() and len(word) <= MAX_DIMENSION_DIGITS]
    if not dims:
        return Kernel(*names)  # batched calls print their sizes as addresses
    batch = int(call.last) if call.last.isdigit() and len(call.last) <= MAX_DIMENSION_DIGITS else 1
    shape = ",".join(arguments) + (f" batch{batch}" if call.last else "")
    multiply_adds, elements = _work(routine[1:].removesuffix("_BATCH_STRIDED"), dims)
    type = BLAS_TYPES.get(routine[0], "")
    flops = 8 if type in COMPLEX_TYPES else 2
    size = float(batch * elements * element_bytes(type))
    return Kernel(
        *names, shape, float(batch * multiply_adds * flops), size, (("total", size),) if size else ()
    )


def _work(operation: str, dims: list[int]) -> tuple[int, int]:
    """Multiply-adds and tensor elements."""
    match operation, dims:
        case "GEMM", [m, n, k]:
            return m * n * k, m * k + k * n + m * n
        case "GEMV", [m, n]:
            return m * n, m * n + m + n
        case "DOT", [n]:
            return n, 2 * n
    return 0, 0


class MklReader(LineReader):
    def read(self, lines: list[bytes]) -> list[bytes]:
        rest = []
        buffer_of = self.out.buffers.get
        for line in lines:
            before, marker, text = line.rpartition(MARKER)
            if not marker:
                rest.append(line)
                continue
            parts = cut(text)
            if parts and (buffer := buffer_of(parts[0])) is not None:
                buffer += parts[1]
            elif not (parts and self._read_new_call(Call(*parts[0]), parts[1])) and not self._read_untimed(
                text
            ):
                rest.append(line)  # it only mentions the variable
                continue
            if before and MARKER in before:
                self.out.reject("torn_line")
            elif before:
                rest.append(before)
        return rest

    def _read_new_call(self, call: Call, time: bytes) -> bool:
        try:
            kernel = kernel_of(call)
        except UnicodeDecodeError:
            self.out.reject("invalid_utf8")
            return True
        if kernel:
            self.out.remember(call, sum(map(len, call)), kernel).extend(time)
            if threads := _THREADS.search(call.tail):
                self.out.emit(RuntimeInfo("mkl", threads=threads[1].decode()))
        return kernel is not None

    def _read_untimed(self, text: bytes) -> bool:
        words = text.decode(errors="replace")
        if banner := _BANNER.match(words):
            self.out.emit(RuntimeInfo("mkl", version=banner[1], isa=(banner[2] or "").strip()))
        elif _ROUTINE.match(words):
            self.out.reject("bad_time" if ") " in words else "torn_line")
        else:
            return False
        return True
