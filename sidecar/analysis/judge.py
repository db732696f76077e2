"""Judges one baseline against another, shape by shape, and looks for the cause of what changed."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from sidecar import units
from sidecar.analysis import causes as environment
from sidecar.store.baseline_file import Baseline, KernelBaseline
from sidecar.store.kernel_table import MIN_TICKS, WARM_UP_EXECUTIONS

MIN_SAMPLES = 3
ALL_OPS = "the sum of all ops"
# New reorders are lost time only if the rest of the work is the same; otherwise they came with new shapes.
SAME_WORK = 0.9
# About 3 us for each page of output, as measured in a virtual machine.
PAGE_FAULT_SECONDS_PER_BYTE = 0.4e-9
MAX_PAGING_RATIO = 4
PAGING_IS_PARTIAL_FROM = 4  # page faults hit some of an op's shapes; of this many, not all

_REFERENCE = re.compile(r"(^|[:_+ ])ref($|[:_+ ])")


class Thresholds(NamedTuple):
    ratio: float
    min_share: float
    min_loss: float
    min_overlap: float
    sigmas: float


class Change(Struct, kw_only=True):
    """An op or a kernel. Seconds are for NEW's executions: as they were, and as OLD would have run them."""

    runtime: str
    device: str
    op: str
    kernel: str | None = None
    verdict: Literal["slower", "unsure", "faster", "same"] = "same"
    ratio: float = 1
    lost_seconds: float = 0
    seconds: float = 0
    expected_seconds: float = 0
    noise_seconds: float = 0  # one standard error of lost_seconds
    sure_lost_seconds: float = 0  # what even the fastest executions lose
    paging_seconds: float = 0  # how much of the loss fresh memory pages could explain
    share: float = 0
    causes: list[str] = []


class Comparison(Struct, kw_only=True):
    verdict: Literal["regression", "no regression", "could not compare"]
    summary: str
    ratio: float | None
    overlap: float  # the share of NEW's time that could be judged
    differences: list[str]
    ops: list[Change]
    kernels: list[Change]  # only those that changed


def compare(old: Baseline, new: Baseline, thresholds: Thresholds) -> Comparison:
    before = {entry.id: entry for entry in old.kernels}
    pairs = [(before[entry.id], entry) for entry in new.kernels if entry.id in before]
    judged = [(was, now) for was, now in pairs if _can_judge(was, now)]
    kernels = [_kernel_change(was, now) for was, now in judged]
    _rule_out_paging(kernels, thresholds)
    covered = sum(now.seconds for _, now in judged)
    if reorders := _new_reorders(old, new, pairs):
        kernels.append(reorders)
        covered += reorders.seconds
    unmatched = [entry for entry in new.kernels if entry.id not in before and entry.op != "reorder"]
    kernels += _new_reference_kernels(old, unmatched)
    ops = _by_op(kernels)
    whole = _whole_seconds(new)
    overlap = min(1, covered / whole) if whole else 0
    seconds, expected = sum(op.seconds for op in ops), sum(op.expected_seconds for op in ops)
    # Many small ops can each be trivial, and all be slower.
    together = _by_op([replace(kernel, op=ALL_OPS) for kernel in kernels])
    for change in (*ops, *kernels, *together):
        _judge(change, seconds / overlap if overlap else 0, thresholds)
        explained = bool(change.causes) or environment.runs_differently(old, new, change.runtime)
        if change.verdict == "slower" and not _beyond_chance(change, explained, expected, thresholds):
            change.verdict = "unsure"
            if change.paging_seconds > change.lost_seconds / 2 and not change.causes:
                change.causes = ["perhaps page faults on fresh memory"]
    slower = _slower(ops) or _slower(together) or _slower(kernels)
    result = Comparison(
        verdict="regression" if slower else "no regression",
        summary=_summary(slower, any(op.verdict == "unsure" for op in ops), thresholds),
        ratio=seconds / expected if expected else None,
        overlap=overlap,
        differences=environment.differences(old, new) + _only_in_new(unmatched, whole, thresholds),
        ops=_by_loss(ops),
        kernels=_by_loss(kernel for kernel in kernels if kernel.verdict != "same"),
    )
    if not judged or overlap < thresholds.min_overlap:
        result.verdict = "could not compare"
        result.summary = (
            f"only {overlap:.0%} of NEW's time can be judged, and {thresholds.min_overlap:.0%} is needed. "
            f"A kernel needs a known shape, {WARM_UP_EXECUTIONS + MIN_SAMPLES} executions on each side, "
            "and a few microseconds"
        )
    return result


def _whole_seconds(side: Baseline) -> float:
    stated = sum(runtime.seconds for runtime in side.runtimes.values())
    return max(stated, sum(entry.seconds for entry in side.kernels))


def _can_judge(was: KernelBaseline, now: KernelBaseline) -> bool:
    enough = all(side.stdev_seconds is None or side.samples >= MIN_SAMPLES for side in (was, now))
    # A kernel that was too short for the clock can still be seen to have become long.
    return enough and max(was.mean_seconds, now.mean_seconds / 5) >= MIN_TICKS * was.tick_seconds


def _fastest(entry: KernelBaseline) -> float:
    return entry.mean_seconds if entry.fastest_seconds is None else entry.fastest_seconds


def _kernel_change(was: KernelBaseline, now: KernelBaseline) -> Change:
    errors = [(side.stdev_seconds or 0) / math.sqrt(side.samples or 1) for side in (was, now)]
    could_be = min(now.moved_bytes * PAGE_FAULT_SECONDS_PER_BYTE, (MAX_PAGING_RATIO - 1) * was.mean_seconds)
    paging = max(0, min(now.mean_seconds - was.mean_seconds, could_be))
    causes = []
    if was.impl != now.impl:
        fell_back = _REFERENCE.search(now.impl) and not _REFERENCE.search(was.impl)
        what = "fell back to a reference kernel" if fell_back else "implementation"
        causes = [f"{what}: {was.impl or 'default'} -> {now.impl or 'default'}"]
    return Change(
        runtime=now.runtime,
        device=now.device,
        op=now.op,
        kernel=now.kernel,
        seconds=now.mean_seconds * now.executions,
        expected_seconds=max(was.mean_seconds, was.tick_seconds) * now.executions,
        noise_seconds=math.hypot(*errors) * now.executions,
        sure_lost_seconds=(_fastest(now) - _fastest(was)) * now.executions,
        paging_seconds=paging * now.executions,
        causes=causes,
    )


def _new_reorders(
    old: Baseline, new: Baseline, pairs: list[tuple[KernelBaseline, KernelBaseline]]
) -> Change | None:
    """Layout conversions that only NEW runs, less those that only OLD ran, scaled to NEW's traffic."""
    shared = {now.id for _, now in pairs}
    work = [(was, now) for was, now in pairs if now.op != "reorder"]
    old_work = sum(was.mean_seconds * was.executions for was, _ in work)
    all_work = sum(entry.seconds for entry in new.kernels if entry.op != "reorder")
    added, gone = (
        [entry for entry in side.kernels if entry.op == "reorder" and entry.id not in shared]
        for side in (new, old)
    )
    if not added or not old_work or sum(now.seconds for _, now in work) < SAME_WORK * all_work:
        return None
    traffic = sum(was.mean_seconds * now.executions for was, now in work) / old_work
    seconds = sum(entry.mean_seconds * entry.executions for entry in added)
    saved = traffic * sum(entry.mean_seconds * entry.executions for entry in gone)
    return Change(
        runtime=added[0].runtime,
        device=added[0].device,
        op="reorder",
        kernel=f"{len(added)} new, such as {added[0].kernel}",
        seconds=seconds,
        expected_seconds=min(seconds, saved),
        causes=["new reorders"] if saved < seconds else [],
    )


def _rule_out_paging(kernels: list[Change], thresholds: Thresholds) -> None:
    counts = Counter((kernel.runtime, kernel.op) for kernel in kernels)
    spared = {(k.runtime, k.op) for k in kernels if k.seconds < thresholds.ratio * k.expected_seconds}
    for kernel in kernels:
        if counts[op := (kernel.runtime, kernel.op)] >= PAGING_IS_PARTIAL_FROM and op not in spared:
            kernel.paging_seconds = 0


def _new_reference_kernels(old: Baseline, unmatched: list[KernelBaseline]) -> list[Change]:
    """Another data type makes another kernel. If that one has no optimised code, it is still a fall-back."""
    usual = {entry.op for entry in old.kernels if _REFERENCE.search(entry.impl)}
    return [
        Change(
            runtime=entry.runtime,
            device=entry.device,
            op=entry.op,
            kernel=entry.kernel,
            seconds=entry.mean_seconds * entry.executions,
            causes=[f"a new reference kernel: {entry.impl}"],
        )
        for entry in unmatched
        if _REFERENCE.search(entry.impl) and entry.op not in usual
    ]


def _only_in_new(unmatched: list[KernelBaseline], whole_seconds: float, thresholds: Thresholds) -> list[str]:
    groups = defaultdict(list)
    for entry in sorted(unmatched, key=lambda entry: -entry.seconds):
        groups[entry.op or entry.runtime].append(entry)
    return [
        f"not judged, as OLD lacks them: {len(group)} of {op}'s kernels with {share:.0%} of the time, "
        f"such as {group[0].kernel}"
        for op, group in groups.items()
        if (share := sum(entry.seconds for entry in group) / (whole_seconds or 1)) >= thresholds.min_share
    ]


def _by_op(kernels: list[Change]) -> list[Change]:
    groups = defaultdict(list)
    for kernel in sorted(kernels, key=lambda kernel: kernel.expected_seconds - kernel.seconds):
        groups[kernel.runtime, kernel.device, kernel.op].append(kernel)
    return [
        Change(
            runtime=runtime,
            device=device,
            op=op,
            seconds=sum(kernel.seconds for kernel in group),
            expected_seconds=sum(kernel.expected_seconds for kernel in group),
            noise_seconds=math.hypot(*(kernel.noise_seconds for kernel in group)),
            sure_lost_seconds=sum(kernel.sure_lost_seconds for kernel in group),
            paging_seconds=sum(kernel.paging_seconds for kernel in group),
            causes=list(dict.fromkeys(cause for kernel in group for cause in kernel.causes))[:2],
        )
        for (runtime, device, op), group in groups.items()
    ]


def _judge(change: Change, whole_seconds: float, thresholds: Thresholds) -> None:
    change.lost_seconds = change.seconds - change.expected_seconds
    change.ratio = change.seconds / change.expected_seconds if change.expected_seconds else math.inf
    change.share = change.seconds / whole_seconds if whole_seconds else 0
    matters = max(change.seconds, change.expected_seconds) >= thresholds.min_share * whole_seconds
    if matters and abs(change.lost_seconds) > thresholds.sigmas * change.noise_seconds:
        if change.ratio >= thresholds.ratio:
            change.verdict = "slower"
        elif change.ratio <= 1 / thresholds.ratio:
            change.verdict = "faster"


def _beyond_chance(change: Change, explained: bool, expected_seconds: float, thresholds: Thresholds) -> bool:
    """Two runs of one program differ by more than the noise within each.

    The allocator decides, per process, which kernels write to fresh pages, and such a kernel can take
    several times as long throughout. So a change with no visible cause must cost the whole run much,
    beyond what page faults could explain in kernels that only move data.
    """
    if explained:
        return change.kernel is None or change.lost_seconds >= thresholds.min_share * expected_seconds
    enough = thresholds.min_loss * expected_seconds
    sure, likely = (lost - change.paging_seconds for lost in (change.sure_lost_seconds, change.lost_seconds))
    return sure >= enough or likely >= 4 * enough


def _slower(changes: list[Change]) -> list[Change]:
    return _by_loss(change for change in changes if change.verdict == "slower")


def _by_loss(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -change.lost_seconds)


def _summary(slower: list[Change], unsure: bool, thresholds: Thresholds) -> str:
    if unsure and not slower:
        return "what is unsure has no visible cause, and loses no more than unchanged runs can (--min-loss)"
    if not slower:
        return f"nothing that matters takes {thresholds.ratio:g} times as long, shape by shape"
    worst = slower[0]
    name = " ".join(filter(None, (worst.op, worst.kernel))) or f"the nodes of {worst.runtime}"
    how = "is new" if math.isinf(worst.ratio) else f"takes {worst.ratio:.2f} times as long, shape by shape,"
    return f"{name} {how} and loses {units.seconds(worst.lost_seconds)}"
