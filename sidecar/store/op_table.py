"""Totals per op and implementation, within a budget of samples."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import zip_longest

from msgspec import Struct

from sidecar.model.records import ANNOTATION, OTHER, Kernel

MEMORY_WINDOW_SECONDS = 300
SAMPLES_PER_OP = 10  # what an op usually adds to a scrape, apart from its histogram
OVERFLOW_SERIES = 8  # kept free, so that what overflows keeps its runtime and device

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

    def absorb(self, other: "OpTotals") -> None:
        """Take over the counters of an op that loses its own series."""
        for field in (
            *Sums.__struct_fields__,
            "flops",
            "tensor_bytes",
            "observed_seconds",
            "compile_seconds",
        ):
            setattr(self, field, getattr(self, field) + getattr(other, field))
        self.buckets = [
            ours + theirs for ours, theirs in zip_longest(self.buckets, other.buckets, fillvalue=0)
        ]
        self.compiles = dict(Counter(self.compiles) + Counter(other.compiles))
        self.last_seen = max(self.last_seen, other.last_seen)

    def recent_memory(self) -> dict[str, float]:
        kinds = {**self.earlier_memory, **self.memory}
        return {kind: max(size, self.earlier_memory.get(kind, 0)) for kind, size in kinds.items()}


class OpTable:
    """Half of the budget is shared out evenly, so that no source is left without ops. The rest is common."""

    def __init__(self, bounds: Sequence[float], samples: int, sources: int) -> None:
        self.bounds = tuple(bounds)
        self.totals: dict[OpKey, OpTotals] = {}
        self._scaled_bounds: dict[float, list[float]] = {}
        self._histogram_samples = len(bounds) + 3
        self._budget = max(
            0, samples - (OVERFLOW_SERIES + sources) * (SAMPLES_PER_OP + self._histogram_samples)
        )
        self._own_budget = self._budget // (2 * sources)
        self._spent = Counter[str]()
        self._common_spent = self._annotation_samples = self._overflow_series = 0

    def restore(self, saved: Iterable[OpTotals], old_bounds: Sequence[float]) -> None:
        """Counts move to the first bound that certainly holds them, so bounds in common stay exact."""
        targets = [*(bisect_left(self.bounds, bound) for bound in old_bounds), len(self.bounds)]
        self.totals, self._spent = {}, Counter()
        self._common_spent = self._annotation_samples = self._overflow_series = 0
        for totals in sorted(saved, key=lambda totals: -totals.self_seconds):
            if old := totals.buckets:
                totals.buckets = [0] * (len(self.bounds) + 1)
                for target, count in zip(targets, old, strict=True):
                    totals.buckets[target] += count
            place = self._place(totals.key, bool(old))
            if place.key == totals.key and not (place.count or place.compiles):
                self.totals[totals.key] = totals
            else:
                place.absorb(totals)

    def find(self, source: str, kernel: Kernel, histogram: bool) -> OpTotals:
        key = (source, kernel.runtime, kernel.device, kernel.op, kernel.impl)
        totals = self.totals.get(key)
        return (
            totals
            if totals is not None and (totals.buckets or not histogram)
            else self._place(key, histogram)
        )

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

    def expire(self, before: float) -> None:
        alive = [totals for totals in self.totals.values() if totals.last_seen >= before]
        if len(alive) < len(self.totals):
            self.restore(alive, self.bounds)

    def _place(self, key: OpKey, histogram: bool) -> OpTotals:
        price = histogram * self._histogram_samples + (key not in self.totals) * SAMPLES_PER_OP
        if key[3] == OTHER or not self._pay(key, price):
            key = (*key[:3], OTHER, "")
            if key not in self.totals and self._overflow_series >= OVERFLOW_SERIES:
                key = (key[0], OTHER, OTHER, OTHER, "")
            self._overflow_series += key not in self.totals
        totals = self.totals.get(key) or self.totals.setdefault(key, OpTotals(key=key))
        if histogram and not totals.buckets:
            totals.buckets = [0] * (len(self.bounds) + 1)
        return totals

    def _pay(self, key: OpKey, price: int) -> bool:
        source, is_annotation = key[0], key[4] == ANNOTATION
        common = min(price, max(0, self._spent[source] + price - self._own_budget))
        # Some servers put batch sizes in the names of their annotations, which would crowd out real ops.
        if is_annotation and self._annotation_samples + price > self._budget / 5:
            return False
        if self._common_spent + common > self._budget / 2:
            return False
        self._spent[source] += price
        self._common_spent += common
        self._annotation_samples += is_annotation * price
        return True


def _scaled(bounds: tuple[float, ...], units_per_second: float) -> list[float]:
    """In decimal, so that a time printed as exactly a bound falls inside it."""
    return [*(float(Decimal(repr(bound)) * Decimal(units_per_second)) for bound in bounds), float("inf")]
