"""The executions of one profile, how they nest, and the time that each has to itself.

There may be millions, so they are held in columns of a few bytes a row.
"""

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import add, le, lt
from typing import Literal

from sidecar.model.records import ANNOTATION, Executions, Kernel

NO_PARENT = -1
DROPPED = -1  # the kind of a row that does not count
EXECUTIONS_PER_RECORD = 2_000
ROWS_PER_SORT = 50_000  # a sort takes some 100 bytes a row, so longer ones are done in parts

# What becomes of a span that starts within another and outlasts it.
Overlap = Literal["child", "sibling", "dropped"]


class Spans:
    """One row is one execution. Times are whole numbers of the profile's own unit.

    A row's kind is a number from 0 up, by which the reader finds its kernel.
    """

    def __init__(self) -> None:
        self.kinds = array("i")
        self.starts = array("q")
        self.durations = array("q")
        self.self_times = array("q")
        self.parents = array("i")

    def __len__(self) -> int:
        return len(self.starts)

    def extend(self, kinds: list[int], starts: list[int], durations: list[int]) -> None:
        self.kinds.fromlist(kinds)
        self.starts.fromlist(starts)
        self.durations.fromlist(durations)

    def end_batch(self) -> range:
        """Return the rows added since the last call. They have no parent or child until they are nested."""
        rows = range(len(self.self_times), len(self))
        self.self_times += self.durations[rows.start :] if rows.start else self.durations
        self.parents += array("i", [NO_PARENT]) * len(rows)
        return rows

    def drop(self, row: int) -> None:
        self.kinds[row], self.self_times[row] = DROPPED, 0

    def by_start(self, rows: Sequence[int], encloses: Sequence[bool] | None = None) -> Sequence[int]:
        """Sort rows so that each comes after the one around it."""
        starts, durations, kinds = self.starts, self.durations, self.kinds
        if all(map(lt, _pick(starts, rows), islice(_pick(starts, rows), 1, None))):
            return rows

        def position(row: int) -> int:
            """The earliest comes first, then the longest, then one that can enclose others."""
            return (starts[row] << 64) - 2 * durations[row] - (encloses[kinds[row]] if encloses else 0)

        parts = [array("I", sorted(part, key=position)) for part in _slices(rows, ROWS_PER_SORT)]
        return array("I", heapq.merge(*parts, key=position)) if len(parts) > 1 else parts[0]

    def nest(self, rows: Sequence[int], overlap: Overlap, encloses: Sequence[bool] | None = None) -> None:
        """Find the parents among one thread's rows, and take each child out of its parent's self time.

        `encloses` says of each kind whether it can be a parent. Without it, all can.
        """
        starts, durations, self_times, parents = self.starts, self.durations, self.self_times, self.parents
        ends = map(add, _pick(starts, rows), _pick(durations, rows))
        if all(map(le, ends, islice(_pick(starts, rows), 1, None))):
            return
        ancestors: list[tuple[int, int]] = []
        parent, parent_end = NO_PARENT, 1 << 64
        for row in self.by_start(rows, encloses):
            start, duration = starts[row], durations[row]
            end = start + duration
            while parent_end <= start or (parent_end < end and overlap == "sibling"):
                parent, parent_end = ancestors.pop()
            if parent != NO_PARENT:
                if parent_end < end and overlap == "dropped":
                    self.drop(row)
                    continue
                parents[row] = parent
                left = self_times[parent] - duration
                self_times[parent] = left if left > 0 else 0
            if encloses is None or encloses[self.kinds[row]]:
                ancestors.append((parent, parent_end))
                parent, parent_end = row, end

    def by_kind(self, kind_count: int) -> list["array[int]"]:
        """The rows of each kind."""
        rows = [array("I") for _ in range(kind_count + 1)]  # the last takes the dropped ones
        for row, kind in enumerate(self.kinds):
            rows[kind].append(row)
        return rows[:-1]

    def executions(
        self, kernels: Sequence[Kernel], rows_by_kind: Iterable["array[int]"], units_per_second: float
    ) -> Iterator[Executions]:
        """The costliest ops come first and annotations last, because the first to come get the series."""
        rows_of: dict[Kernel, array[int]] = defaultdict(lambda: array("I"))
        costs = Counter[tuple[str, str, str]]()
        for kernel, rows in zip(kernels, rows_by_kind, strict=True):
            rows_of[kernel] += rows
            costs[kernel.device, kernel.op, kernel.impl] += sum(_pick(self.self_times, rows))

        def rank(kernel: Kernel) -> tuple[bool, int]:
            return kernel.impl == ANNOTATION, -costs[kernel.device, kernel.op, kernel.impl]

        durations, self_times = self.durations, self.self_times
        any_nested = self_times != durations
        for kernel in sorted(rows_of, key=rank):
            for part in _slices(rows_of[kernel], EXECUTIONS_PER_RECORD):
                times: list[float] = [durations[row] for row in part]
                own: list[float] = [self_times[row] for row in part] if any_nested else times
                yield Executions(kernel, times, units_per_second, None if own == times else own)


def _pick(column: "array[int]", rows: Sequence[int]) -> Iterable[int]:
    if isinstance(rows, range):
        return column[rows.start : rows.stop]
    return (column[row] for row in rows)


def _slices(rows: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
