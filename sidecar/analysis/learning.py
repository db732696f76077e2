"""When a profile is enough for a baseline, and what later profiles may teach it: never a slowdown."""

from itertools import accumulate

from sidecar.analysis.expectations import Expectations, kernel_id
from sidecar.analysis.matching import Row, Tally, match
from sidecar.analysis.verdicts import Verdict
from sidecar.model import runtimes
from sidecar.model.records import Kernel
from sidecar.store.profiles import Profile, Times

WARM_UP_SHARE = 0.15  # of the evidence for a baseline: that much is left out at the very start
MAX_REPEATS = 8  # times `learn_executions`, since one request may run a kernel dozens of times
MAX_CALL_REPEATS = 3  # the same for whole model calls, of which a request makes few
ENOUGH_SECONDS = 3
ENOUGH_EVIDENCE = 5
HEALTHY_RATIO = 1.05
NEW_KERNEL_RATIO = 1.25  # beyond the margin of its estimate, a new shape is not taken for normal
SETTLED_FACTOR = 10  # times `learn_executions`: from there on a kernel's time is frozen


def evidence(profile: Profile, learn_executions: int) -> float:
    """1 when the profile spans many requests. Executions count by their time, so short ones add little."""
    all_times = main_times(profile)
    seconds = sum(times.seconds for times in all_times)
    if not seconds:
        return profile.executions / (MAX_REPEATS * learn_executions)
    executions = seconds**2 / sum(times.seconds * times.mean for times in all_times)
    kernels = seconds**2 / sum(times.seconds**2 for times in all_times)
    repeats = MAX_CALL_REPEATS if calls_of(profile) else MAX_REPEATS
    return round(executions / (learn_executions * min(repeats, kernels**2)), 9)


def progress(profile: Profile, learn_executions: int) -> float:
    """1 when it is enough for a baseline. While shapes still vary, that takes some seconds of op time."""
    found = evidence(profile, learn_executions)
    by_count = sorted(main_times(profile), key=lambda times: times.count)
    reached = list(accumulate(times.seconds for times in by_count))
    usual = next(
        (t.count for t, so_far in zip(by_count, reached, strict=True) if 2 * so_far >= reached[-1]), 0
    )
    seconds = reached[-1] if reached else 0
    return min(found, max(2 * usual / learn_executions, seconds / ENOUGH_SECONDS, found / ENOUGH_EVIDENCE))


def after_warm_up(profile: Profile) -> Profile:
    """What is kept of the first executions: only the probe's samples, which are rare and never cold."""
    if not profile.usage.get("sampled_runs"):
        return Profile(runtimes=profile.runtimes)
    samples = {kernel: times for kernel, times in profile.times.items() if kernel.runtime != runtimes.CALLS}
    usage = {name: value for name, value in profile.usage.items() if name.startswith("sampled_")}
    return Profile(samples, {}, profile.runtimes, usage)


def lesson(expectations: Expectations, trial: Profile, verdict: Verdict, learn_executions: int) -> Profile:
    """The executions of a healthy trial that the baseline has too few of."""
    taught = Profile()
    if verdict.findings or (verdict.lost_sight and not _is_seen_as_ever(expectations.reference, trial)):
        return taught
    for rows in match(expectations, trial).values():
        # Well-known kernels vouch for the rest, so that no chain of estimates can creep upwards.
        known = [row for row in rows if row.expected and row.expected.count >= learn_executions]
        tally = Tally.of(row for row in known or rows if row.expected and not row.may_be_page_faults)
        if tally.lost <= (HEALTHY_RATIO - 1) * tally.expected + tally.margin:
            for row in rows:
                if _is_wanted(row, learn_executions):
                    taught.add(row.kernel, row.lasting)
                else:
                    taught.add_untimed(
                        (row.kernel.runtime, row.kernel.device, row.kernel.op), row.times.count
                    )
    if not taught.times:
        return Profile()
    taught.usage = {name: value for name, value in trial.usage.items() if name.startswith("sampled_")}
    known_runtimes = expectations.reference.runtimes
    taught.runtimes = {name: info for name, info in trial.runtimes.items() if name not in known_runtimes}
    return taught


def is_warmer(first_report: Profile, next_one: Verdict) -> bool:
    """A process's first profile holds its cold start. The next is a better baseline if it is faster."""
    seconds = sum(times.seconds for times in first_report.times.values())
    is_faster = (next_one.lasting_ratio or 1) < 1 / HEALTHY_RATIO
    return next_one.verdict == "no regression" and is_faster and next_one.new.seconds >= seconds / 2


def lowered(baseline: Profile, trial: Profile, ratio: float) -> Profile:
    """The baseline was learned too slow. The trial replaces it, and other kinds of kernel are scaled down."""
    result = trial.without_due()
    shown, estimates = set(map(kernel_id, result.times)), Expectations(result.copy())
    for kernel, times in baseline.times.items():
        # An estimate from the trial is better than a time that stalls have spoiled.
        if kernel_id(kernel) not in shown and estimates.of(kernel) is None:
            result.times[kernel] = times.scaled(ratio)
    return result


def main_times(profile: Profile) -> list[Times]:
    """Whole calls, where the probe times them."""
    return list((calls_of(profile) or profile.times).values())


def calls_of(profile: Profile) -> dict[Kernel, Times]:
    return {kernel: times for kernel, times in profile.times.items() if kernel.runtime == runtimes.CALLS}


def _is_wanted(row: Row, learn_executions: int) -> bool:
    expected = row.expected
    if not row.kernel.name or row.new_share or row.due:
        return False
    if expected is None:
        return True
    limit = NEW_KERNEL_RATIO * expected.mean + expected.margin
    return expected.count < SETTLED_FACTOR * learn_executions and row.lasting.mean <= limit


def _is_seen_as_ever(reference: Profile, trial: Profile) -> bool:
    """Other ops may have taken over the work, if they fill as much of the process's CPU time."""
    was, now = (
        side.usage.get("op_seconds", 0) / side.usage["cpu_seconds"] if side.usage.get("cpu_seconds") else 0
        for side in (reference, trial)
    )
    return now >= was / 2 > 0
