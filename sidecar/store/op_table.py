"""Totals per op and implementation, within a budget of samples."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from decimal import Decimal

from msgspec import Struct

from sidecar.model.records import ANNOTATION, OTHER, Kernel

MEMORY_WINDOW_SECONDS = 300
RECENT_HALF_LIFE_SECONDS = 5
SAMPLES_PER_OP = 20  # the most that one op adds to a scrape, apart from its histogram
OVERFLOW_SERIES = 12  # kept free, so that what overflows keeps its runtime and device

OpKey = tuple[str, str, str, str, str]  # source, runtime, device, op, impl


class Sums(Struct, gc=False):
    count: int = 0
    seconds: float = 0
    self_seconds: float = 0
    compared: float = 0
    expected: float = 0


class OpTotals(Sums, kw_only=True):
    key: OpKey
    flops: float = 0
    tensor_bytes: float = 0
    buckets: list[int] = []  # not cumulative; empty until a single execution is seen
    observed_seconds: float = 0
    compiles: dict[str, int] = {}
    compile_seconds: float = 0
    memory: dict[str, float] = {}
    earlier_memory: dict[str, float] = {}
    memory_since: float = 0
    last_seen: float = 0
    latest_report: Sums | None = None
    # Fading sums for the status page, which has no rate().
    recent_compared: float = 0
    recent_expected: float = 0
    judged_at: float = 0

    def sums(self) -> tuple[int, float, float, float, float]:
        return self.count, self.seconds, self.self_seconds, self.compared, self.expected

    def add(self, kernel: Kernel, count: int, seconds: float, self_seconds: float, now: float) -> None:
        self.count += count
        self.seconds += seconds
        self.self_seconds += self_seconds
        self.flops += kernel.flops * count
        self.tensor_bytes += kernel.tensor_bytes * count
        self.last_seen = now
        if footprint := kernel.footprint():
            if now - self.memory_since > MEMORY_WINDOW_SECONDS:
                recent = now - self.memory_since < 2 * MEMORY_WINDOW_SECONDS
                self.earlier_memory, self.memory, self.memory_since = self.memory if recent else {}, {}, now
            memory = self.memory
            for kind, size in footprint:
                if kind not in memory or size > memory[kind]:
                    memory[kind] = size

    def add_judged(self, compared: float, expected: float, now: float) -> None:
        self.compared += compared
        self.expected += expected
        if now > self.judged_at:
            fade = self.fade(now)
            self.recent_compared, self.recent_expected = (
                self.recent_compared * fade,
                self.recent_expected * fade,
            )
            self.judged_at = now
        self.recent_compared += compared
        self.recent_expected += expected

    def fade(self, now: float) -> float:
        return math.pow(0.5, (now - self.judged_at) / RECENT_HALF_LIFE_SECONDS)

    def recent_memory(self) -> dict[str, float]:
        kinds = {**self.earlier_memory, **self.memory}
        return {kind: max(size, self.earlier_memory.get(kind, 0)) for kind, size in kinds.items()}


class OpTable:
    def __init__(
        self, saved: Iterable[OpTotals], bounds: Sequence[float], samples: int, sources: int
    ) -> None:
        self.bounds = tuple(bounds)
        self._scaled_bounds: dict[float, list[float]] = {}
        self._histogram_samples = len(bounds) + 3
        self._series_samples = SAMPLES_PER_OP + self._histogram_samples
        self._budget = samples - (OVERFLOW_SERIES + sources) * self._series_samples
        self.totals = {totals.key: totals for totals in saved}
        self._spent = self._annotation_samples = self._overflow_series = 0
        self._recount()

    def find(self, source: str, kernel: Kernel, histogram: bool) -> OpTotals:
        key = (source, kernel.runtime, kernel.device, kernel.op, kernel.impl)
        totals = self.totals.get(key)
        if totals is not None and (totals.buckets or not histogram):
            return totals
        price = histogram * self._histogram_samples + (totals is None) * SAMPLES_PER_OP
        # Some servers put batch sizes in the names of their annotations, which would crowd out real ops.
        annotations = self._annotation_samples + price if kernel.impl == ANNOTATION else 0
        if self._spent + price <= self._budget and annotations <= self._budget / 5 and kernel.op != OTHER:
            self._spent += price
            self._annotation_samples = annotations or self._annotation_samples
        else:
            key = (source, kernel.runtime, kernel.device, OTHER, "")
            if key not in self.totals and self._overflow_series >= OVERFLOW_SERIES:
                key = (source, OTHER, OTHER, OTHER, "")
            self._overflow_series += key not in self.totals
        totals = self.totals.get(key) or self.totals.setdefault(key, OpTotals(key=key))
        if histogram and not totals.buckets:
            totals.buckets = [0] * (len(self.bounds) + 1)
        return totals

    def observe(self, totals: OpTotals, ordered: list[float], units_per_second: float) -> None:
        if units_per_second not in self._scaled_bounds:
            self._scaled_bounds[units_per_second] = _scaled(self.bounds, units_per_second)
        bounds, buckets = self._scaled_bounds[units_per_second], totals.buckets
        done, count = 0, len(ordered)
        while done < count:
            bucket = bisect_left(bounds, ordered[done])
            end = bisect_right(ordered, bounds[bucket], done)
            buckets[bucket] += end - done
            done = end

    def rebucket(self, old_bounds: Sequence[float]) -> None:
        """Counts move to the first bound that certainly holds them, so bounds in common stay exact."""
        targets = [*(bisect_left(self.bounds, bound) for bound in old_bounds), len(self.bounds)]
        for totals in self.totals.values():
            if old := totals.buckets:
                totals.buckets = [0] * (len(self.bounds) + 1)
                for target, count in zip(targets, old, strict=True):
                    totals.buckets[target] += count

    def expire(self, before: float) -> None:
        self.totals = {key: totals for key, totals in self.totals.items() if totals.last_seen >= before}
        self._recount()

    def _recount(self) -> None:
        own = [totals for key, totals in self.totals.items() if key[3] != OTHER]
        self._overflow_series = len(self.totals) - len(own)
        self._annotation_samples = self._series_samples * sum(totals.key[4] == ANNOTATION for totals in own)
        self._spent = sum(self._series_samples if totals.buckets else SAMPLES_PER_OP for totals in own)


def _scaled(bounds: tuple[float, ...], units_per_second: float) -> list[float]:
    """In decimal, so that a time printed as exactly a bound falls inside it."""
    return [*(float(Decimal(repr(bound)) * Decimal(units_per_second)) for bound in bounds), float("inf")]
