"""Totals per shape or node, of which the costliest get series of their own."""

import heapq
from collections.abc import Iterable
from zlib import crc32

from msgspec import Struct

from sidecar.model.records import Kernel

COST_HALF_LIFE_SECONDS = 3600
SHOWN_STEP_SECONDS = 600  # so that a scrape alone seldom changes the state
MAX_PARKED = 20_000

Parked = dict[int, tuple[int, float]]  # by checksum of the key: count and seconds


class KernelTotals(Struct, gc=False, array_like=True):
    """Saved by position, to keep thousands of them small: new fields go last, with a default."""

    source: str
    kernel: Kernel  # as it last ran
    count: int = 0
    seconds: float = 0  # self time
    cost: float = 0  # recent self time, which ranks kernels
    nested_seconds: float = 0
    shown_at: float = 0
    seen_at: float = 0

    @property
    def key(self) -> tuple[str, str, str, str, str]:
        return self.source, self.kernel.runtime, self.kernel.device, self.kernel.op, self.kernel.name


class KernelTable:
    def __init__(self, saved: Iterable[KernelTotals], parked: Parked, capacity: int) -> None:
        self.totals = {totals.key: totals for totals in saved}
        # Evicted kernels that once had a series. If one returns, its counters must go on from there.
        self.parked = parked
        self._capacity = capacity

    def add(self, source: str, kernel: Kernel, count: int, seconds: float, now: float) -> KernelTotals:
        key = (source, kernel.runtime, kernel.device, kernel.op, kernel.name)
        totals = self.totals.get(key)
        if totals is None:
            if len(self.totals) >= self._capacity:
                self._evict()
            totals = self.totals[key] = KernelTotals(source, kernel)
            if self.parked and (earlier := self.parked.pop(_checksum(key), None)):
                totals.count, totals.seconds, totals.shown_at = *earlier, 1
        totals.kernel, totals.seen_at = kernel, now
        totals.count += count
        totals.seconds += seconds
        totals.cost += seconds
        return totals

    def show_costliest(self, count: int, now: float) -> list[KernelTotals]:
        def rank(totals: KernelTotals) -> float:  # among equals, series should not come and go
            return totals.cost * (1.25 if now - totals.shown_at < 2 * SHOWN_STEP_SECONDS else 1)

        costliest = heapq.nlargest(count, self.totals.values(), key=rank)
        for totals in costliest:
            totals.shown_at = now if now - totals.shown_at > SHOWN_STEP_SECONDS else totals.shown_at
        return costliest

    def age(self, seconds: float) -> None:
        factor = 0.5 ** (seconds / COST_HALF_LIFE_SECONDS)
        for totals in self.totals.values():
            totals.cost *= factor

    def expire(self, before: float) -> None:
        self.totals = {key: totals for key, totals in self.totals.items() if totals.seen_at >= before}

    def _evict(self) -> None:
        """The cheapest third goes."""
        keys, costs = list(self.totals), [totals.cost for totals in self.totals.values()]
        for index in sorted(range(len(keys)), key=costs.__getitem__)[: len(keys) // 3 + 1]:
            if (totals := self.totals.pop(keys[index])).shown_at:
                self.parked[_checksum(keys[index])] = totals.count, totals.seconds
        for oldest in list(self.parked)[:-MAX_PARKED]:
            del self.parked[oldest]


def _checksum(key: tuple[str, ...]) -> int:
    text = "\0".join(key).encode()
    return crc32(text) << 20 ^ crc32(text[::-1])
