"""PyTorch profiler traces. Host times follow the rules of `key_averages()`."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, filterfalse
from math import floor
from typing import BinaryIO

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from sidecar.formats.chrome_trace import torch_shapes
from sidecar.formats.chrome_trace.allocators import Allocators
from sidecar.formats.chrome_trace.events import IN_OBJECT, EventStream
from sidecar.formats.chrome_trace.numbering import (
    KernelNumbers,
    Key,
    gpu_kernel,
    without_sizes,
)
from sidecar.formats.chrome_trace.timeline import NO_PARENT, Timeline
from sidecar.model.records import ANNOTATION, MAX_EXECUTION_SECONDS, OTHER, Entry, Kernel, Rejected

RUNTIME = "pytorch"
UNITS_PER_SECOND = 1e9
MAX_DURATION_MICROSECONDS = MAX_EXECUTION_SECONDS * 1e6
MAX_START_MICROSECONDS = 4e15  # its nanoseconds fit 62 bits

# The capitalised categories are those of 2021.
_SIDES = {
    **dict.fromkeys(("cpu_op", "Operator"), "op"),
    "user_annotation": ANNOTATION,
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"), "gpu"),
}
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps"}
_ID_MASK = 0xFFFF_FFFF  # ids count up, so their low bits tell them apart within a trace


class _Args(Struct, frozen=True, gc=False):
    external_id: int = field(default=0, name="External id")
    dims: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    allocated: int | None = field(default=None, name="Total Allocated")
    reserved: int = field(default=0, name="Total Reserved")
    device_type: int = field(default=0, name="Device Type")
    device_id: int = field(default=-1, name="Device Id")
    old_external_id: int = field(default=0, name="external id")


class _Event(Struct, gc=False):
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = -1
    dur: float = -1
    args: _Args = _Args()


_EVENTS = msgspec.json.Decoder(list[_Event], strict=False)


def read(file: BinaryIO, settled: bool) -> Iterator[Entry]:
    stream, trace = EventStream(file, IN_OBJECT, _EVENTS), _Trace()
    for events in stream.batches():
        trace.add(events)
    yield from trace.entries()
    if broken := stream.broken + trace.unusable_events:
        yield Rejected("bad_event", broken)


class _Trace:
    def __init__(self) -> None:
        self.unusable_events = 0
        self._numbers = KernelNumbers()
        self._timeline = Timeline()
        self._external_ids = array("I")  # a GPU kernel has that of the op that launched it
        self._allocators = Allocators()
        self._origin: float | None = None

    def add(self, events: list[_Event]) -> None:
        memo, thread_numbers = self._numbers.memo, self._timeline.thread_numbers
        executions, numbers, threads = [], [], []
        for event in events:
            name, args = event.name, event.args
            if (side := _SIDES.get(event.cat)) is None:
                if name == "[memory]":
                    self._note_memory(event)
                continue
            if not (
                0.0 <= event.dur <= MAX_DURATION_MICROSECONDS
                and 0.0 <= event.ts <= MAX_START_MICROSECONDS
                and name
            ):
                self.unusable_events += 1
                continue
            key: Key = (side, name)
            if args.dims:
                values = bytes(args.values) if name in torch_shapes.CONVOLUTIONS else b""
                key = (side, name, bytes(args.dims), bytes(args.types), values)
            if (number := memo.get(key)) is None:
                number = self._numbers.remember(key, _kernel(side, event))
            executions.append(event)
            numbers.append(number)
            threads.append(thread_numbers[side if side == "gpu" else (event.pid, event.tid)])
        if executions:
            self._add_rows(executions, numbers, threads)

    def entries(self) -> Iterator[Entry]:
        timeline, kernels = self._timeline, self._numbers.kernels
        on_host = [kernel.device == "cpu" for kernel in kernels]
        order = timeline.order(on_host)
        parents = timeline.nest(order, on_host, overhang=0)
        merged = self._merge_same_names(order, parents)
        launches = {} if all(on_host) else self._launches(order)
        self._place_work(parents, merged, launches)
        del parents
        yield from timeline.records(filterfalse(merged.__contains__, order), kernels, UNITS_PER_SECOND)
        yield from self._allocators.figures(RUNTIME)

    def _add_rows(self, events: list[_Event], numbers: list[int], threads: list[int]) -> None:
        # A float holds a whole timestamp's nanoseconds only just, so count from a near one.
        if self._origin is None:
            self._origin = events[0].ts // 1
        timeline, origin = self._timeline, self._origin
        timeline.kernel_numbers.fromlist(numbers)
        timeline.threads.fromlist(threads)
        timeline.starts.fromlist([floor((event.ts - origin) * 1e3 + 0.5) for event in events])
        timeline.durations.fromlist([floor(event.dur * 1e3 + 0.5) for event in events])
        self._external_ids.fromlist(
            [(event.args.external_id or event.args.old_external_id) & _ID_MASK for event in events]
        )

    def _note_memory(self, event: _Event) -> None:
        args = event.args
        if args.allocated is not None:
            name = _DEVICE_TYPES.get(args.device_type) or f"device{args.device_type}"
            name = name if args.device_id < 0 else f"{name}:{args.device_id}"
            self._allocators.note(name, event.ts, args.allocated, args.allocated, args.reserved)

    def _merge_same_names(self, order: Sequence[int], parents: Sequence[int]) -> set[int]:
        """An only child with its parent's name is the same call, dispatched again. Return those rows."""
        numbers, self_times = self._timeline.kernel_numbers, self._timeline.self_times
        ops = [kernel.op for kernel in self._numbers.kernels]
        namesakes = [
            row
            for row in order
            if (parent := parents[row]) != NO_PARENT and ops[numbers[row]] == ops[numbers[parent]] != OTHER
        ]
        children = Counter(filter({parents[row] for row in namesakes}.__contains__, parents))
        merged = [row for row in namesakes if children[parents[row]] == 1]
        for row in reversed(merged):
            self_times[parents[row]] += self_times[row]
        return set(merged)

    def _launches(self, order: Sequence[int]) -> dict[int, list[int]]:
        """The rows on the GPU, by the row of the op that launched them."""
        ids, numbers, kernels = self._external_ids, self._timeline.kernel_numbers, self._numbers.kernels
        by_id: dict[int, list[int]] = {}
        for row in order:
            if kernels[numbers[row]].device == "gpu" and ids[row]:
                by_id.setdefault(ids[row], []).append(row)
        is_op = [kernel.device == "cpu" and kernel.impl != ANNOTATION for kernel in kernels]
        return {row: by_id.pop(ids[row]) for row in order if ids[row] in by_id and is_op[numbers[row]]}

    def _place_work(self, parents: Sequence[int], merged: set[int], launches: dict[int, list[int]]) -> None:
        """FLOPs count once: at the innermost op that has them, or at its longest GPU kernel."""
        numbers, kernels = self._timeline.kernel_numbers, self._numbers.kernels
        has_work = [bool(kernel.flops) for kernel in kernels]
        working = array(
            "i", compress(range(len(numbers)), map(has_work.__getitem__, numbers)) if any(has_work) else ()
        )
        encloses_work = bytearray(len(numbers))
        for row in working:
            if row not in merged or row in launches:
                while (row := parents[row]) != NO_PARENT and not encloses_work[row]:
                    encloses_work[row] = True
        idle = cache(lambda number: self._numbers.number(without_sizes(kernels[number])))
        launched = cache(self._launched_kernel)
        for row, gpu_rows in launches.items():
            longest = None if encloses_work[row] else max(gpu_rows, key=self._timeline.durations.__getitem__)
            for position, gpu_row in enumerate(gpu_rows):
                numbers[gpu_row] = launched(numbers[row], numbers[gpu_row], position, gpu_row == longest)
        for row in working:
            if encloses_work[row] or row in launches:
                numbers[row] = idle(numbers[row])

    def _launched_kernel(self, op_number: int, gpu_number: int, position: int, does_work: bool) -> int:
        op, gpu = self._numbers.kernels[op_number], self._numbers.kernels[gpu_number]
        # The kernels of one launch are different computations on the same inputs.
        shape = f"{op.shape} #{position + 1}" if op.shape and position else op.shape
        kernel = replace(op if does_work else without_sizes(op), device="gpu", impl=gpu.op, shape=shape)
        return self._numbers.number(kernel)


def _kernel(side: str, event: _Event) -> Kernel:
    name, args = event.name, event.args
    if side == "gpu":
        return gpu_kernel(RUNTIME, name, launched_by="")
    if name.startswith("ProfilerStep#"):
        return Kernel(RUNTIME, "cpu", "ProfilerStep*", ANNOTATION)
    if side == ANNOTATION:
        return Kernel(RUNTIME, "cpu", name, ANNOTATION)
    work = torch_shapes.describe(name, bytes(args.dims), bytes(args.types), bytes(args.values))
    memory = (("total", work.tensor_bytes),) if work.tensor_bytes else ()
    return Kernel(RUNTIME, "cpu", name, "", work.shape, work.flops, work.tensor_bytes, memory)
