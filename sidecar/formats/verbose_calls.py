"""oneDNN and MKL executions one by one, in the order of the log, for the timeline."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from sidecar.formats import mkl
from sidecar.formats.onednn import grammar as onednn
from sidecar.formats.sink import parse_milliseconds
from sidecar.model.records import clean

USUAL_LINE_BYTES = 1024
MAX_LONG_BYTES = 4 << 20  # of longer lines, in the caches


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
        work = start = duration = None
        if (found := onednn.locate(line)) and line.find(mkl.MARKER, found.body) < 0:
            text, _, time = line[found.body :].rpartition(b",")
            work, duration = _onednn_work(found.marker, text), parse_milliseconds(time)
            # Some versions print six digits, `1.7e+12`, which places nothing.
            if (
                found.timestamp
                and found.timestamp.replace(b".", b"", 1).isdigit()
                and len(found.timestamp) < 24
            ):
                start = float(found.timestamp)
        elif mkl.MARKER in line and (parts := mkl.cut(line.rpartition(mkl.MARKER)[2])):
            work, duration = _mkl_work(parts[0]), parse_milliseconds(parts[1])
        if work and duration is not None:
            yield Span(work, start, duration)


def _work(runtime: str, device: str, op: str, **details: str) -> Work:
    known = tuple((name, text.strip()[:USUAL_LINE_BYTES]) for name, text in details.items() if text)
    return Work(runtime, device, clean(op), known)


@lru_cache(maxsize=8192)
def _onednn_work(marker: bytes, text: bytes) -> Work | None:
    try:
        call = onednn.parse(marker, text.decode() + ",")
    except ValueError:
        return None
    if not isinstance(call, onednn.Call) or call.cache is not None:
        return None
    return _work(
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


@lru_cache(maxsize=8192)
def _mkl_work(call: tuple[bytes, bytes, bytes]) -> Work | None:
    try:
        kernel = mkl.kernel_of(mkl.Call(*call))
    except UnicodeDecodeError:
        return None
    return (
        _work(kernel.runtime, kernel.device, kernel.op, impl=kernel.impl, shape=kernel.shape)
        if kernel
        else None
    )
