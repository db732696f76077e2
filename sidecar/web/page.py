"""The status page, and the same view as a file."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from sidecar import __version__, units
from sidecar.analysis import ranking
from sidecar.analysis.ranking import Peaks, Ranked
from sidecar.model.catalog import CATALOG
from sidecar.store.totals import DEFAULT_BUCKETS, Totals
from sidecar.web import roofline
from sidecar.web.api import Findings

SHOWN_OPS = 15
SHOWN_KERNELS = 12
SHOWN_FIGURES = 40
STALE_SECONDS = 300

_PROBLEMS = {
    "opwatch_file_errors": "file errors",
    "opwatch_reclaim_errors": "failures to reclaim",
    "opwatch_series_overflow": "past the series cap",
    "opwatch_bytes_lost": "bytes lost",
    "opwatch_passthrough_dropped_bytes": "bytes of output dropped",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("sidecar.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"seconds": units.seconds, "scaled": units.scaled, "percent": units.percent}


class SourceHealth(NamedTuple):
    name: str
    state: str
    files: int
    lines: int
    lag_bytes: float
    age_seconds: float | None
    problems: list[str]


def status(totals: Totals, findings: Findings, notice: str) -> str:
    figures = dict(totals.figures)
    names = [key[1] for key in figures if key[0] == "opwatch_files"]
    if any(count for key, count in figures.items() if key[0] == "opwatch_state_errors"):
        notice += " The state could not always be loaded or saved; the log says why."
    if figures.get(("opwatch_baseline_file_usable",)) == 0:
        notice += " The pinned baseline file cannot be used; the log says why."
    sources = [_health(name, figures) for name in names]
    return _render(
        totals, Peaks(), live=True, title="live", notice=notice, sources=sources, findings=findings
    )


def report(totals: Totals, title: str, peaks: Peaks) -> str:
    return _render(totals, peaks, live=False, title=title, notice="", sources=[], findings=None)


def _render(totals: Totals, peaks: Peaks, live: bool, **context: Any) -> str:
    ops, kernels = ranking.rank(totals, "op", peaks), ranking.rank(totals, "kernel", peaks)
    # Graph lines repeat the time of the primitives inside them.
    counted = [op for op in totals.ops if op.key[1] != "onednn_graph"] or totals.ops
    seconds = sum(op.self_seconds for op in counted)
    plotted = [item.row for item in (kernels if any(item.row.flops for item in kernels) else ops)[:200]]
    return _templates.get_template("page.html").render(
        context,
        live=live,
        version=__version__,
        executions=sum(op.count for op in counted),
        seconds=seconds,
        ops=[(item, _bars(item, totals.buckets)) for item in ops[:SHOWN_OPS]],
        more_ops=max(0, len(ops) - SHOWN_OPS),
        kernels=kernels[:SHOWN_KERNELS],
        runtimes=[info for _, info in totals.info],
        memory=_memory(totals)[:SHOWN_FIGURES],
        roofline=roofline.plot(plotted, list(ranking.device_peaks(totals, peaks).values())),
    )


def _bars(item: Ranked, bounds: Sequence[float]) -> list[tuple[float, str]]:
    """Height and caption of each bar. All ops share one scale, whatever buckets are configured."""
    counts = [0] * (len(DEFAULT_BUCKETS) + 1)
    for bound, count in zip([*bounds, float("inf")], item.buckets, strict=False):
        counts[bisect_left(DEFAULT_BUCKETS, bound)] += count
    captions = [*(f"up to {units.seconds(bound)}" for bound in DEFAULT_BUCKETS), "longer"]
    tallest = max(counts)
    return (
        [(n / tallest, f"{text}: {n:,}") for n, text in zip(counts, captions, strict=True)] if tallest else []
    )


def _health(name: str, figures: dict[tuple[str, ...], float]) -> SourceHealth:
    own = {key[0]: value for key, value in figures.items() if key[1:] == (name,)}
    problems = [f"{own[metric]:,.0f} {text}" for metric, text in _PROBLEMS.items() if own.get(metric)]
    problems += [
        f"{count:,.0f} skipped as {key[2]}"
        for key, count in figures.items()
        if key[:2] == ("opwatch_rejected", name) and count
    ]
    last = own["opwatch_last_record_timestamp_seconds"]
    age = time.time() - last if last else None
    if age is not None:
        state = "reading" if age < STALE_SECONDS else "quiet"
    elif own["opwatch_lines_read"]:
        state = "no records in its lines"
    else:
        state = "files are empty" if own["opwatch_files"] else "waiting for files"
    files, lines = int(own["opwatch_files"]), int(own["opwatch_lines_read"])
    return SourceHealth(name, state, files, lines, own["opwatch_lag_bytes"], age, problems)


def _memory(totals: Totals) -> list[tuple[str, dict[str, float]]]:
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, *values), size in totals.figures:
        labels = dict(zip(CATALOG[name].labels, values, strict=True))
        if name == "inference_allocator_bytes":
            rows[f"{labels['runtime']} allocator {labels['allocator']}"][labels["kind"].replace("_", " ")] = (
                size
            )
        elif name == "inference_report_memory_bytes":
            rows[f"{labels['runtime']} graph"][labels["kind"]] = size
        elif name.startswith("inference_process_resident"):
            rows["inference processes"]["peak" if "peak" in name else "resident"] = size
    return list(rows.items())
