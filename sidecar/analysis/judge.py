"""Decides whether a profile is slower than a reference. The page, the metrics and `compare` all ask here."""

from collections.abc import Sequence

from sidecar import units
from sidecar.analysis import causes, findings, sampling
from sidecar.analysis.expectations import Expectations, kernel_id
from sidecar.analysis.matching import Row, Tally, view_of
from sidecar.analysis.scenes import INVISIBLE, Scene, by_op, grouped, scenes_of
from sidecar.analysis.verdicts import Cause, Change, Finding, Policy, Side, Verdict
from sidecar.model import runtimes
from sidecar.store.profiles import Profile

MIN_EXECUTIONS = 10  # fewer cannot show a change beyond chance
FASTER_RATIO = 1.15
HICCUP_SECONDS = 0.1  # any machine stalls for this long now and then, which a short run cannot average out
GONE_SHARE = 0.75  # of the reference's time, in ops that no longer show


def judge(reference: Profile | Expectations, current: Profile, policy: Policy) -> Verdict:
    """A caller that judges often against one reference may pass its Expectations, to make them once."""
    expectations = reference if isinstance(reference, Expectations) else Expectations(reference)
    scenes = scenes_of(expectations, current, policy)
    if not scenes:
        return Verdict(verdict="could not compare", summary="nothing was executed", old=Side(), new=Side())
    verdict, *others = (_judge_scene(scene, expectations) for scene in scenes)
    has_calls = scenes[0].view[0] == runtimes.CALLS and (
        verdict.findings or verdict.verdict == "no regression"
    )
    if has_calls:
        in_ops = [finding for other in others for finding in other.findings]
        verdict.findings = sampling.explained(scenes[0], verdict.findings, in_ops)
    for other in others:  # other views may time the same work, so they add findings and rows, but no time
        known = {(finding.op, finding.cause) for finding in verdict.findings}
        if not has_calls:
            verdict.findings += [one for one in other.findings if (one.op, one.cause) not in known]
        verdict.ops += other.ops
        verdict.kernels += other.kernels
    for rows in (verdict.findings, verdict.ops, verdict.kernels):
        rows.sort(key=lambda row: (-row.lost_seconds, row.op))
    if verdict.findings:
        verdict.verdict, verdict.summary = "regression", headline(verdict.findings[0])
        if all(finding.cause != "stalls" for finding in verdict.findings):
            verdict.typical_ratio = verdict.lasting_ratio  # nothing is held up, so all of the loss is typical
    verdict.differences = _differences(scenes[0])
    return verdict


def headline(finding: Finding) -> str:
    where = " in ".join(filter(None, (finding.op, finding.layer or finding.kernel))) or "the model"
    loss = f"loses {units.seconds(finding.lost_seconds)}"
    if finding.cause == "new_work" and finding.op:
        return f"{where} {loss} to new work"
    return f"{where} takes {finding.ratio:.2f} times as long, and {loss}"


def _judge_scene(scene: Scene, expectations: Expectations) -> Verdict:
    verdict, policy = _measure(scene, expectations), scene.policy
    if not scene.judged or scene.overlap < policy.min_overlap:
        verdict.summary = (
            f"only {scene.overlap:.0%} of the time can be judged, and {policy.min_overlap:.0%} is needed. "
            "The rest is in kernels that print no shape, or are unlike any of the baseline's"
        )
        return verdict
    steady, doubt = scene.steady_part()
    least_loss = max(
        doubt, (policy.whole_ratio - 1) * steady.expected, policy.min_share * scene.expected_seconds
    )
    if steady.lost >= least_loss and scene.explain(scene.judged)[0] == "stalls":
        least_loss = max(least_loss, min(HICCUP_SECONDS, (policy.part_ratio - 1) * steady.expected))
    slower = findings.slower_parts(scene, whole_is_slower=steady.lost >= least_loss > 0)
    verdict.findings += slower
    _mark_slower_ops(verdict.ops, slower, policy)
    verdict.detectable_ratio = 1 + least_loss / (steady.expected or 1)
    verdict.is_faster = -steady.lost > max(doubt, (1 - 1 / FASTER_RATIO) * steady.expected)
    if verdict.lost_sight:
        verdict.summary = (
            "the ops that took most of the baseline's time no longer show, so their work is unseen"
        )
    elif scene.whole.count < MIN_EXECUTIONS and any(row.times.squares for row in scene.judged):
        verdict.summary = (
            f"{scene.whole.count} executions are too few to tell, and {MIN_EXECUTIONS} are needed"
        )
    elif steady.lost - steady.margin >= (policy.part_ratio - 1) * steady.expected:
        verdict.summary = (
            f"it takes {steady.lasting_ratio:.2f} times as long, but the runs are too unsteady to tell"
        )
    else:
        verdict.verdict = "no regression"
        verdict.summary = (
            f"a slowdown of the whole model would have shown from {verdict.detectable_ratio:.2f} times"
        )
    return verdict


def _measure(scene: Scene, expectations: Expectations) -> Verdict:
    """All of a verdict that does not depend on how much could be judged."""
    whole, creation = scene.whole, findings.creation(scene)
    verdict = Verdict(
        verdict="could not compare",
        summary="",
        overlap=scene.overlap,
        lost_sight=_has_lost_sight(scene),
        old=scene.old,
        new=scene.new,
        findings=[finding for finding in (creation, findings.more_work(scene)) if finding],
        ops=[_change(scene, rows) for rows in by_op(scene.judged)],
    )
    least = scene.policy.min_share * scene.new.seconds / 10
    large = [row for row in scene.judged if row.times.seconds >= least]
    for rows in grouped(large, lambda row: kernel_id(row.kernel)):
        change = _change(scene, rows)
        change.kernel, change.layer = rows[0].kernel.name, rows[0].kernel.layer or None
        verdict.kernels += [change] * (change.verdict != "same")
    if whole.expected:
        # A lone stall on both sides, such as a cold start, is no difference between them.
        stalls = [
            scene.reference.times[one].slowest for one in expectations.stalled if view_of(one) == scene.view
        ]
        shared = min(sum(stalls), max(0, whole.seconds - whole.expected - whole.lost))
        extra = creation.lost_seconds if creation else 0
        verdict.ratio = (whole.seconds + extra) / (whole.expected + shared)
        verdict.lasting_ratio = whole.lasting_ratio + extra / whole.expected
        verdict.typical_ratio = causes.typical_ratio(scene.judged)
    return verdict


def _mark_slower_ops(ops: Sequence[Change], slower: Sequence[Finding], policy: Policy) -> None:
    """So that the table agrees with the findings, also where an op as a whole is only a little slower."""
    named = {finding.op: finding for finding in slower}
    for op in ops:
        shares_the_loss = (
            op.share >= policy.min_share and op.seconds >= policy.whole_ratio * op.expected_seconds
        )
        if finding := named.get(op.op) or (named.get("") if shares_the_loss and not op.causes else None):
            op.verdict, op.causes = "slower", [_in_brief(finding.cause, finding.evidence)]


def _in_brief(cause: Cause, evidence: str) -> str:
    return cause if cause in INVISIBLE else evidence.removesuffix(".").partition(". ")[0]


def _has_lost_sight(scene: Scene) -> bool:
    present = {(row.kernel.runtime, row.kernel.op) for row in scene.rows}
    gone = sum(
        times.seconds
        for kernel, times in scene.reference.times.items()
        if (kernel.runtime, kernel.op) not in present and view_of(kernel) == scene.view
    )
    return gone > GONE_SHARE * scene.old.seconds


def _change(scene: Scene, rows: Sequence[Row]) -> Change:
    tally, kernel, policy = Tally.of(rows), rows[0].kernel, scene.policy
    change = Change(
        runtime=kernel.runtime,
        device=kernel.device,
        op=kernel.op,
        ratio=tally.ratio if tally.expected else None,
        lost_seconds=tally.seconds - tally.expected,
        calls=tally.count,
        seconds=tally.seconds,
        expected_seconds=tally.expected,
        share=tally.seconds / scene.new.seconds if scene.new.seconds else 0,
    )
    if max(tally.seconds, tally.expected) < policy.min_share * scene.new.seconds:
        return change
    if tally.lasting_ratio >= policy.part_ratio:
        change.verdict = "slower" if scene.is_slower(rows) else "unsure"
        cause, evidence = scene.explain(rows)
        change.causes = [_in_brief(cause, evidence)]
        if cause in INVISIBLE and all(row.may_be_page_faults for row in rows):
            change.causes = ["perhaps page faults on fresh memory"]
    elif tally.ratio <= 1 / policy.part_ratio:
        change.verdict = "faster"
    return change


def _differences(scene: Scene) -> list[str]:
    old, new = ({kernel.runtime for kernel in side.times} for side in (scene.reference, scene.current))
    found = [f"{name}: only in OLD" for name in sorted(old - new)]
    found += [f"{name}: only in NEW" for name in sorted(new - old)]
    found += causes.differences(scene.reference, scene.current, old & new)
    for rows in by_op([row for row in scene.rows if not row.is_judged]):
        share = sum(row.times.seconds for row in rows) / (scene.new.seconds or 1)
        if share >= scene.policy.min_share:
            kernel = max(rows, key=lambda row: row.times.seconds).kernel
            why = f"OLD has nothing like {kernel.name}" if kernel.name else "its shapes are not known"
            found.append(
                f"not judged: {kernel.op or kernel.runtime} with {share:.0%} of the time, since {why}"
            )
    return found
