"""Finds the op that launched each device event of a PyTorch trace.

A device event usually has the `External id` of its op. In traces of 2023 that id only repeats the
event's `correlation`, and in some it is missing. The op is then the one around the launch call that has
the same correlation.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache

from sidecar.formats.spans import NO_PARENT, Spans


class Launches:
    def __init__(self, spans: Spans, threads: Mapping[Hashable, Sequence[int]]) -> None:
        self.external_ids = array("I")  # by row
        self._spans = spans
        self._threads = threads
        self._device_rows = array("I")
        self._correlations = array("I")  # of the device rows
        # For each thread, the correlation and the time of each launch call, in turns.
        self._calls: dict[Hashable, array[int]] = defaultdict(lambda: array("q"))

    def note_device_event(self, row: int, correlation: int) -> None:
        self._device_rows.append(row)
        self._correlations.append(correlation)

    def note_call(self, thread: Hashable, correlation: int, time: int) -> None:
        self._calls[thread].extend((correlation, time))

    def by_op(self, is_op: Sequence[bool]) -> dict[int, Sequence[int]]:
        """The device rows in order of time, by the row of their op. `is_op` is by kind. Nest first."""
        ids, kinds = self.external_ids, self._spans.kinds
        by_id: dict[int, list[int]] = defaultdict(list)
        by_correlation: dict[int, list[int]] = defaultdict(list)
        for row, correlation in zip(self._device_rows, self._correlations, strict=True):
            if ids[row] not in (0, correlation):
                by_id[ids[row]].append(row)
            elif correlation:
                by_correlation[correlation].append(row)

        launched: dict[int, list[int]] = defaultdict(list)
        for row, device_rows in self._around_calls(by_correlation, is_op):
            launched[row] += device_rows
        for row, id in enumerate(ids if by_id else ()):
            if id in by_id and is_op[kinds[row]]:
                launched[row] += by_id.pop(id)
        return {row: rows if len(rows) == 1 else self._spans.by_start(rows) for row, rows in launched.items()}

    def _around_calls(
        self, by_correlation: dict[int, list[int]], is_op: Sequence[bool]
    ) -> Iterator[tuple[int, list[int]]]:
        in_order = cache(lambda thread: self._spans.by_start(self._threads.get(thread, ())))
        for thread, calls in self._calls.items() if by_correlation else ():
            for correlation, time in zip(calls[0::2], calls[1::2], strict=True):
                if correlation in by_correlation:
                    row = self._innermost_op(in_order(thread), time, is_op)
                    if row != NO_PARENT:
                        yield row, by_correlation.pop(correlation)

    def _innermost_op(self, rows: Sequence[int], time: int, is_op: Sequence[bool]) -> int:
        spans = self._spans
        begun = bisect_right(rows, time, key=spans.starts.__getitem__)
        row = rows[begun - 1] if begun else NO_PARENT
        while row != NO_PARENT and (
            spans.starts[row] + spans.durations[row] < time or not is_op[spans.kinds[row]]
        ):
            row = spans.parents[row]
        return row
