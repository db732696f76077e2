"""Totals per shape or node, and what each of them normally costs."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping

from msgspec import Struct

from sidecar.model.records import Kernel

WARM_UP_EXECUTIONS = 5
SETTLING_EXECUTIONS = 3  # the last of warm-up, which give a first idea of the usual time
# An execution counts for at most this many times the kernel's usual (90th percentile) time. One stall
# then weighs little, while a slowdown of more than a tenth of the executions moves the limit with it.
OUTLIER_FACTOR = 2
MIN_TICKS = 5  # a shorter kernel is mostly clock rounding
COST_HALF_LIFE_SECONDS = 3600
RECENT_EXECUTIONS = 30
MAX_IMPLS = 4
SHOWN_STEP_SECONDS = 600  # so that a scrape alone seldom changes the state
SMALL_BATCH = 10

KernelId = tuple[str, str, str, str]  # runtime, device, op, shape
Judged = tuple[float, float]  # seconds: taken, and expected from the baseline


class KernelTotals(Struct, gc=False, array_like=True):
    """Saved by position, to keep thousands of them small: new fields go last, with a default."""

    source: str
    kernel: Kernel  # as it last ran
    count: int = 0
    seconds: float = 0  # self time
    cost: float = 0  # recent self time, which ranks kernels
    nested_seconds: float = 0
    usual_seconds: float = 0
    # Executions after warm-up, with outliers cut down, until there are enough.
    learned_count: int = 0
    learned_seconds: float = 0
    learned_squares: float = 0  # stays 0 for reports of means
    learned_fastest: float = 0
    impls: tuple[str, ...] = ()  # those that it was learned with, once it has run in more than one way
    slowdown: float = 0  # over about the last RECENT_EXECUTIONS; 0 until judged
    shown_at: float = 0

    def judged(self, count: int, seconds: float, baseline_seconds: float) -> Judged:
        expected = baseline_seconds * count
        weight = count / RECENT_EXECUTIONS if self.slowdown and count < RECENT_EXECUTIONS else 1
        self.slowdown += (seconds / expected - self.slowdown) * weight
        return seconds, expected

    @property
    def id(self) -> KernelId:
        return self.kernel.runtime, self.kernel.device, self.kernel.op, self.kernel.name

    @property
    def learned_mean(self) -> float:
        return self.learned_seconds / self.learned_count if self.learned_count else 0


class KernelTable:
    def __init__(self, saved: Iterable[KernelTotals], capacity: int, learn_executions: int) -> None:
        self.totals = {(totals.source, *totals.id): totals for totals in saved}
        self.pinned: Mapping[KernelId, float] | None = None
        self._capacity = capacity
        self._learn_executions = learn_executions

    def add(self, source: str, kernel: Kernel, count: int, seconds: float) -> KernelTotals:
        key = (source, kernel.runtime, kernel.device, kernel.op, kernel.name)
        totals = self.totals.get(key)
        if totals is None:
            if len(self.totals) >= self._capacity:
                self._evict()
            totals = self.totals[key] = KernelTotals(source, kernel, count, seconds, seconds)
        else:
            if kernel.impl != totals.kernel.impl:
                learning = totals.learned_count < self._learn_executions
                impls = {*(totals.impls or [totals.kernel.impl]), *([kernel.impl] if learning else [])}
                totals.impls = tuple(sorted(impls))[:MAX_IMPLS]
            totals.kernel = kernel
            totals.count += count
            totals.seconds += seconds
            totals.cost += seconds
        return totals

    def take_early(self, totals: KernelTotals, times: list[float], units: float) -> list[float]:
        """Use a batch, already added, for warm-up and learning. Return the executions left to judge."""
        if (cold := WARM_UP_EXECUTIONS - totals.count + len(times)) > 0:
            if totals.count > WARM_UP_EXECUTIONS - SETTLING_EXECUTIONS:
                settling = max(times[max(0, cold - SETTLING_EXECUTIONS) : cold])
                totals.usual_seconds = max(totals.usual_seconds, settling / units)
            times = times[cold:]
        if times and (wanted := self._learn_executions - totals.learned_count) > 0:
            lesson = _without_outliers(totals, sorted(times[:wanted]), units)
            fastest = lesson[0] / units
            totals.learned_fastest = min(fastest, totals.learned_fastest) if totals.learned_count else fastest
            totals.learned_count += len(lesson)
            totals.learned_seconds += sum(lesson) / units
            totals.learned_squares += (math.hypot(*lesson) / units) ** 2
            return times if self.pinned is not None else times[wanted:]
        return times

    def judge(self, totals: KernelTotals, ordered: list[float], units: float) -> Judged | None:
        if not (mean := self.baseline_seconds(totals)):
            return None
        compared = sum(_without_outliers(totals, ordered, units))
        return totals.judged(len(ordered), compared / units, mean)

    def judge_means(self, totals: KernelTotals, count: int, seconds: float) -> Judged | None:
        """A report's tool has done its own warm-up, and a mean hides outliers."""
        mean = self.baseline_seconds(totals)
        if totals.learned_count < self._learn_executions:
            totals.learned_count += count
            totals.learned_seconds += seconds
        return totals.judged(count, seconds, mean) if mean and count else None

    def baseline_seconds(self, totals: KernelTotals) -> float:
        """0 where the kernel is not judged."""
        if self.pinned is not None:
            mean = self.pinned.get(totals.id, 0)
        else:
            mean = totals.learned_mean if totals.learned_count >= self._learn_executions else 0
        return mean if mean >= MIN_TICKS * totals.kernel.tick_seconds else 0

    def learned(self) -> list[KernelTotals]:
        return [totals for totals in self.totals.values() if totals.learned_count >= self._learn_executions]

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

    def _evict(self) -> None:
        # An evicted kernel starts again from zero. Its series must not be seen to step backwards, so
        # those that were shown go last, and of them the ones that left the scrape longest ago.
        ranks = [totals.shown_at or totals.cost for totals in self.totals.values()]  # a date dwarfs any cost
        keys = list(self.totals)
        for index in sorted(range(len(keys)), key=ranks.__getitem__)[: len(keys) // 3 + 1]:
            del self.totals[keys[index]]


def _without_outliers(totals: KernelTotals, ordered: list[float], units: float) -> list[float]:
    """The same executions, with outliers cut down to a limit."""
    count = len(ordered)
    level = high = ordered[(count - 1) * 9 // 10]
    if count < SMALL_BATCH:
        # It leans on earlier batches, and one execution cannot vouch for itself at all: slow ones in a
        # row raise the limit step by step.
        usual = totals.usual_seconds * units
        level = max(usual, high) if count > 1 else usual
        high = max(
            min(high, OUTLIER_FACTOR * max(level, totals.kernel.tick_seconds * units)), 0.9**count * usual
        )
    totals.usual_seconds = high / units
    if ordered[-1] <= OUTLIER_FACTOR * level:
        return ordered
    limit = OUTLIER_FACTOR * max(level, totals.kernel.tick_seconds * units)
    kept = bisect_right(ordered, limit)
    return ordered[:kept] + [limit] * (count - kept)
