"""oneDNN and MKL executions one by one, in the order of the log, for the timeline."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from sidecar.formats import blas, mkl
from sidecar.formats.onednn import grammar as onednn
from sidecar.formats.quoted import QUOTE, is_quoted, quoted_lines
from sidecar.formats.sink import parse_milliseconds
from sidecar.model.records import clean

USUAL_LINE_BYTES = 1024
MAX_LONG_BYTES = 4 << 20  # of longer lines, in the caches

_EXACT_TIMESTAMP = re.compile(rb"\d{1,15}(?:[.,]\d{1,9})?")


class Work(Struct, eq=False, gc=False):
    """What is the same for every execution of a kernel."""

    runtime: str
    device: str
    op: str
    details: tuple[tuple[str, str], ...]


class Span(Struct, gc=False):
    work: Work
    start_ms: float | None  # since the epoch, where the log says
    duration_ms: float


def spans(lines: Iterable[bytes]) -> Iterator[Span]:
    long_bytes = 0
    for line in lines:
        if len(line) > USUAL_LINE_BYTES and (long_bytes := long_bytes + len(line)) > MAX_LONG_BYTES:
            long_bytes = 0
            _onednn_work.cache_clear()
            _mkl_work.cache_clear()
        if span := _span(line):
            yield span
        elif QUOTE in line:
            yield from filter(None, map(_span, quoted_lines(line)))


def _span(line: bytes) -> Span | None:
    work = start = None
    if (found := onednn.locate(line)) and line.find(mkl.MARKER, found.body) < 0:
        if is_quoted(line, found.start):
            return None
        body = line[found.body :].rstrip(b"\n")
        text, _, time = body.rpartition(b",")
        if b"." in time:  # without its time, the line is most likely in the cache
            work, _ = _onednn_work(found.marker, text + b",0.0")
        else:
            work, time = _onednn_work(found.marker, body)
        # Some versions print six digits, `1.7e+12`, which is too coarse to place a call.
        if found.timestamp and _EXACT_TIMESTAMP.fullmatch(found.timestamp):
            start = float(found.timestamp.replace(b",", b"."))
    elif mkl.MARKER in line and (parts := mkl.cut(line.rpartition(mkl.MARKER)[2])):
        work, time = _mkl_work(parts[0]), bytes(mkl.in_milliseconds(parts[1]))
    if work and (duration := parse_milliseconds(time)) is not None:
        return Span(work, start, duration)
    return None


def _work(runtime: str, device: str, op: str, **details: str) -> Work:
    known = tuple((name, text.strip()[:USUAL_LINE_BYTES]) for name, text in details.items() if text)
    return Work(runtime, device, clean(op), known)


@lru_cache(maxsize=8192)
def _onednn_work(marker: bytes, body: bytes) -> tuple[Work | None, bytes]:
    """What an execution line is about, and its time."""
    try:
        call = onednn.parse(marker, body.decode())
    except ValueError:
        return None, b""
    if not isinstance(call, onednn.Call) or call.cache is not None:
        return None, b""
    work = _work(
        call.runtime,
        call.device,
        call.kind,
        impl=call.impl,
        prop_kind=call.propagation,
        formats=call.tensors,
        attributes=call.attributes,
        auxiliary=call.auxiliary,
        shape=call.problem,
    )
    return work, call.time.encode()


@lru_cache(maxsize=8192)
def _mkl_work(call: blas.Call) -> Work | None:
    try:
        kernel = blas.kernel_of(call)
    except UnicodeDecodeError:
        return None
    return _work(kernel.runtime, kernel.device, kernel.op, impl=kernel.impl, shape=kernel.shape)
