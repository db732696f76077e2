"""How the latest executions of a source, its trial, differ from the minutes before them."""

import math
from collections.abc import Sequence

from msgspec import Struct

from sidecar.analysis.scenes import INVISIBLE
from sidecar.analysis.verdicts import Finding, Policy, Verdict

CLEAR_RATIO = 1.25
# Any machine is a little slower or faster for a moment. So a small change that has no visible cause must last
# for this much of the model's time: to begin a finding, and to end one or lower the baseline.
BEGINNING_SECONDS = 4
ENDING_SECONDS = 15


class Shift(Struct, kw_only=True):
    in_doubt: bool  # until it has lasted, or is plain and has enough evidence
    is_plain: bool  # it is large, or has a visible cause
    has_lasted: bool
    is_better: bool
    starts_window: bool


def shift(earlier: Verdict | None, trial: Verdict, findings: Sequence[Finding], policy: Policy) -> Shift:
    """`findings` are those that stand now."""
    # While stalls are a finding, the few of them in a short trial are no lone ones.
    with_stalls = any(finding.cause == "stalls" for finding in findings)
    ratio, before = _ratio(trial, with_stalls), earlier or trial
    step = abs(math.log(ratio / _ratio(before, with_stalls)))
    if _is_blind(before, policy) != _is_blind(trial, policy):
        step = math.inf
    turned = _causes(before) ^ _causes(trial)
    is_clear = step >= math.log(max(CLEAR_RATIO, trial.detectable_ratio or 1))
    is_unsure = not trial.findings and ratio >= policy.whole_ratio
    is_better = trial.is_faster or bool(findings and not trial.findings)
    # A finding does not end because a short trial is too unsteady to show it.
    has_turned = bool(turned) and not (is_unsure and findings) and step >= math.log(policy.whole_ratio) / 2
    # A slowdown that is not yet certain gathers its evidence apart from the healthy time before it.
    may_begin = is_unsure and _ratio(before, with_stalls) < policy.whole_ratio
    return Shift(
        in_doubt=trial.is_faster or is_unsure or (bool(turned) and not is_clear),
        is_plain=is_clear or bool(turned.difference(INVISIBLE)) or ratio <= 1 / CLEAR_RATIO,
        has_lasted=trial.new.seconds >= (ENDING_SECONDS if is_better else BEGINNING_SECONDS),
        is_better=is_better,
        starts_window=is_clear or has_turned or may_begin or earlier is None,
    )


def _ratio(verdict: Verdict, with_stalls: bool) -> float:
    return (verdict.ratio if with_stalls else verdict.lasting_ratio) or 1


def _is_blind(verdict: Verdict, policy: Policy) -> bool:
    return verdict.lost_sight or verdict.overlap < policy.min_overlap


def _causes(verdict: Verdict) -> set[str]:
    return {finding.cause for finding in verdict.findings}
