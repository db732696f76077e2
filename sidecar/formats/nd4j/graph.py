"""What libnd4j's `GraphProfile::printOut` prints: means per run, in nanoseconds and bytes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sidecar.formats.multiline import MultilineReader
from sidecar.formats.nd4j import RUNTIME
from sidecar.model.records import MAX_EXECUTION_SECONDS, OTHER, Entry, Figure, Kernel, Means, Rejected, Report

MEMORY_KINDS = ("activations", "temporary", "objects", "total")
PHASES = ("preparation", "input", "shape", "array")  # the last three are parts of the first
TOP_HEADING = b"Top 0 reports by EXEC:"
MAX_BYTES = 1 << 60
# Phases cost over a kilobyte a node, so those of later nodes are summed under one name.
MAX_NODES_WITH_PHASES = 5_000


def _pattern(layout: bytes) -> re.Pattern[bytes]:
    return re.compile(layout.replace(b"#", rb"(-?\d{1,20})"))


_START = re.compile(rb"Graph profile: (\d{1,10}) executions(?=\s*$)")
_NODE_START = _pattern(rb"Node: <#:")
_NODE = re.compile(rb"(?m)^Node: <(-?\d+):(.*)>$")
_MEMORY = _pattern(rb"ACT: #; TMP: #; OBJ: #; TTL: #;")
_TIME = _pattern(rb"Time: PREP: # ns; EXEC: # ns; TTL: # ns;")
_PREPARATION = _pattern(rb"PREP: INPUT: # ns; SHAPE: # ns; ARRAY: # ns;")
_CONSTRUCTION = _pattern(rb"Construction time: # ns;")
_EXECUTION = _pattern(rb"Execution time: # ns;")
_FIGURES = re.compile(
    b"|".join(row.pattern for row in (_MEMORY, _TIME, _PREPARATION, _CONSTRUCTION, _EXECUTION))
)
# Each input's buffer holds its rank, that many dimensions, and then its layout.
_INPUTS = re.compile(rb"Inputs:(?: +\[\d[\d, -]{0,1000}\]){1,16}")
_TOP = re.compile(rb"Top \d+ reports by EXEC:")
_END = re.compile(rb"Special timers:\s*$")
_UNUSED = re.compile(
    rb"(?:^|Memory:|Time:|Per-node reports:|No nodes in graph)\s*$|(?:In|Out)puts:(?: \[\d|\s*$)"
)


class GraphProfileReader(MultilineReader):
    def take(self, line: bytes) -> bool:
        if b"Graph profile: " in line and (start := _START.search(line)):
            self.finish()
            self.hold(start[0])
        elif not self.text:
            # Timers that are set are the application's own, and stay in its log.
            return b"No special timers were set" in line
        elif row := _row(line):
            if not self.text.endswith(TOP_HEADING + b"\n"):  # what follows it are repeats
                self.hold(row)
        elif _END.search(line):
            self._complete(self.release())
        else:
            return _UNUSED.search(line) is not None
        return True

    def _complete(self, text: bytes) -> None:
        head, *fields = _NODE.split(text)
        ids, names, blocks = fields[0::3], fields[1::3], fields[2::3]
        (runs,) = _numbers(_START, head.partition(b"\n")[0])
        if len(set(ids)) < len(ids) or len(_MEMORY.findall(head)) > 1:
            self.out.reject("tangled_report")
        elif runs:
            names = [name or b"#" + node_id for node_id, name in zip(ids, names, strict=True)]
            nodes = zip(names, blocks, strict=True)
            self.out.emit(Report(RUNTIME, [*_graph_entries(head, runs), *_node_entries(nodes, runs)]))


def _row(line: bytes) -> bytes | None:
    """The part of a line that is worth holding."""
    if (node := _NODE_START.search(line)) and (text := line[node.start() :].rstrip()).endswith(b">"):
        return text
    if figures := _FIGURES.search(line) or _INPUTS.search(line):
        return figures[0]
    return TOP_HEADING if _TOP.search(line) else None


def _graph_entries(head: bytes, runs: int) -> Iterator[Entry]:
    for kind, size in _memory(head):
        yield Figure("report_memory_bytes", RUNTIME, size, {"kind": kind})
    construction, execution = _seconds(_CONSTRUCTION, head), _seconds(_EXECUTION, head)
    if construction is None or execution is None:
        yield Rejected("bad_time")
    if construction:
        yield Figure("report_construction_seconds", RUNTIME, construction[0])
    if execution:
        yield Figure("runs", RUNTIME, runs)
        yield Figure("run_seconds", RUNTIME, execution[0] * runs)
        yield Figure("report_run_mean_seconds", RUNTIME, execution[0])


def _node_entries(nodes: Iterable[tuple[bytes, bytes]], runs: int) -> Iterator[Entry]:
    phases: defaultdict[tuple[str, str], float] = defaultdict(float)
    for index, (raw_name, block) in enumerate(nodes):
        times, parts = _seconds(_TIME, block), _seconds(_PREPARATION, block)
        if times is None or parts is None:
            yield Rejected("bad_time")
        elif len(_TIME.findall(block)) != 1:  # this node lost its times, or the next one its name
            yield Rejected("torn_line")
        if not times:
            continue
        name = raw_name.decode(errors="replace")
        preparation, execution, _ = times
        kernel = Kernel(
            RUNTIME,
            "cpu",
            name,
            layer=name,
            shape=_input_shapes(block),
            memory=_memory(block),
            tick_seconds=1e-9,
        )
        yield Means(kernel, runs, execution * runs)
        op = kernel.op if index < MAX_NODES_WITH_PHASES else OTHER
        for phase, seconds in zip(PHASES, [preparation, *(parts or ())], strict=False):
            phases[op, phase] += seconds * runs
    for (op, phase), seconds in phases.items():
        yield Figure("op_phase_seconds", RUNTIME, seconds, {"device": "cpu", "op": op, "phase": phase})


def _input_shapes(block: bytes) -> str:
    inputs = _INPUTS.search(block)
    buffers = (
        [text.split(", ") for text in re.findall(r"\[(\d{1,2}, .*?)\]", inputs[0].decode())] if inputs else []
    )
    return ",".join("x".join(numbers[: int(rank)]) or "scalar" for rank, *numbers in buffers)


def _numbers(row: re.Pattern[bytes], text: bytes) -> list[int]:
    match = row.search(text)
    return list(map(int, match.groups())) if match else []


def _seconds(row: re.Pattern[bytes], text: bytes) -> list[float] | None:
    """Empty if the row is missing. None if the wall clock stepped, which makes any of them wrong."""
    times = [nanoseconds / 1e9 for nanoseconds in _numbers(row, text)]
    return times if all(0 <= time <= MAX_EXECUTION_SECONDS for time in times) else None


def _memory(text: bytes) -> tuple[tuple[str, float], ...]:
    sizes = zip(MEMORY_KINDS, _numbers(_MEMORY, text), strict=False)
    return tuple((kind, size) for kind, size in sizes if 0 <= size <= MAX_BYTES)
