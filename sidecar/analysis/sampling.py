"""Under the probe, whole calls say whether the model is slower, and sampled ops say where and why.

A few sampled calls are too small a part of the time to raise a finding by themselves.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.analysis.scenes import INVISIBLE, Scene
from sidecar.analysis.verdicts import Finding
from sidecar.store.profiles import Profile

MORE_OPS = 1.15
STANDS_OUT = 0.5  # of the calls' loss. Profiling stretches a sampled call, so a part's share of it reads low.


def explained(calls: Scene, slower_calls: Sequence[Finding], in_ops: Sequence[Finding]) -> list[Finding]:
    if not slower_calls:
        return []
    # The name of a model, which stands where a call's op would, is the outermost layer.
    wholes = {
        one.cause: replace(one, op="", layer=one.op, kernel="") for one in sorted(slower_calls, key=_loss)
    }
    whole = max(wholes.values(), key=_loss)
    parts = [_scaled(one, calls, whole) for one in in_ops if one.op and one.cause != "stalls"]
    best = max(in_ops, key=lambda one: one.lost_share, default=None)
    if (
        whole.cause in INVISIBLE
        and best
        and best.cause not in INVISIBLE
        and best.lost_share >= whole.lost_share / 4
    ):
        whole.cause, whole.evidence = best.cause, best.evidence
    was, now = _ops_per_call(calls.reference), _ops_per_call(calls.current)
    for finding in (whole, *parts):
        if finding.cause == "unexplained" and now > MORE_OPS * was > 0:
            finding.cause, finding.evidence = (
                "new_work",
                f"A call runs {now:,.0f} ops, where it ran {was:,.0f}.",
            )
    if any(part.lost_seconds >= STANDS_OUT * whole.lost_seconds for part in parts):
        return parts
    return [*wholes.values(), *parts]


def _scaled(part: Finding, calls: Scene, whole: Finding) -> Finding:
    """From the sampled calls to all of them."""
    share = min(part.lost_share, whole.lost_share)
    return replace(part, lost_share=share, lost_seconds=share * calls.expected_seconds)


def _ops_per_call(profile: Profile) -> float:
    runs = profile.usage.get("sampled_runs")
    return profile.usage.get("sampled_ops", 0) / runs if runs else 0


def _loss(finding: Finding) -> float:
    return finding.lost_seconds
