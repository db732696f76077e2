"""What the relay and the probe write: a marker and one JSON object a line."""

import re
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.formats.base import LineReader
from sidecar.model import runtimes
from sidecar.model.datatypes import short_name
from sidecar.model.records import (
    MAX_EXECUTION_SECONDS,
    Dropped,
    Executions,
    Figure,
    Kernel,
    Quantity,
    RuntimeInfo,
)
from sidecar.probe.spool import MARKER

MICROSECONDS = 1e6

Count = Annotated[int, Meta(ge=0, le=1 << 53)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Times = Annotated[
    list[Annotated[float, Meta(ge=0, le=MAX_EXECUTION_SECONDS * MICROSECONDS)]], Meta(min_length=1)
]

_PROCESS_FIGURES: dict[str, Quantity] = {
    "wall_seconds": "process_wall_seconds",
    "cpu_seconds": "process_cpu_seconds",
    "cpu_wait_seconds": "process_cpu_wait_seconds",
    "throttled_seconds": "process_throttled_seconds",
    "major_faults": "process_major_faults",
    "resident_bytes": "process_resident_bytes",
    "resident_peak_bytes": "process_resident_peak_bytes",
}
_TYPE = re.compile(r"\w+(?=\[)")


class _Facts(Struct):
    version: str = ""
    isa: str = ""
    threads: str = ""
    probe: str = ""


class _Note(Struct):
    dropped: Count = 0
    process: dict[str, Amount] = {}
    runtime: Annotated[str, Meta(pattern="^[a-z]{0,20}$")] = ""
    facts: _Facts | None = None
    calls: list[tuple[str, str, Times]] = []  # model, inputs
    ops: list[tuple[str, str, str, str, Times]] = []  # op, implementation, layer, shape: of one sampled call
    sampled_seconds: Amount | None = None  # of that call, in the first of its notes
    allocator: dict[str, Amount] = {}


_decode = msgspec.json.Decoder(_Note).decode


class NoteReader(LineReader):
    def read(self, lines: list[bytes]) -> list[bytes]:
        rest = []
        for line in lines:
            if not line.startswith(MARKER):
                rest.append(line)
                continue
            try:
                note = _decode(line[len(MARKER) :])
            except (ValueError, RecursionError):
                self.out.reject("torn_line")
                continue
            self._take_relay(note)
            if note.runtime:
                self._take_probe(note)
        return rest

    def _take_relay(self, note: _Note) -> None:
        if note.dropped:
            self.out.emit(Dropped(note.dropped))
        for name, quantity in _PROCESS_FIGURES.items():
            if name in note.process:
                self.out.emit(Figure(quantity, "", note.process[name]))

    def _take_probe(self, note: _Note) -> None:
        emit, runtime = self.out.emit, note.runtime
        if facts := note.facts:
            emit(RuntimeInfo(runtime, facts.version, facts.isa, facts.threads, facts.probe))
        for model, inputs, times in note.calls:
            kernel = _kernel(runtimes.CALLS, model, "", "", inputs or "no tensors")
            emit(Executions(kernel, times, MICROSECONDS))
        if note.calls:
            emit(Figure("runs", runtime, sum(len(call[2]) for call in note.calls)))
            emit(Figure("run_seconds", runtime, sum(sum(call[2]) for call in note.calls) / MICROSECONDS))
        for op, impl, layer, shape, times in note.ops:
            emit(Executions(_kernel(runtime, op, impl, layer, shape), times, MICROSECONDS, of_one_call=True))
        if note.ops:
            in_ops = [row[4] for row in note.ops if row[0] != runtimes.OUTSIDE_OPS]
            emit(Figure("sampled_ops", runtime, sum(map(len, in_ops))))
            emit(Figure("sampled_op_seconds", runtime, sum(map(sum, in_ops)) / MICROSECONDS))
        if note.sampled_seconds is not None:
            emit(Figure("sampled_runs", runtime, 1))
            emit(Figure("sampled_run_seconds", runtime, note.sampled_seconds))
        for kind, size in note.allocator.items():
            emit(Figure("allocator_bytes", runtime, size, {"allocator": "cpu", "kind": kind}))


@lru_cache(4096)
def _kernel(runtime: str, op: str, impl: str, layer: str, shape: str) -> Kernel:
    return Kernel(runtime, "cpu", op, impl, _with_short_types(shape), layer=layer)


@lru_cache(512)
def _with_short_types(shape: str) -> str:
    return _TYPE.sub(lambda type: short_name(type[0]), shape)
