"""The executions of one trace, in columns of a few bytes each, and how they nest."""

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count, pairwise, starmap
from operator import itemgetter, lt, neg

from sidecar.formats.base import EXECUTIONS_PER_RECORD, in_records
from sidecar.model.records import ANNOTATION, Executions, Kernel

NO_PARENT = -1
_SORTED_AT_ONCE = 8192


class Timeline:
    """Row by row: one execution. Times are whole numbers of the trace's unit."""

    def __init__(self) -> None:
        self.starts = array("q")
        self.durations = array("q")
        self.threads = array("I")
        self.kernel_numbers = array("H")
        self.self_times = self.durations
        self.thread_numbers: dict[Hashable, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self.durations)

    def order(self, encloses: Sequence[bool]) -> Sequence[int]:
        """The rows by start, parents first. `encloses` says of each kernel whether it can be one."""
        rows = range(len(self))
        if all(starmap(lt, pairwise(self.starts))):
            return rows
        ranks = [not flag for flag in encloses]

        def keys(part: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
            durations = map(neg, _pick(self.durations, part))
            kinds = _pick(ranks, _pick(self.kernel_numbers, part))
            return zip(_pick(self.starts, part), durations, kinds, part, strict=True)

        def few_at_a_time(part: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
            for few in _slices(part, 64):
                yield from keys(few)

        # One sort of a million keys would take 200 MB.
        runs = [array("I", map(itemgetter(3), sorted(keys(part)))) for part in _slices(rows, _SORTED_AT_ONCE)]
        return array("I", map(itemgetter(3), heapq.merge(*map(few_at_a_time, runs))))

    def nest(self, order: Sequence[int], encloses: Sequence[bool], overhang: int) -> Sequence[int]:
        """Take children out of `self_times`, and return each row's parent.

        This uses up `starts`. A child may end up to `overhang` after its parent.
        """
        starts, durations, threads, numbers = self.starts, self.durations, self.threads, self.kernel_numbers
        # A start is not needed after its row's turn, so the self time takes its place.
        self_times, self.self_times, self.starts = starts, starts, array("q")
        parents = array("i", [NO_PARENT]) * len(self)
        stacks: dict[int, list[tuple[int, int]]] = {}
        thread: int | None = None
        for row in order:
            if threads[row] != thread:
                thread = threads[row]
                stack = stacks.setdefault(thread, [])
            start, duration = starts[row], durations[row]
            end = start + duration
            self_times[row] = duration
            while stack:
                parent, parent_end = stack[-1]
                if start < parent_end and (end <= parent_end or end - parent_end <= overhang):
                    parents[row] = parent
                    left = self_times[parent] - duration
                    self_times[parent] = left if left > 0 else 0
                    break
                stack.pop()
            if encloses[numbers[row]]:
                stack.append((row, end))
        return parents

    def records(
        self, order: Iterable[int], kernels: Sequence[Kernel], units_per_second: float
    ) -> Iterator[Executions]:
        """The costliest ops first and annotations last, since the store has room for the first only."""
        groups = [array("I") for _ in kernels]
        costs = [0] * len(kernels)
        numbers, self_times = self.kernel_numbers, self.self_times
        for row in order:
            number = numbers[row]
            groups[number].append(row)
            costs[number] += self_times[row]
        op_costs = Counter[tuple[str, str, str]]()
        for kernel, cost in zip(kernels, costs, strict=True):
            op_costs[kernel.device, kernel.op, kernel.impl] += cost

        def rank(group: tuple[Kernel, Sequence[int]]) -> tuple[bool, int]:
            kernel = group[0]
            return kernel.impl == ANNOTATION, -op_costs[kernel.device, kernel.op, kernel.impl]

        for kernel, rows in sorted(zip(kernels, groups, strict=True), key=rank):
            for part in _slices(rows, EXECUTIONS_PER_RECORD):
                times = _pick(self.durations, part)
                own = times if self_times is self.durations else _pick(self_times, part)
                yield from in_records(kernel, times, units_per_second, None if own == times else own)


def _pick(column: Sequence[int], rows: Sequence[int]) -> list[int]:
    return [column[row] for row in rows]


def _slices(rows: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
