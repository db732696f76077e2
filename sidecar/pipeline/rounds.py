"""Hands each source's fresh executions to its watch, and turns its answers into metrics and history."""

import os
import time
from collections.abc import Callable, Iterator, Mapping

from sidecar.analysis import causes, learning
from sidecar.analysis.expectations import Expectations
from sidecar.analysis.matching import Row
from sidecar.pipeline.watch import SavedWatch, Watch
from sidecar.store.history import Periods, Place, Point, Spent
from sidecar.store.op_table import Sums
from sidecar.store.profiles import Profile
from sidecar.store.totals import SeriesKey, Store

MAX_FINDING_SERIES = 5  # for each source
POINT_SECONDS = 2


class Rounds:
    def __init__(
        self, store: Store, saved: Mapping[str, SavedWatch], clock: Callable[[], float] = time.time
    ) -> None:
        limits = store.limits
        kernels = max(limits.tracked_kernels // limits.sources, 1000)
        self.watches = {
            name: Watch(name, one, limits.learn_executions, kernels) for name, one in saved.items()
        }
        self.pinned: Profile | None = None
        self._store = store
        store.shrink = lambda source, profile: self.watches[source].shrink(profile)
        self._clock = clock
        self._ended_at = dict.fromkeys(saved, clock())
        self.periods = {name: Periods() for name in saved}
        self._charted = {name: Profile(runtimes=store.take_profile(name).runtimes) for name in saved}
        for watch in self.watches.values():
            if watch.input_at:
                watch.history.mark(clock(), "opwatch restarted")

    def pin(self, baseline: Profile) -> None:
        self.pinned, expectations = baseline, Expectations(baseline)
        for watch in self.watches.values():
            watch.pin(expectations)

    def end_all(self) -> None:
        for source in self.watches:
            self.end(source)

    def end(self, source: str, report_runtime: str | None = None) -> None:
        """The store must hold all that has been read of the source."""
        fresh, watch, now = self._store.take_profile(source), self.watches[source], self._clock()
        fresh.add_usage("op_seconds", sum(times.seconds for times in learning.main_times(fresh)))
        if "cpu_seconds" not in fresh.usage and "cpu_seconds" not in watch.learned.usage:
            fresh.add_usage("wall_seconds", now - self._ended_at[source])
        self._ended_at[source] = now
        rows = watch.take(fresh, now, is_report=report_runtime is not None)
        self._count(watch, rows, sum(made.seconds for made in fresh.creations.values()))
        self._chart(watch, fresh, rows, now)
        if report_runtime is not None and fresh.times:
            self._describe_report(source, report_runtime, rows)

    def baseline(self, source: str | None = None) -> Profile:
        return self.pinned or _merged(
            one.learned for name, one in self.watches.items() if source in (None, name)
        )

    def recent(self, source: str | None = None) -> Profile:
        watches = (watch for name, watch in self.watches.items() if source in (None, name))
        return _merged(
            watch.recent.without_due() if watch.expectations else watch.learned for watch in watches
        )

    def gauges(self) -> Iterator[tuple[SeriesKey, float]]:
        learned = [watch.learned for watch in self.watches.values() if watch.stage == "judging"]
        origin, profiles = ("pinned", [self.pinned]) if self.pinned else ("learned", learned)
        yield ("opwatch_baseline_kernels", origin), sum(len(profile.times) for profile in profiles)
        for source, watch in self.watches.items():
            if watch.is_stale(self._clock()):
                continue
            if verdict := watch.verdict:
                yield ("inference_judged_ratio", source), 0 if verdict.lost_sight else verdict.overlap
                if verdict.ratio and verdict.typical_ratio and verdict.verdict != "could not compare":
                    yield ("inference_slowdown_ratio", source, "whole"), verdict.ratio
                    yield ("inference_slowdown_ratio", source, "typical"), verdict.typical_ratio
            for finding in reversed(watch.findings[:MAX_FINDING_SERIES]):
                labels = (source, finding.op, finding.cause)
                yield ("inference_finding_ratio", *labels), finding.ratio
                yield ("inference_finding_lost_share", *labels), finding.lost_share
                yield (
                    ("inference_finding_info", *labels, finding.layer, watch.lasting.first_evidence(finding)),
                    1,
                )

    def _chart(self, watch: Watch, fresh: Profile, rows: list[Row], now: float) -> None:
        source, history, since_point = watch.source, watch.history, self._charted[watch.source]
        if self._store.starts.pop(source, 0) and history.points and since_point.runtimes:
            history.mark(now, "the model restarted")
        for change in causes.differences(since_point, fresh, set(fresh.runtimes)):
            history.mark(now, change)
        since_point.merge(Profile(runtimes=fresh.runtimes, usage=fresh.usage))
        if not fresh.times:
            return
        rows = rows or [Row(kernel, times, times, None) for kernel, times in fresh.times.items()]
        self.periods[source].add(now, map(_place_and_time, rows))
        if not history.points or now - history.points[-1].at >= POINT_SECONDS:
            verdict = (
                watch.verdict if watch.verdict and watch.verdict.verdict != "could not compare" else None
            )
            figures = (verdict and verdict.ratio, verdict and verdict.typical_ratio, causes.load(since_point))
            whole, typical, load = (round(one, 3) if isinstance(one, float) else None for one in figures)
            if load is None and history.points:  # the relay's notes come less often than points may
                load = history.points[-1].busy_cores
            if load and load > (os.cpu_count() or 1):  # a backlog was read, faster than it was written
                load = None
            memory = self._store.figures.get(("inference_process_resident_bytes", source))
            history.add(Point(round(now), whole, typical, load, memory))
            since_point.usage = {}

    def _count(self, watch: Watch, rows: list[Row], creation_seconds: float) -> None:
        """A short round may seem to hold new work by chance. That counts only once it is a finding."""
        by_cause = {finding.cause: finding for finding in watch.findings}
        if "new_work" not in by_cause:
            for row in rows:
                row.new_share = 0
        judged = [row for row in rows if row.is_judged]
        expected = sum(row.expected_mean * row.times.count for row in judged)
        extra = (
            min(by_cause["creation"].lost_share, creation_seconds / expected)
            if "creation" in by_cause and expected
            else 0
        )
        for row in judged:
            op = self._store.ops.find(watch.source, row.kernel, histogram=False)
            op.expected += row.expected_mean * row.times.count
            op.compared += row.times.seconds + extra * row.expected_mean * row.times.count

    def _describe_report(self, source: str, runtime: str, rows: list[Row]) -> None:
        """A profile may cover less than a second, and no `for` can wait out a lone stall in it."""
        whole, figures = Sums(), self._store.figures
        for row in rows:
            share = self._store.ops.find(source, row.kernel, histogram=False).latest_report
            for sums in filter(None, (whole, share)) if row.is_judged else ():
                sums.compared += row.lasting.seconds
                sums.expected += row.expected_mean * row.lasting.count
        figures.pop(key := ("inference_report_slowdown_ratio", source, runtime), None)
        if whole.expected:
            figures[key] = whole.compared / whole.expected


def _place_and_time(row: Row) -> tuple[Place, Spent]:
    kernel, times = row.kernel, row.times
    judged = (times.seconds, row.expected_mean * times.count) if row.is_judged else (0, 0)
    return (kernel.runtime, kernel.device, kernel.op, kernel.layer), Spent(
        times.count, times.seconds, *judged
    )


def _merged(profiles: Iterator[Profile]) -> Profile:
    merged = Profile()
    for profile in profiles:
        merged.merge(profile)
    return merged
