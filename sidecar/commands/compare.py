"""`opwatch compare` and `opwatch baseline`."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import msgspec

from sidecar import units
from sidecar.analysis.judge import Change, Comparison
from sidecar.errors import UserError
from sidecar.export import tables
from sidecar.formats.registry import unpacked_head
from sidecar.pipeline import recording
from sidecar.store import baseline_file
from sidecar.store.kernel_table import WARM_UP_EXECUTIONS

EXIT_CODES = {"no regression": 0, "regression": 1, "could not compare": 2}
SHOWN_ROWS = 15
_TEXT_COLUMNS = {"runtime", "op", "kernel", "verdict", "likely cause"}


def load_side(paths: Sequence[str]) -> baseline_file.Baseline:
    files = recording.expand(paths)
    with recording.opened(files[0]) if len(files) == 1 else nullcontext() as only:
        if only and baseline_file.is_baseline(unpacked_head(only.peek())):
            return baseline_file.read(recording.unpacked(only), files[0])
        store = recording.load(paths, opened_first=only)
    return baseline_file.from_store(store, store.kernels.totals.values(), store.info.values())


def write_baseline(paths: Sequence[str]) -> str:
    found = load_side(paths)
    if not found.kernels:
        raise UserError(
            f"no kernel with a known shape ran more than {WARM_UP_EXECUTIONS} times, as warm-up takes"
        )
    text = baseline_file.encode(found).decode()
    if (left_out := len(found.kernels) - text.count('"mean_seconds":')) > 0:
        recording.warn(f"left out the {left_out} cheapest kernels, so that the file fits a ConfigMap")
    return text


def render(result: Comparison, format: str) -> str:
    if format == "json":
        return msgspec.json.format(msgspec.json.encode(result)).decode() + "\n"
    markdown = format == "markdown"
    text, table = (tables.escape_markdown, tables.markdown) if markdown else (str, tables.plain)
    verdict = result.verdict.capitalize()
    parts = [f"{f'**{verdict}**' if markdown else verdict}: {text(result.summary)}."]
    if result.ratio is not None:
        parts.append(
            f"Overall {result.ratio:.2f} times as long, on the {result.overlap:.0%} of NEW's time judged."
        )
    if result.differences:
        parts.append(
            "What differs:\n" + "\n" * markdown + "\n".join(f"- {text(item)}" for item in result.differences)
        )
    for changes in (result.ops, result.kernels):
        notable = sorted(changes, key=lambda change: (change.verdict == "same", -abs(change.lost_seconds)))
        if shown := sorted(notable[:SHOWN_ROWS], key=lambda change: -change.lost_seconds):
            parts.append(table([_cells(change) for change in shown], _TEXT_COLUMNS))
        if len(changes) > SHOWN_ROWS:
            parts.append(f"And {len(changes) - SHOWN_ROWS} more; --format json lists all.")
    return "\n\n".join(parts) + "\n"


def _cells(change: Change) -> dict[str, str]:
    return {
        "runtime": change.runtime + ("" if change.device == "cpu" else f" ({change.device})"),
        "op": change.op or units.UNKNOWN,
        "kernel": change.kernel or units.UNKNOWN,
        "verdict": change.verdict,
        "ratio": "new" if math.isinf(change.ratio) else f"{change.ratio:.2f}x",
        "lost": units.seconds(change.lost_seconds),
        "share": units.percent(change.share),
        "likely cause": "; ".join(change.causes) or units.UNKNOWN,
    }
