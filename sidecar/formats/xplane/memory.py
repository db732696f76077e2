"""Allocator gauges, from the events that mark each allocation and release."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sidecar.formats.xplane.plane import BadEvent, Plane, pick
from sidecar.formats.xplane.sites import RUNTIME
from sidecar.formats.xplane.stat_cache import StatCache
from sidecar.model.records import Entry, Figure, Rejected

EVENT_NAMES = ("MemoryAllocation", "MemoryDeallocation")
MAX_ALLOCATORS = 128
_NAME_STATS = ("allocator_name", "index_on_host", "device_ordinal")


@dataclass(slots=True)
class _Allocator:
    """Its two events that matter, with their stats still encoded."""

    latest_time: int
    latest: Sequence[bytes]
    peak_rank: tuple[float, int]  # bytes, then time
    peak: Sequence[bytes]


class Allocators:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._prefixes = plane.prefixes(*_NAME_STATS, "bytes_allocated", "bytes_reserved")
        self._allocators: dict[str, _Allocator] = {}
        # Every request takes an allocator through the same states.
        self._usage = StatCache(self._prefixes, self._decode_usage).get

    def add(self, time: int, metadata_id: int, raw_stats: Sequence[bytes]) -> None:
        name, used = self._usage(metadata_id, raw_stats)
        if (allocator := self._allocators.get(name)) is None:
            if len(self._allocators) >= MAX_ALLOCATORS:
                raise BadEvent
            allocator = self._allocators[name] = _Allocator(time, raw_stats, (used, time), raw_stats)
        if time >= allocator.latest_time:
            allocator.latest_time, allocator.latest = time, raw_stats
        if (used, time) >= allocator.peak_rank:
            allocator.peak_rank, allocator.peak = (used, time), raw_stats

    def entries(self) -> Iterator[Entry]:
        for name, allocator in self._allocators.items():
            try:
                yield from self._figures(name, allocator)
            except BadEvent:
                yield Rejected("bad_event")

    def _decode_usage(self, _metadata_id: int, raw_stats: Sequence[bytes]) -> tuple[str, float]:
        stats = self._plane.decode(pick(raw_stats, self._prefixes))
        name = next((stats.text(stat) for stat in _NAME_STATS if stat in stats), "")
        if not name or "bytes_allocated" not in stats:
            raise BadEvent
        return name, stats.amount("bytes_allocated") + stats.amount("bytes_reserved")

    def _figures(self, name: str, allocator: _Allocator) -> Iterator[Figure]:
        def size(kind: str, value: float) -> Figure:
            return Figure("allocator_bytes", RUNTIME, value, {"allocator": name, "kind": kind})

        latest, peak = self._plane.decode(allocator.latest), self._plane.decode(allocator.peak)
        peak_bytes, _ = allocator.peak_rank
        yield size("peak", peak_bytes)
        yield size("in_use", latest.amount("bytes_allocated"))
        if "bytes_reserved" in latest:
            yield size("reserved", latest.amount("bytes_reserved"))
        if "peak_bytes_in_use" in latest:
            yield size("lifetime_peak", latest.amount("peak_bytes_in_use"))
        if "fragmentation" in peak:
            ratio = min(1, peak.amount("fragmentation"))
            yield Figure("allocator_fragmentation_ratio", RUNTIME, ratio, {"allocator": name})
        # An allocator without a limit states a negative amount.
        if isinstance(free := peak.get("bytes_available"), int) and free >= 0:
            yield size("capacity", peak_bytes + free)
