"""The executions of one kind of device, in columns, since there may be millions. Times are picoseconds."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import add, le, lt
from typing import NamedTuple

from sidecar.formats.base import in_records
from sidecar.formats.xplane.plane import BadEvent
from sidecar.formats.xplane.programs import InstructionId
from sidecar.model.records import MAX_EXECUTION_SECONDS, OTHER, Executions, Figure, Kernel

RUNTIME = "tensorflow"
PS_PER_SECOND = 1e12
MAX_SITES = 50_000  # further ones are kept by type alone
MAX_SPARE_TYPES = 1_000
MAX_DURATION_PS = int(MAX_EXECUTION_SECONDS * PS_PER_SECOND)
MAX_START_PS = 1 << 62  # leaves room for sums in 64 bits
DROPPED = -1


class Site(NamedTuple):
    """Where in a model something ran."""

    op: str
    node: str = ""
    tensors: str = ""
    instruction: InstructionId | None = None
    part: str = ""  # tells apart the kernels that one run of a device op launches


def check_span(start: int, duration: int) -> None:
    if not (0 <= duration <= MAX_DURATION_PS and abs(start) < MAX_START_PS):
        raise BadEvent


class Window:
    """From the first start to the last end on a thread or device."""

    def __init__(self) -> None:
        self._start = MAX_START_PS
        self._end = -MAX_START_PS

    @property
    def length(self) -> int:
        return max(0, self._end - self._start)

    def include(self, start: int, duration: int) -> None:
        check_span(start, duration)
        self._start = min(self._start, start)
        self._end = max(self._end, start + duration)

    def include_spans(self, spans: "Spans", first: int) -> None:
        if starts := spans.starts[first:]:
            self._start = min(self._start, min(starts))
            self._end = max(self._end, max(map(add, starts, spans.durations[first:])))


class Spans:
    def __init__(self, device: str) -> None:
        self.device = device
        self.sites: list[Site] = []
        self.site_ids = array("i")
        self.starts = array("q")
        self.durations = array("q")
        self.self_times = array("q")
        self._ids: dict[Site, int] = {}
        self._origin_ns: int | None = None

    def __len__(self) -> int:
        return len(self.starts)

    def site_id(self, site: Site) -> int:
        if site not in self._ids and len(self.sites) >= MAX_SITES:
            site = Site(site.op)
            if site not in self._ids and len(self.sites) >= MAX_SITES + MAX_SPARE_TYPES:
                site = Site(OTHER)
        if site not in self._ids:
            self._ids[site] = len(self.sites)
            self.sites.append(site)
        return self._ids[site]

    def line_start(self, timestamp_ns: int) -> int:
        """Counted from the first line's, since Unix time in picoseconds does not fit 64 bits."""
        if self._origin_ns is None:
            self._origin_ns = timestamp_ns
        start = (timestamp_ns - self._origin_ns) * 1000
        return start if abs(start) < MAX_START_PS // 2 else 0

    def add(self, site_id: int, start: int, duration: int) -> None:
        check_span(start, duration)
        self.site_ids.append(site_id)
        self.starts.append(start)
        self.durations.append(duration)

    def extend(self, site_ids: list[int], starts: list[int], durations: list[int]) -> None:
        """Add all of them or none. No start may be negative."""
        check_span(max(starts, default=0), max(durations, default=0))
        if min(starts, default=0) < 0 or min(durations, default=0) < 0:
            raise BadEvent
        self.site_ids.fromlist(site_ids)
        self.starts.fromlist(starts)
        self.durations.fromlist(durations)

    def end_line(self) -> int:
        """Give the spans added since the last call their self times. Return the index of the first."""
        first = len(self.self_times)
        self.self_times += self.durations[first:]
        return first

    def drop(self, index: int) -> None:
        self.site_ids[index], self.self_times[index] = DROPPED, 0

    def nest(self, first: int, drop_overlaps: bool) -> Iterator[tuple[int, int]]:
        """Work out the self times of one line, the spans from `first` on. Yields each parent and child.

        A span that starts within another and outlasts it is dropped, or else is its sibling.
        """
        starts, durations, self_times = self.starts, self.durations, self.self_times
        line_starts = starts[first:]
        if all(map(le, map(add, line_starts, durations[first:]), islice(line_starts, 1, None))):
            return
        order: Sequence[int] = range(first, len(self))
        if not all(map(lt, line_starts, islice(line_starts, 1, None))):
            order = sorted(order, key=lambda index: (starts[index] << 64) - durations[index])
        ancestors: list[tuple[int, int | None]] = []
        parent_end, parent = 2 * MAX_START_PS, None
        previous_end, previous = -MAX_START_PS, first
        for index in order:
            start = starts[index]
            end = start + durations[index]
            if start < previous_end:  # few spans enclose another, so only now does it become an ancestor
                ancestors.append((parent_end, parent))
                parent_end, parent, previous_end = previous_end, previous, start
            while parent_end <= start or (parent_end < end and not drop_overlaps):
                parent_end, parent = ancestors.pop()
            if end > parent_end:
                self.drop(index)
                continue
            if parent is not None:
                remaining = self_times[parent] - (end - start)
                self_times[parent] = remaining if remaining > 0 else 0
                yield parent, index
            previous_end, previous = end, index

    def by_site(self) -> list["array[int]"]:
        """The indexes of each site's spans."""
        indexes = [array("I") for _ in range(len(self.sites) + 1)]  # the last takes the dropped ones
        for index, site_id in enumerate(self.site_ids):
            indexes[site_id].append(index)
        return indexes[:-1]

    def executions(self, kernels: Iterable[tuple[Kernel, "array[int]"]]) -> Iterator[Executions]:
        merged: dict[Kernel, array[int]] = defaultdict(lambda: array("I"))
        for kernel, indexes in kernels:
            merged[kernel] += indexes
        starts, durations, self_times = self.starts, self.durations, self.self_times
        any_nested = self_times != durations
        for kernel, indexes in merged.items():
            oldest_first = sorted(indexes, key=starts.__getitem__)
            times = array("q", [durations[index] for index in oldest_first])
            own = array("q", [self_times[index] for index in oldest_first]) if any_nested else times
            yield from in_records(kernel, times, PS_PER_SECOND, None if own == times else own)

    def tick_seconds(self) -> float:
        """The clock's step as the durations show it, between the 1 ns and 1 µs that profilers have."""
        return min(max(math.gcd(*self.durations[:1000]) / PS_PER_SECOND, 1e-9), 1e-6)

    def idle(self, windows: Iterable[tuple[int, int]]) -> Figure:
        """From the length and the busy time of each thread or device. A longer one has a broken clock."""
        idle = sum(max(0, length - busy) for length, busy in windows if length <= MAX_DURATION_PS)
        return Figure("idle_seconds", RUNTIME, idle / PS_PER_SECOND, {"device": self.device})
