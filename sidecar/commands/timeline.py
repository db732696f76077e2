"""`opwatch timeline`: streams executions into a Chrome trace, which Perfetto opens, or over OTLP."""

import gzip
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from typing import IO

import click
import msgspec

from sidecar.errors import UserError
from sidecar.formats.verbose_calls import Span, Work, spans
from sidecar.inputs.envelopes import Partials, Unwrapper
from sidecar.pipeline import finished

MAX_LANES = 256
# Lines are printed when a call ends, so a later line may have started before the first one.
LEAD_NS = 60 * 10**9
END_TO_END = "no timestamps: laid end to end"


class Placed(msgspec.Struct, gc=False):
    work: Work
    start_ns: int  # from the origin
    duration_ns: int
    timed: bool


class Clock:
    """Places a span at its timestamp or, if it has none, at the end of the one before."""

    def __init__(self) -> None:
        self.origin_ms: float | None = None  # when the first timestamp was, less what came before it
        self.count = self.untimed = 0
        self._end_ns = self._graph_end_ns = 0

    def place(self, span: Span) -> Placed:
        duration = round(span.duration_ms * 1e6)
        is_graph = span.work.runtime == "onednn_graph"
        self.count += 1
        if span.start_ms is not None:
            if self.origin_ms is None:
                self.origin_ms = span.start_ms - (self._end_ns or LEAD_NS) / 1e6
            start = max(0, round((span.start_ms - self.origin_ms) * 1e6))
        else:
            self.untimed += 1
            # A partition's line follows the lines of the primitives inside it.
            start = max(self._graph_end_ns, self._end_ns - duration) if is_graph else self._end_ns
        self._end_ns = max(self._end_ns, start + duration) if is_graph else start + duration
        self._graph_end_ns = start + duration if is_graph else self._graph_end_ns
        return Placed(span.work, start, duration, span.start_ms is not None)


def run(path: str, output: str | None, otlp_endpoint: str | None) -> None:
    clock = Clock()
    with finished.opened(path) as file:
        lines = chain.from_iterable(map(Unwrapper(Partials()).lines, finished.blocks_of_lines(path, file)))
        placed: Iterator[Placed] = map(clock.place, spans(lines))
        if (first := next(placed, None)) is None:
            raise UserError(f"{path}: no oneDNN or MKL executions; other formats have no timeline")
        placed = chain([first], placed)
        if otlp_endpoint:
            placed = _published(placed, clock, otlp_endpoint)
        try:
            with ExitStack() as stack:
                sink = stack.enter_context(click.open_file(output or os.devnull, "wb"))
                if output and output.endswith(".gz"):
                    sink = stack.enter_context(gzip.open(sink, "wb", compresslevel=1))
                _write_trace(placed, sink)
        except (BrokenPipeError, gzip.BadGzipFile):
            raise
        except OSError as error:
            raise UserError(f"{output}: {error.strerror}") from None
    click.echo(f"{clock.count:,} spans", err=True)
    if clock.untimed:
        finished.warn(
            f"{clock.untimed:,} spans have no timestamp and are laid end to end, so gaps and overlaps are "
            "not real. ONEDNN_VERBOSE_TIMESTAMP=1 adds them to oneDNN's lines"
        )


def _published(placed: Iterator[Placed], clock: Clock, endpoint: str) -> Iterator[Placed]:
    try:
        from sidecar.export.otlp import Publisher
    except ImportError:
        raise UserError("--otlp needs the otlp extra: pip install '.[otlp]' in the opwatch folder") from None
    publisher = Publisher(endpoint)
    for span in placed:
        publisher.add(span.work, clock.origin_ms, span.start_ns, span.duration_ns, span.timed)
        yield span
    publisher.flush()


def _write_trace(placed: Iterable[Placed], sink: IO[bytes]) -> None:
    """Lines name no thread, and spans on one track may not overlap: each goes to the first free lane."""
    groups: dict[tuple[str, str, bool], int] = {}
    lane_ends: dict[int, list[int]] = defaultdict(list)
    events = [b'{"displayTimeUnit":"ns","traceEvents":[\n']
    separator = b""
    for span in placed:
        work, start, duration, timed = span.work, span.start_ns, span.duration_ns, span.timed
        group = groups.get((work.runtime, work.device, timed))
        if group is None:
            group = groups[work.runtime, work.device, timed] = len(groups) + 1
            name = f"{work.runtime} on {work.device}" + ("" if timed else f" ({END_TO_END})")
            title = {"name": "process_name", "ph": "M", "pid": group, "args": {"name": name}}
            events.append(separator + msgspec.json.encode(title))
            separator = b",\n"
        lane = _take_lane(lane_ends[group], start, start + duration)
        place = b'"pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f}' % (
            group,
            group * 1000 + lane,
            start / 1e3,
            duration / 1e3,
        )
        events.append(_opening(work) + place)
        if len(events) >= 2000:
            sink.write(b"".join(events))
            events.clear()
    sink.write(b"".join(events) + b"\n]}\n")


def _take_lane(ends: list[int], start: int, end: int) -> int:
    for lane, busy_until in enumerate(ends):
        if busy_until <= start or lane == MAX_LANES - 1:
            ends[lane] = end
            return lane
    ends.append(end)
    return len(ends) - 1


@lru_cache(maxsize=8192)
def _opening(work: Work) -> bytes:
    event = {"name": work.op, "cat": work.runtime, "ph": "X", "args": dict(work.details)}
    return b",\n" + msgspec.json.encode(event)[:-1] + b","
