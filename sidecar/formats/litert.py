"""LiteRT and TensorFlow Lite: the op profile of benchmark_model, as text or CSV, and the profile summary.

The two printers share titles and column names, but not their meaning. benchmark_model gives the calls of
one run, and then the runs. The summary gives all calls since its process began.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sidecar.formats.multiline import MAX_REPORT_BYTES, MultilineReader, lines_of
from sidecar.formats.same_run import Detail, Fingerprint, RunReport, longest
from sidecar.formats.sink import Sink, parse_milliseconds
from sidecar.model.records import Entry, Figure, Kernel, Means, Report

RUNTIME = "litert"
MAX_MODELS = 16  # whose latest summary is kept, since the next one includes it
ROUNDING_MILLISECONDS = 0.0005
BENCHMARK_TITLE = b"=" * 30 + b" Run Order"  # the summary's title is wider

# The tables after these hold no ops, or ops whose time is also in a node of the main table.
_SIDE_HEADING = re.compile(
    rb"Profiling Info for Benchmark Initialization|Delegate internal:|Subgraph \(index: "
)
_MAIN_HEADING = b"Operator-wise Profiling Info"
_TITLE = re.compile(rb"(?<!=)=++ (Run Order|Top by [\w ]{1,20}|Summary by node type|Delegate Statistics) =")
_HEADER = re.compile(rb"\[node type\]|node type, first")
_AFTER_SHARE = re.compile(rb"%,?\s++\S{1,20}%,?\s++\S{1,20}\s++(\d{1,12}),?\s++(.*)")
_TIMINGS = re.compile(rb"Timings \(microseconds\): count=(\d{1,12})\b.{0,200}")
_MEAN_RUN = re.compile(rb" (?:avg|curr)=([\d.e+]+)")
_END = re.compile(rb"\b(\d{1,9}) nodes observed")
_OTHER_LINE = re.compile(
    rb"%,?\s++[\d.]++%|\[[Nn]ode type\]|node type, |Number of nodes executed: |Memory \(bytes\): count="
    rb"|Avg\(us\) |Delegate/"
)
_COLUMN_GAP = re.compile(rb"\t|  ")


class Row(NamedTuple):
    type: str
    name: str
    first: float
    mean: float  # in milliseconds, of one call
    share: float
    calls: int

    def means(self, count: int, milliseconds: float) -> Means:
        impl = "delegate" if "Delegate" in self.type or self.name.startswith("Delegate/") else ""
        return Means(Kernel(RUNTIME, "cpu", self.type, impl, layer=self.name), count, milliseconds / 1000)


def _rows(header: bytes, lines: list[bytes]) -> Iterator[Row]:
    """A type may hold commas and spaces, so fields are counted from the two columns of percentages."""
    prefix_bytes = header.find(b"node type, ")  # only CSV has this, and no padding to end a prefix
    numbers = 4 if b"start" in header[header.find(b"node type") :] else 3
    for line in lines:
        if not (end := _AFTER_SHARE.search(line)):
            continue
        type, *fields = line[max(0, prefix_bytes) : end.start()].rsplit(None, numbers) or [b""]
        texts = [b"0" if text.endswith(b"nan") else text.removesuffix(b",") for text in fields]
        values = [value for value in map(parse_milliseconds, texts) if value is not None]
        if len(values) == numbers:
            type = type.removesuffix(b",") if prefix_bytes >= 0 else _COLUMN_GAP.split(type)[-1]
            name = end[2].strip().replace(b"\t", b",")  # CSV has tabs in place of a name's commas
            first, mean, share = values[-3:]
            type_text, name_text = (text.strip().decode(errors="replace") for text in (type, name))
            yield Row(type_text, name_text, first, mean, share / 100, int(end[1]))


def _benchmark(rows: list[Row], timings: re.Match[bytes], form: str) -> RunReport:
    runs, means = int(timings[1]), _MEAN_RUN.findall(timings[0])
    run_milliseconds = (parse_milliseconds(means[-1]) or 0) / 1000 if means else 0
    counts_calls = any(row.calls for row in rows)  # old releases print 0 for every node
    entries: list[Entry] = []
    for row in rows:
        count = (row.calls if counts_calls else 1) * runs
        if not count and row.mean:  # it ran in only some runs, and its share of their time says how often
            count = min(runs, round(row.share * run_milliseconds * runs / row.mean))
        if count:
            entries.append(row.means(count, row.mean * count))
    if run_milliseconds:
        entries += [
            Figure("runs", RUNTIME, runs),
            Figure("run_seconds", RUNTIME, run_milliseconds * runs / 1000),
            Figure("report_run_mean_seconds", RUNTIME, run_milliseconds / 1000),
        ]
    detail = Detail.EXPORTED if form == "csv" else Detail.PRINTED
    times = [longest(row.mean for row in rows)]
    counts = timings[0].strip().decode(errors="replace")
    return RunReport(
        RUNTIME, entries, Fingerprint(RUNTIME, form, detail, counts, times, ROUNDING_MILLISECONDS)
    )


class Summary(NamedTuple):
    text: bytes
    rows: dict[tuple[str, str, float], Row]  # the time of a node's first call tells one process from another

    def continues(self, earlier: "Summary") -> bool:
        return all(
            key in self.rows and self.rows[key].calls >= row.calls for key, row in earlier.rows.items()
        )

    def entries(self, earlier: "Summary | None") -> Iterator[Entry]:
        for key, row in self.rows.items():
            before = earlier.rows.get(key) if earlier else None
            calls, milliseconds = (before.calls, before.mean * before.calls) if before else (0, 0)
            if row.calls > calls:  # rounding can make a small increase come out negative
                yield row.means(row.calls - calls, max(0, row.mean * row.calls - milliseconds))


class LitertReader(MultilineReader):
    """Of each set of tables only the first, in run order, is held. The others repeat it."""

    def __init__(self, out: Sink) -> None:
        super().__init__(out)
        self._side_heading = b""  # set until the end of a set that is not counted
        self._section = b""
        self._summaries: list[Summary] = []  # the latest of each model, oldest first

    def held(self) -> list[bytes]:
        summaries = b"".join(summary.text for summary in self._summaries)
        return lines_of(summaries + self._side_heading) + super().held()

    def take(self, line: bytes) -> bool:
        if b"= " in line and (title := _TITLE.search(line)):
            self._take_title(title)
        elif self._section == b"Run Order" and (_AFTER_SHARE.search(line) or _HEADER.search(line)):
            self._hold_in_set(line.rstrip(b"\n"))
        elif (heading := _SIDE_HEADING.search(line)) or _MAIN_HEADING in line:
            self.finish()
            self._side_heading, self._section = heading[0] + b"\n" if heading else b"", b""
        elif b"Timings (" in line and (timings := _TIMINGS.search(line)):
            self._hold_in_set(timings[0])
        elif b" nodes observed" in line and (end := _END.search(line)):
            self._hold_in_set(end[0])
            if self.text:
                self._complete(self.release(), nodes=int(end[1]))
            self._side_heading = self._section = b""
        else:
            return bool(self._section and _OTHER_LINE.search(line))
        return True

    def _take_title(self, title: re.Match[bytes]) -> None:
        self._section = title[1]
        if self._section != b"Run Order":
            self._hold_in_set(title[0])
            return
        self.finish()
        if not self._side_heading:
            self.hold(title[0])

    def _hold_in_set(self, line: bytes) -> None:
        if self.text:
            self.hold(line)

    def _complete(self, text: bytes, nodes: int) -> None:
        title, header, *lines = lines_of(text)
        rows, timings = list(_rows(header, lines)), _TIMINGS.search(text)
        if not timings or not _HEADER.search(header) or len(rows) != nodes:
            self.out.reject("bad_time" if sum(b"%" in line for line in lines) == nodes else "tangled_report")
        elif rows and title.startswith(BENCHMARK_TITLE):
            self.out.emit(_benchmark(rows, timings, "csv" if b"node type, " in header else "log"))
        elif rows:
            summary = Summary(text, {(row.type, row.name, row.first): row for row in rows})
            if entries := list(summary.entries(self._replace_summary(summary))):
                self.out.emit(Report(RUNTIME, entries))

    def _replace_summary(self, summary: Summary) -> Summary | None:
        earlier = next(filter(summary.continues, reversed(self._summaries)), None)
        others = [one for one in self._summaries if one is not earlier]
        self._summaries = [*others, summary][-MAX_MODELS:]
        while sum(len(one.text) for one in self._summaries) > MAX_REPORT_BYTES:
            del self._summaries[0]
        return earlier
