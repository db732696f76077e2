"""What `/findings` says: each source's verdict, and the findings of them all."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from sidecar.analysis.judge import headline
from sidecar.analysis.verdicts import Finding
from sidecar.pipeline.watch import Watch

State = Literal["regression", "could not compare", "learning", "no recent input", "no regression"]


class SourceVerdict(Struct, kw_only=True):
    source: str
    verdict: State
    summary: str
    ratio: float | None = None
    typical_ratio: float | None = None
    overlap: float | None = None
    detectable_ratio: float | None = None
    input_at: float | None = None


class Findings(Struct):
    verdict: State  # the gravest of the sources'
    ratio: float | None  # of all judged time
    findings: list[Finding]
    sources: list[SourceVerdict]


def findings(watches: Iterable[Watch], now: float) -> Findings:
    sources, found, seconds, expected = [], [], 0.0, 0.0
    for watch in watches:
        sources.append(source := source_verdict(watch, now))
        if source.verdict == "regression":
            found += watch.findings
        if source.ratio and watch.verdict:
            seconds += (judged := watch.verdict.new.seconds * watch.verdict.overlap)
            expected += judged / source.ratio
    gravest = min((source.verdict for source in sources), key=get_args(State).index)
    found.sort(key=lambda finding: -finding.lost_seconds)
    return Findings(gravest, seconds / expected if expected else None, found, sources)


def source_verdict(watch: Watch, now: float) -> SourceVerdict:
    result = SourceVerdict(
        source=watch.source, verdict="learning", summary="", input_at=watch.input_at or None
    )
    verdict = watch.verdict
    if watch.is_stale(now):
        result.verdict, result.summary = "no recent input", "no timings have arrived in the last minutes"
    elif watch.expectations is None:
        result.summary = "the baseline is still being learned"
    elif watch.findings:
        result.verdict, result.summary = "regression", headline(watch.findings[0])
    elif verdict is None or verdict.findings:
        result.summary = "the baseline is ready, and the first executions are being gathered"
    else:
        result.verdict, result.summary = verdict.verdict, verdict.summary
    if verdict and result.verdict not in ("learning", "no recent input"):
        result.overlap, result.detectable_ratio = verdict.overlap, verdict.detectable_ratio
        if result.verdict != "could not compare":
            result.ratio, result.typical_ratio = verdict.ratio, verdict.typical_ratio
    return result
