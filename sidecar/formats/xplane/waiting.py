"""XLA on CPU hands work from thread to thread, so what an op encloses need not be on its own line."""

from array import array
from bisect import bisect_right
from collections.abc import Container

from sidecar.formats.spans import Spans
from sidecar.formats.xplane.sites import MAX_DURATION_PS


class Completions:
    """Pairs an op with its `end:` event, which may be on a line before or after its own."""

    def __init__(self, spans: Spans) -> None:
        self.extended: set[int] = set()
        self._spans = spans
        self._begun: dict[bytes, int] = {}
        self._ended: dict[bytes, int] = {}
        self._late: list[tuple[int, int]] = []

    def begin(self, flow: bytes, index: int) -> None:
        if flow in self._ended:
            self._note(index, self._ended.pop(flow))
        else:
            self._begun[flow] = index

    def end(self, flow: bytes, time: int) -> None:
        if flow in self._begun:
            self._note(self._begun.pop(flow), time)
        else:
            self._ended[flow] = time

    def extend_spans(self) -> None:
        """Only after nesting: a thread that has handed an op over is free to run unrelated ones."""
        for index, extra in self._late:
            self._spans.durations[index] += extra
            self._spans.self_times[index] += extra
            self.extended.add(index)

    def _note(self, index: int, end: int) -> None:
        duration, own = end - self._spans.starts[index], self._spans.durations[index]
        if own < duration <= MAX_DURATION_PS:
            self._late.append((index, duration - own))


def discount_waiting(spans: Spans, waiters: set[int], worker_sites: Container[int]) -> None:
    """Take from each waiter the self time of the workers that began, on any thread, while it lasted.

    The file does not say who waits for whom. With concurrent requests a waiter loses too much, down to
    nothing, and no time counts twice.
    """
    involved = (i for i, site_id in enumerate(spans.kinds) if site_id in worker_sites or i in waiters)
    negated_starts = array("q")  # of the workers so far; negated, so that they ascend
    worked_before = [0]
    for index in sorted(involved, key=spans.starts.__getitem__)[::-1]:
        start, duration = spans.starts[index], spans.durations[index]
        if index in waiters:
            worked = worked_before[-1] - worked_before[bisect_right(negated_starts, -start - duration)]
            spans.self_times[index] = max(0, min(spans.self_times[index], duration - worked))
        if spans.kinds[index] in worker_sites:
            negated_starts.append(-start)
            worked_before.append(worked_before[-1] + spans.self_times[index])
