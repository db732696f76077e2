"""Adds records up. One thread owns a store; others get snapshots."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from operator import sub

import msgspec
from msgspec import Struct

from sidecar.model.catalog import CATALOG
from sidecar.model.records import (
    OTHER,
    Compiles,
    Executions,
    Figure,
    Means,
    Record,
    Rejected,
    Report,
    RuntimeInfo,
    clean,
)
from sidecar.store.kernel_table import KernelTable, KernelTotals
from sidecar.store.op_table import OpKey, OpTable, OpTotals, Sums

DEFAULT_BUCKETS = (*(float(f"{step}e{power}") for power in range(-6, 1) for step in (1, 2.5, 5)), 10.0)
HEALTH_SAMPLES = 30  # for the daemon
SOURCE_SAMPLES = 30  # for each source
FIGURE_SHARE = 0.2

SeriesKey = tuple[str, ...]  # a name in the catalog, then its label values


class Limits(Struct, frozen=True):
    buckets: Sequence[float] = DEFAULT_BUCKETS
    max_samples: int = 15_000
    kernel_series: int = 250
    tracked_kernels: int = 10_000
    learn_executions: int = 50
    sources: int = 1


class Totals(Struct):
    """A store's content, as it is saved and as it is shown."""

    buckets: Sequence[float] = ()
    ops: list[OpTotals] = []
    kernels: list[KernelTotals] = []
    figures: list[tuple[SeriesKey, float]] = []
    info: list[tuple[str, RuntimeInfo]] = []
    first_info: list[tuple[str, RuntimeInfo]] = []  # under which baselines were learned

    def keep_sources(self, sources: Container[str]) -> None:
        self.ops = [op for op in self.ops if op.key[0] in sources]
        self.kernels = [totals for totals in self.kernels if totals.source in sources]
        self.info = [item for item in self.info if item[0] in sources]
        self.first_info = [item for item in self.first_info if item[0] in sources]
        self.figures = [
            (key, value)
            for key, value in self.figures
            if "source" not in CATALOG[key[0]].labels or key[1] in sources
        ]


class Store:
    def __init__(self, limits: Limits, saved: Totals | None = None, clock: Callable[[], float] = time.time):
        saved = saved or Totals()
        self.limits = limits
        self.now = clock()
        self._clock = clock
        self._max_figures = int(limits.max_samples * FIGURE_SHARE)
        taken = (
            self._max_figures + 2 * limits.kernel_series + HEALTH_SAMPLES + SOURCE_SAMPLES * limits.sources
        )
        self.ops = OpTable(saved.ops, limits.buckets, limits.max_samples - taken, limits.sources)
        self.ops.rebucket(saved.buckets)
        self.kernels = KernelTable(saved.kernels, limits.tracked_kernels, limits.learn_executions)
        self.figures = dict(saved.figures)
        self.info = {(source, info.runtime): info for source, info in saved.info}
        self.first_info = {(source, info.runtime): info for source, info in saved.first_info}
        self._spikes: dict[OpKey, float] | None = None  # time above the median, while a report is added

    def add(self, source: str, records: Iterable[Record]) -> None:
        self.now = self._clock()
        seen = False
        for record in records:
            if isinstance(record, Executions):
                self._add_executions(source, record)
            elif isinstance(record, Rejected):
                self.count("opwatch_rejected", source, record.reason, by=record.count)
                continue
            elif isinstance(record, RuntimeInfo):
                self._add_info(source, record)
                continue
            elif isinstance(record, Means):
                self._add_means(source, record)
            elif isinstance(record, Compiles):
                self._add_compiles(source, record)
            elif isinstance(record, Figure):
                self._add_figure(source, record)
            elif isinstance(record, Report):
                self.add_report(source, record.runtime, record.entries)
            seen = True
        if seen:
            self.figures["opwatch_last_record_timestamp_seconds", source] = self.now

    def add_report(self, source: str, runtime: str, records: Iterable[Record]) -> None:
        """Add a whole report or profile, and remember its own share for the report gauges."""
        before = {
            key: totals.sums() for key, totals in self.ops.totals.items() if key[:2] == (source, runtime)
        }
        # A profile may cover less than a second, and no `for` can wait out a spike in it.
        spikes = self._spikes = defaultdict(float)
        try:
            self.add(source, records)
        finally:
            self._spikes = None
        shares = {
            key: Sums(*map(sub, totals.sums(), before.get(key, (0, 0, 0, 0, 0))))
            for key, totals in self.ops.totals.items()
            if key[:2] == (source, runtime)
        }
        if not any(share.count for share in shares.values()):
            return  # an empty capture says nothing about the model
        for key, share in shares.items():
            share.compared -= spikes[key]
            self.ops.totals[key].latest_report = share if share.count or share.expected else None
        self.figures["inference_report_timestamp_seconds", source, runtime] = self.now
        self.figures.pop(slowdown := ("inference_report_slowdown_ratio", source, runtime), None)
        if expected := sum(share.expected for share in shares.values()):
            self.figures[slowdown] = sum(share.compared for share in shares.values()) / expected

    def count(self, *key: str, by: float = 1) -> None:
        """Raise one of opwatch's own counters. They are saved with the totals that they describe."""
        self.figures[key] = self.figures.get(key, 0) + by

    def expire(self, unseen_seconds: float) -> None:
        self.ops.expire(before=self._clock() - unseen_seconds)
        alive = {key[:4] for key in self.ops.totals}
        self.kernels.totals = {key: totals for key, totals in self.kernels.totals.items() if key[:4] in alive}

    def totals(self) -> Totals:
        return self._totals(list(self.kernels.totals.values()))

    def snapshot(self) -> Totals:
        """A copy that later records leave alone, with the costliest kernels only."""
        shown = self._totals(self.kernels.show_costliest(self.limits.kernel_series, self._clock()))
        return msgspec.msgpack.decode(msgspec.msgpack.encode(shown), type=Totals)

    def _totals(self, kernels: list[KernelTotals]) -> Totals:
        info, first = (
            [(key[0], info) for key, info in table.items()] for table in (self.info, self.first_info)
        )
        ops, figures = list(self.ops.totals.values()), list(self.figures.items())
        return Totals(self.ops.bounds, ops, kernels, figures, info, first)

    def _add_executions(self, source: str, record: Executions) -> None:
        kernel, times, units = record.kernel, record.times, record.units_per_second
        own_times = record.self_times or times
        seconds = sum(times) / units
        self_seconds = seconds if own_times is times else sum(own_times) / units
        op = self.ops.find(source, kernel, histogram=True)
        op.add(kernel, len(times) if record.count is None else record.count, seconds, self_seconds, self.now)
        op.observed_seconds += seconds
        if op.key[3] == OTHER:
            self.count("opwatch_series_overflow", source, by=len(times))
        if kernel.name:
            totals = self.kernels.add(source, kernel, len(times), self_seconds)
            if own_times is not times:
                totals.nested_seconds += seconds - self_seconds
            if to_judge := self.kernels.take_early(totals, own_times, units):
                to_judge.sort()
                if judged := self.kernels.judge(totals, to_judge, units):
                    op.add_judged(*judged, self.now)
                    if self._spikes is not None:
                        typical = to_judge[len(to_judge) // 2] * len(to_judge) / units
                        self._spikes[op.key] += max(0, judged[0] - typical)
        times.sort()
        self.ops.observe(op, times, units)

    def _add_means(self, source: str, record: Means) -> None:
        kernel, count, seconds = record.kernel, record.count, record.seconds
        op = self.ops.find(source, kernel, histogram=False)
        op.last_seen = self.now
        if kernel.op:
            op.add(kernel, count, seconds, seconds, self.now)
        if op.key[3] == OTHER:
            self.count("opwatch_series_overflow", source, by=count)
        if kernel.name:
            totals = self.kernels.add(source, kernel, count, seconds)
            if judged := self.kernels.judge_means(totals, count, seconds):
                op.add_judged(*judged, self.now)

    def _add_compiles(self, source: str, record: Compiles) -> None:
        op = self.ops.find(source, record.kernel, histogram=False)
        op.compiles[record.cache] = op.compiles.get(record.cache, 0) + record.count
        op.compile_seconds += record.seconds
        op.last_seen = self.now

    def _add_figure(self, source: str, figure: Figure) -> None:
        name = f"inference_{figure.quantity}"
        spec = CATALOG[name]
        if not math.isfinite(figure.value) or (spec.type == "counter" and figure.value < 0):
            self.count("opwatch_rejected", source, "bad_event")
            return
        key = (
            name,
            source,
            figure.runtime,
            *(clean(figure.labels.get(label, "")) for label in spec.labels[2:]),
        )
        # The rest are few and have room kept for them; so, ahead of per-op figures, do allocators.
        room = 0.75 if "op" in spec.labels else 0.9 if "allocator" in spec.labels else math.inf
        if key not in self.figures and len(self.figures) >= room * self._max_figures:
            self.count("opwatch_series_overflow", source)
            if spec.type == "gauge":
                return
            key = (*key[:4], OTHER, *key[5:])
        self.figures[key] = figure.value + (self.figures.get(key, 0) if spec.type == "counter" else 0)

    def _add_info(self, source: str, new: RuntimeInfo) -> None:
        key = (source, new.runtime)
        self.info[key] = _merged(new, self.info.get(key, new))
        self.first_info[key] = _merged(self.first_info.get(key, new), new)


def _merged(preferred: RuntimeInfo, other: RuntimeInfo) -> RuntimeInfo:
    fields = (
        preferred.version or other.version,
        preferred.isa or other.isa,
        preferred.threads or other.threads,
    )
    return RuntimeInfo(preferred.runtime, *map(clean, fields))
