"""Follows benchdnn runs through their headers, result lines, perf lines and closing counts."""

import re
from collections.abc import Iterator

from sidecar.formats.base import LineReader
from sidecar.formats.benchdnn import drivers, headerless
from sidecar.formats.benchdnn.templates import Row, Template, from_column_names
from sidecar.model.records import MAX_EXECUTION_SECONDS, Entry, Figure, Kernel, Means, Quantity

RUNTIME = "benchdnn"
MAX_LINE_BYTES = 16_384
MAX_QUANTITY = 1e24  # of operations, bytes or either per second
OUTCOMES = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments", "failed", "listed")
TIME_GAUGES: dict[str, Quantity] = {"min": "benchmark_min_seconds", "avg": "benchmark_avg_seconds"}

_HEADER = re.compile(r"(?:Output template|Template entries): ")
_CLOSING = re.compile(r"\btests:\d+ passed:\d+ ")
_TALLY = re.compile(r"\b([a-z_]+):(\d{1,15})\b")
_PERF_LINE = re.compile(r"\bperf,[cg]pu\b")


class BenchdnnReader(LineReader):
    _template: Template | None = None
    _driver = ""  # from this run's result lines, for templates that name none

    def read(self, lines: list[bytes]) -> list[bytes]:
        return [line for line in lines if not self._take(line)]

    def held(self) -> list[bytes]:
        lines = [f"Output template: {self._template.text}\n"] if self._template else []
        if self._driver:
            lines.append(f"__REPRO: --{self._driver}\n")
        return [line.encode() for line in lines]

    def _take(self, raw: bytes) -> bool:
        if len(raw) > MAX_LINE_BYTES:
            if is_ours := raw.startswith(b"perf,"):
                self.out.reject("too_large")
            return is_ours
        if not raw.endswith(b"\n"):
            return False  # its last number may be cut short
        line = raw[:-1].decode(errors="replace")
        if "%" in line and (header := _HEADER.search(line)):
            if self._template:  # the run before was killed
                self._driver = ""
            self._template = Template(line[header.end() :])
        elif "__REPRO: " in line:
            self._driver = drivers.driver_in(line.rpartition("__REPRO: ")[2])
        elif " mistrusted:" in line and _CLOSING.search(line):
            self._close_run(line)
        else:
            return self._take_perf_line(line)
        return True

    def _close_run(self, line: str) -> None:
        # Result lines are not counted: failures print twice, and in perf mode passes do not print.
        for outcome, count in _TALLY.findall(line):
            if outcome in OUTCOMES:
                self.out.emit(Figure("benchmark_tests", RUNTIME, int(count), {"outcome": outcome}))
        self._template, self._driver = None, ""

    def _take_perf_line(self, line: str) -> bool:
        row = self._template.read(line) if self._template else None
        if row is None and "perf," in line:
            row = headerless.read(line)
        if row:
            self._add(row)
        elif _PERF_LINE.search(line):
            self.out.reject("torn_line")
        elif not (self._template and self._template.names_its_columns(line)):
            if not (template := from_column_names(line)):
                return False
            self._template = template
        return True

    def _add(self, row: Row) -> None:
        seconds = {stat: value / 1000 for (name, stat), value in row.numbers.items() if name == "time"}
        if not all(0 <= time <= MAX_EXECUTION_SECONDS for time in seconds.values()):
            self.out.reject("bad_time")
        elif any(seconds.values()) or not seconds:  # a skipped problem prints zeros
            for entry in _entries(row, seconds, drivers.op_of(row.texts, self._driver)):
                self.out.emit(entry)


def _entries(row: Row, seconds: dict[str, float], op: str) -> Iterator[Entry]:
    rates = {stat: _known(row.numbers.get(("flops", stat), 0)) for stat in TIME_GAUGES}
    flops = _size(row, "ops") or max(rate * seconds.get(stat, 0) for stat, rate in rates.items())
    kernel = Kernel(
        RUNTIME,
        "gpu"
        if "gpu" in row.texts.get("engine", "") or "--engine=gpu" in row.texts.get("prb", "")
        else "cpu",
        op,
        row.texts.get("impl", ""),
        drivers.problem_of(row.texts),
        flops,
        _size(row, "iobytes") or _size(row, "ibytes") + _size(row, "obytes"),
        tick_seconds=1e-9,  # an average over thousands of runs is finer than the clock
    )
    if seconds.get("avg"):
        yield Means(kernel, 1, seconds["avg"])
    labels = {"device": kernel.device, "op": kernel.op, "impl": kernel.impl, "problem": kernel.shape}
    for stat, gauge in TIME_GAUGES.items():
        if time := seconds.get(stat):
            yield Figure(gauge, RUNTIME, time, labels)
        if rate := rates[stat] or (time and _known(flops / time)):
            yield Figure("benchmark_flops_per_second", RUNTIME, rate, {**labels, "stat": stat})


def _size(row: Row, wanted: str) -> float:
    return next((_known(value) for (name, _), value in row.numbers.items() if name == wanted), 0)


def _known(value: float) -> float:
    """0 for nan, inf and other nonsense."""
    return value if 0 < value <= MAX_QUANTITY else 0
