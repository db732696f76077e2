"""PPL.nn kernel profiling reports: a table by node, a table by op type, then totals, in milliseconds."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from sidecar.formats.multiline import MAX_REPORT_BYTES, MultilineReader, lines_of
from sidecar.formats.sink import Sink, parse_milliseconds
from sidecar.model.records import Entry, Figure, Kernel, Means, Reason, Report, RuntimeInfo

RUNTIME = "pplnn"
MAX_MODELS = 16  # whose latest report is kept, in case the next one includes it
ROUNDING_MILLISECONDS = 0.00005

BANNER = b"ppl.nn version"
CUDA_ENGINE = b"register CudaEngine"
NODE_HEADING = b"----- OP statistics by Node -----"

_COUNT = rb"\[ *(\d{1,10})\]"
_NUMBER = rb"\[ *([^\s\]%]{1,40})%?\]"
_VERSION = re.compile(rb"ppl\.nn version: \[?([\w.-]+)(?:\], commit: \[([\w.-]+))?")
_HEADING = re.compile(
    rb"----- (?:OP statistics by (?:Node|OpType)|(?:TOTAL|(Prefill|Decode)) statistics) -----"
)
# Names are not escaped, so they run from the first opening to the last closing. The second spelling of
# each row is benchmark_llama's.
_ROW_START = re.compile(rb"\b(?:NAME|TYPE|Type): \[")
_NODE = re.compile(rb"NAME: \[(.*)\], AVG_TIME: %b, EXEC_COUNT: %b" % (_NUMBER, _COUNT))
_TYPE = re.compile(
    rb"(?:TYPE|Type): \[(.*)\], (?:AVG_TIME|Avg time): %b, Percentage: %b, (?:excute times|Exec count) %b"
    % (_NUMBER, _NUMBER, _COUNT)
)
_TOTAL = re.compile(
    rb"\b(RUN_COUNT|(?:AVG|TOT)_(?:KERNEL|RUN)_TIME|SCHED_LOST|Run count|(?:Avg|Total) kernel time): %b"
    % _NUMBER
)
_LAST_TOTALS = (b"SCHED_LOST", b"Total kernel time")
_LLAMA_TOTALS = {b"Run count": b"RUN_COUNT", b"Total kernel time": b"TOT_KERNEL_TIME"}
_PLAIN_NUMBER = re.compile(rb"\d{1,13}(?:\.\d*)?")


class Unusable(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Spent(NamedTuple):
    executions: int
    seconds: float

    def since(self, earlier: "Spent") -> "Spent":
        # Rounding can make a small increase come out negative.
        return Spent(max(0, self.executions - earlier.executions), max(0, self.seconds - earlier.seconds))


NOTHING = Spent(0, 0)


class Summary(NamedTuple):
    nodes: dict[bytes, Spent]
    types: dict[bytes, Spent]
    kernels: Spent  # passes over the graph, and the time of all nodes
    runs: Spent
    phase: str  # benchmark_llama reports prefill and decode apart

    @property
    def model(self) -> int:
        """A report does not name its model, so the nodes stand for it."""
        return zlib.crc32(b"\n".join(self.nodes))

    def since(self, earlier: "Summary") -> "Summary":
        """What is new, where the runtime's counters were not reset between two reports."""
        if self.kernels.executions <= earlier.kernels.executions and self != earlier:
            return self  # another process
        kernels = self.kernels.since(earlier.kernels)
        # Run totals are the program's own, and it may or may not let them add up too.
        runs = self.runs.since(earlier.runs) if self.runs.executions > kernels.executions else self.runs
        nodes, types = (
            {name: spent.since(old.get(name, NOTHING)) for name, spent in new.items()}
            for new, old in [(self.nodes, earlier.nodes), (self.types, earlier.types)]
        )
        return Summary(nodes, types, kernels, runs, self.phase)

    def entries(self, device: str) -> Iterator[Entry]:
        for name, spent in self.types.items():
            if spent.executions:
                yield Means(Kernel(RUNTIME, device, _decode(name), layer=self.phase), *spent)
        for name, spent in self.nodes.items():
            if spent.executions:
                yield Means(Kernel(RUNTIME, device, "", layer=_decode(name)), *spent)
        if all(self.runs) and self.kernels.executions:
            run_mean = self.runs.seconds / self.runs.executions
            kernel_mean = self.kernels.seconds / self.kernels.executions
            yield Figure("runs", RUNTIME, self.runs.executions)
            yield Figure("run_seconds", RUNTIME, self.runs.seconds)
            yield Figure("report_run_mean_seconds", RUNTIME, run_mean)
            # The printed SCHED_LOST is the same, except in cumulative reports, where it is wrong.
            yield Figure("report_scheduling_loss_ratio", RUNTIME, max(0, 1 - kernel_mean / run_mean))


def summarise(text: bytes) -> Summary:
    """Work out a whole report, as the reader holds it."""
    lines = lines_of(text)
    node_rows = [row.groups() for row in map(_NODE.match, lines) if row]
    type_rows = [row.groups() for row in map(_TYPE.match, lines) if row]
    total_rows = [row.groups() for row in map(_TOTAL.match, lines) if row]
    if any(len({row[0] for row in rows}) < len(rows) for rows in (node_rows, type_rows, total_rows)):
        raise Unusable("tangled_report")
    heading = _HEADING.match(text)
    phase = heading[1].decode().lower() if heading and heading[1] else ""
    if not phase and not (text.startswith(NODE_HEADING) and node_rows):
        raise Unusable("cut_off")
    if not phase and sum(int(row[3]) for row in type_rows) != len(node_rows):
        raise Unusable("tangled_report")

    totals = {_LLAMA_TOTALS.get(name, name): value for name, value in total_rows}
    run_count = int(_total(totals, b"RUN_COUNT"))
    kernel_seconds = _total(totals, b"TOT_KERNEL_TIME") / 1000
    runs = Spent(run_count, 0 if phase else _total(totals, b"TOT_RUN_TIME") / 1000)
    passes = max((int(count) for _, _, count in node_rows), default=run_count)
    if passes * sum(int(row[3]) for row in type_rows) >= 1 << 50:
        raise Unusable("too_large")

    nodes = {name: Spent(int(count), _seconds(mean, int(count))) for name, mean, count in node_rows}
    types = {}
    for name, mean, percentage, node_count in type_rows:
        # The share is the more precise figure, but is nan when every kernel's time rounds to nothing.
        share = float(percentage) / 100 if _PLAIN_NUMBER.fullmatch(percentage) else None
        seconds = _seconds(mean, passes) if share is None or share > 1 else share * kernel_seconds
        types[name] = Spent(int(node_count) * passes, seconds)

    # After an unfinished report, rows may be another thread's. Then the times do not add up.
    if text.startswith(b"%b\n%b" % (NODE_HEADING, NODE_HEADING)):
        slack = (passes * len(nodes) + 1) * ROUNDING_MILLISECONDS / 1000
        if abs(sum(spent.seconds for spent in nodes.values()) - kernel_seconds) > slack:
            raise Unusable("tangled_report")
    return Summary(nodes, types, Spent(passes, kernel_seconds), runs, phase)


def _total(totals: dict[bytes, bytes], name: bytes) -> float:
    if name not in totals:
        raise Unusable("tangled_report")
    if not _PLAIN_NUMBER.fullmatch(totals[name]):
        raise Unusable("bad_time")
    return float(totals[name])


def _seconds(mean: bytes, count: int) -> float:
    milliseconds = parse_milliseconds(mean) if count else 0  # the mean of nothing prints as -nan
    if milliseconds is None:
        raise Unusable("bad_time")
    return milliseconds * count / 1000


def _decode(padded_name: bytes) -> str:
    return padded_name.rstrip(b" ").decode(errors="replace")


class PplnnReader(MultilineReader):
    def __init__(self, out: Sink) -> None:
        super().__init__(out)
        self._started = False  # a banner has been seen
        self._on_gpu = False
        self._latest: dict[int, bytes] = {}  # this process's last report of each model, oldest first

    def held(self) -> list[bytes]:
        process = [BANNER + b"\n"] * self._started + [CUDA_ENGINE + b"\n"] * self._on_gpu
        return process + lines_of(b"".join(self._latest.values())) + super().held()

    def take(self, line: bytes) -> bool:
        if self.text and self._take_row(line):
            return True
        if b"-----" in line and (heading := _HEADING.search(line)):
            self._take_heading(heading[0], opens=heading[0] == NODE_HEADING or bool(heading[1]))
            return True
        # These two are start-up messages, which stay in the application's log.
        if BANNER in line:
            self._start_process(line)
        elif self._started and CUDA_ENGINE in line:
            self._on_gpu = True
        return False

    def _start_process(self, banner: bytes) -> None:
        self._started, self._on_gpu = True, False
        self._latest.clear()
        if version := _VERSION.search(banner):
            self.out.emit(RuntimeInfo(RUNTIME, version=b"+".join(filter(None, version.groups())).decode()))

    def _take_heading(self, heading: bytes, opens: bool) -> None:
        if opens and self.text:
            self.finish()
            self.hold(heading)  # a doubled heading marks a report that interrupted another
        self.hold(heading)

    def _take_row(self, line: bytes) -> bool:
        start = _ROW_START.search(line)
        if start and (row := _NODE.match(line, start.start()) or _TYPE.match(line, start.start())):
            self.hold(row[0])
        elif total := _TOTAL.search(line):
            self.hold(total[0])
            if total[1] in _LAST_TOTALS and self.text:
                self._complete(self.release())
        else:
            return False
        return True

    def _complete(self, text: bytes) -> None:
        try:
            summary = summarise(text)
        except Unusable as error:
            self.out.reject(error.reason)
            return
        if summary.nodes:
            earlier = self._replace_latest(summary.model, text)
            if earlier and summary.kernels.executions > summary.runs.executions:
                summary = summary.since(summarise(earlier))
        if entries := list(summary.entries("gpu" if self._on_gpu or summary.phase else "cpu")):
            self.out.emit(Report(RUNTIME, entries))

    def _replace_latest(self, model: int, text: bytes) -> bytes | None:
        earlier = self._latest.pop(model, None)
        self._latest[model] = text
        while len(self._latest) > MAX_MODELS or sum(map(len, self._latest.values())) > MAX_REPORT_BYTES:
            del self._latest[next(iter(self._latest))]
        return earlier
