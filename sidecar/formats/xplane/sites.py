"""The spans of one kind of device, and where in the model each ran. Times are picoseconds."""

import math
from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from sidecar.formats.spans import Spans
from sidecar.formats.xplane.plane import BadEvent
from sidecar.formats.xplane.programs import InstructionId
from sidecar.model.records import MAX_EXECUTION_SECONDS, OTHER, Figure

RUNTIME = "tensorflow"
PS_PER_SECOND = 1e12
MAX_SITES = 50_000  # further ones are kept by type alone
MAX_SPARE_TYPES = 1_000
MAX_DURATION_PS = int(MAX_EXECUTION_SECONDS * PS_PER_SECOND)
MAX_START_PS = 1 << 62  # leaves room for sums in 64 bits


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

    def include_spans(self, spans: Spans, first: int) -> None:
        if starts := spans.starts[first:]:
            self._start = min(self._start, min(starts))
            self._end = max(self._end, max(map(add, starts, spans.durations[first:])))


class SiteSpans(Spans):
    """The kind of each row is the id of its site."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device
        self.sites: list[Site] = []
        self._ids: dict[Site, int] = {}
        self._origin_ns: int | None = None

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
        """Count from the first line's start, since Unix time in picoseconds does not fit 64 bits."""
        if self._origin_ns is None:
            self._origin_ns = timestamp_ns
        start = (timestamp_ns - self._origin_ns) * 1000
        return start if abs(start) < MAX_START_PS // 2 else 0

    def add(self, site_id: int, start: int, duration: int) -> None:
        check_span(start, duration)
        self.kinds.append(site_id)
        self.starts.append(start)
        self.durations.append(duration)

    def tick_seconds(self) -> float:
        """The clock's step as the durations show it, between the 1 ns and 1 µs that profilers have."""
        return min(max(math.gcd(*self.durations[:1000]) / PS_PER_SECOND, 1e-9), 1e-6)

    def idle(self, windows: Iterable[tuple[int, int]]) -> Figure:
        """Sum up each thread's or device's length less its busy time. Over a day means a broken clock."""
        idle = sum(max(0, length - busy) for length, busy in windows if length <= MAX_DURATION_PS)
        return Figure("idle_seconds", RUNTIME, idle / PS_PER_SECOND, {"device": self.device})
