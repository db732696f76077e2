"""Learns one source's baseline from its executions, and keeps a verdict on the recent ones.

Executions arrive in rounds, and gather in a trial until there is enough evidence to act on. A healthy trial
teaches the baseline new shapes. One that differs from the minutes before it starts the recent window anew.
"""

import math
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from sidecar.analysis import folding, learning
from sidecar.analysis.expectations import Expectations
from sidecar.analysis.judge import judge
from sidecar.analysis.matching import Row, match
from sidecar.analysis.scenes import INVISIBLE
from sidecar.analysis.verdicts import Finding, Policy, Verdict
from sidecar.pipeline.lasting import Lasting
from sidecar.store.history import History
from sidecar.store.profiles import PackedProfile, Profile

RECENT_SECONDS = 300
MAX_STALE_SECONDS = 3600
TRIAL_SECONDS = 60  # a trial with little traffic is acted on after this long
TRIAL_SHARE = 0.5  # of the evidence that the first baseline needs
CONFIRMING_TRIALS = 4  # a small change must last for this many trials' worth of evidence
# Any machine is a little slower or faster for a moment. So a small change that has no visible cause must also
# last for this much of the model's time: to begin a finding, and to end one or lower the baseline.
BEGINNING_SECONDS = 4
ENDING_SECONDS = 15
CLEAR_RATIO = 1.25
WELL_JUDGED = 0.98
MIN_ROUND_LINES = 2000
PAUSE_SECONDS_PER_KERNEL = 0.02  # keeps judging to a thousandth of a core

POLICY = Policy()
SMALL_STEP = math.log(POLICY.whole_ratio) / 2

Stage = Literal["warming up", "learning", "judging"]


class SavedWatch(Struct):
    stage: Stage = "warming up"
    baseline: PackedProfile = field(default_factory=PackedProfile)
    findings: list[Finding] = []
    input_at: float = 0
    history: History = field(default_factory=History)


class Watch:
    def __init__(self, source: str, saved: SavedWatch, learn_executions: int, max_kernels: int) -> None:
        self.source = source
        self.stage = saved.stage
        self.learned = saved.baseline.unpack()
        self.recent = Profile()
        self.verdict: Verdict | None = None
        self.findings = saved.findings
        self.lasting = Lasting(saved.findings, saved.input_at)
        self.input_at = saved.input_at
        self.history = saved.history
        self.lines_left = 0  # until the next round must end
        self._learn_executions = learn_executions
        self._max_kernels = max_kernels
        self._pinned: Expectations | None = None
        self._expectations: Expectations | None = None
        self._unused_lessons = self._unjudged = 0
        self._trial = Profile()
        self._younger = Profile()  # the second half of the recent window, which lives on as the next one
        self._trial_at = self._recent_at = self._judged_at = self._gap_seconds = 0.0
        self._earlier: Verdict | None = None  # on the recent window, before the trial joined it
        self._lines = 0
        self._is_faster = False  # than the baseline, in the latest trial
        self._plan_round()

    @property
    def expectations(self) -> Expectations | None:
        """None while there is nothing to judge by."""
        if self._pinned is None and self._expectations is None and self.stage == "judging":
            self._expectations, self._unused_lessons = Expectations(self.learned.copy()), 0
        return self._pinned or self._expectations

    def pin(self, expectations: Expectations) -> None:
        self._pinned, self.recent, self._trial, self._earlier = expectations, Profile(), Profile(), None
        self._plan_round()

    def saved(self) -> SavedWatch:
        return SavedWatch(
            self.stage,
            PackedProfile.of(self.learned),
            self.findings,
            self.input_at,
            self.history,
        )

    def is_stale(self, now: float) -> bool:
        """Input that comes rarely, such as profile files, speaks for longer."""
        return now - self.input_at > min(MAX_STALE_SECONDS, max(RECENT_SECONDS, 2.2 * self._gap_seconds))

    def count_lines(self, lines: int) -> None:
        self.lines_left -= lines
        self._lines += lines

    def take(self, fresh: Profile, now: float, is_report: bool = False) -> list[Row]:
        """End a round. Return its executions beside what was expected of them, for the counters."""
        planned, rows = self.lines_left <= 0, []
        if fresh.times:
            if self.is_stale(now):
                self.recent, self._trial, self._earlier, self.findings = Profile(), Profile(), None, []
            self._gap_seconds, self.input_at = now - (self.input_at or now), now
        if (expectations := self.expectations) is None:
            self._learn(fresh, is_report, planned)
        elif fresh.times:
            self.shrink(fresh)
            rows = [row for view in match(expectations, fresh).values() for row in view]
            self._judge(fresh, expectations, now, is_report)
        else:
            self._trial.merge(fresh)
            self.recent.merge(fresh)
        if planned:
            self._plan_round()
        return rows

    def shrink(self, executions: Profile) -> None:
        if self.expectations:
            folding.fold(executions, self.expectations)
        executions.limit(self._max_kernels)

    def _plan_round(self) -> None:
        """Rounds also end after so many lines, so that a replay learns as live traffic does."""
        if self._pinned is None and self.stage != "judging":
            self._lines *= bool(self.learned.times)
            self.lines_left = max(10, self._lines // 10)
        else:  # judging takes time for each kernel, and must stay cheap beside reading
            kernels = max(len(self.learned.times), len(self.recent.times))
            self.lines_left = max(MIN_ROUND_LINES, self._lines // 8, kernels**2 // 2)

    def _learn(self, fresh: Profile, is_report: bool, planned: bool) -> None:
        self.learned.merge(fresh)
        self.shrink(self.learned)
        if is_report and fresh.times:  # a report covers whole runs, and the next may be hours away
            self.stage = "judging"
        elif planned:
            progress = learning.progress(self.learned, self._learn_executions)
            if self.stage == "learning" and progress >= 1:
                self.stage = "judging"
            elif self.stage == "warming up" and progress >= learning.WARM_UP_SHARE:
                self.stage, self.learned = "learning", learning.after_warm_up(self.learned)

    def _judge(self, fresh: Profile, expectations: Expectations, now: float, is_report: bool) -> None:
        ops = {kernel.op for kernel in self._trial.times}
        if ops.isdisjoint(kernel.op for kernel in fresh.times) and self._evidence(fresh) >= 1:
            self._trial = Profile()  # other work has taken over, however little of its time is seen
        if not self._trial.times:
            self._trial_at = now
        if not self.recent.times:
            self._start_window(self.recent, now)
        for window in (self._trial, self.recent):
            window.merge(fresh)
            self.shrink(window)
        patience = max((now - self._trial_at) / TRIAL_SECONDS, is_report * CONFIRMING_TRIALS)
        evidence = max(self._evidence(self._trial), patience)
        verdict = None
        if evidence >= 1:
            confirmed, is_due = evidence >= CONFIRMING_TRIALS, patience >= CONFIRMING_TRIALS
            verdict = self._weigh_trial(expectations, now, confirmed, is_due)
        self._unjudged += fresh.executions
        if verdict or self.verdict is None or self._is_worth_judging(now):
            self.verdict = verdict or _verdict_on(self.recent, self.expectations or expectations)
            self._unjudged, self._judged_at = 0, now
        if not self._trial.times:
            self._earlier = self.verdict
        # A few executions after a restart do not end the findings from before it.
        if self._earlier or evidence >= 1 or self.verdict.findings:
            self._publish(self.verdict.findings, now)

    def _is_worth_judging(self, now: float) -> bool:
        """A window of thousands of kernels is judged less often, unless much of it is new."""
        pause = min(TRIAL_SECONDS, PAUSE_SECONDS_PER_KERNEL * len(self.recent.times))
        return now - self._judged_at >= pause or self._unjudged >= self.recent.executions / 5

    def _evidence(self, profile: Profile) -> float:
        return learning.evidence(profile, self._learn_executions) / TRIAL_SHARE

    def _weigh_trial(
        self, expectations: Expectations, now: float, confirmed: bool, is_due: bool
    ) -> Verdict | None:
        """Return the verdict on the recent window, if that has started anew."""
        trial, verdict = self._trial, _verdict_on(self._trial, expectations)
        # While stalls are a finding, the few of them in a short trial are no lone ones.
        with_stalls = any(finding.cause == "stalls" for finding in self.findings)
        step = _step(self._earlier, verdict, with_stalls)
        turned = self._earlier is not None and _causes(verdict) != _causes(self._earlier)
        is_clear = step >= math.log(max(CLEAR_RATIO, verdict.detectable_ratio or 1))
        is_unsure = not verdict.findings and _ratio(verdict, with_stalls) >= POLICY.whole_ratio
        was_faster, self._is_faster = self._is_faster, verdict.is_faster
        if verdict.is_faster and not was_faster:
            # This trial also holds the end of the slow time, which a lower baseline must not learn.
            self._trial = Profile()
            return None
        in_doubt = verdict.is_faster or is_unsure or (turned and not is_clear)
        if in_doubt and not (confirmed and (is_due or is_clear or self._has_lasted(verdict))):
            return None
        self._trial = Profile()
        if self._pinned is None and self._improve_baseline(expectations, trial, verdict):
            self._start_window(trial, now)
            self._is_faster = False
            return None
        # A finding does not end because a short trial is too unsteady to show it.
        changed = is_clear or (turned and not (is_unsure and self.findings) and step >= SMALL_STEP)
        # A slowdown that is not yet certain gathers its evidence apart from the healthy time before it.
        may_begin = is_unsure and self._earlier and _ratio(self._earlier, with_stalls) < POLICY.whole_ratio
        if changed or may_begin or self._earlier is None:
            self._start_window(trial, now)
            return verdict
        if (age := now - self._recent_at) >= RECENT_SECONDS / 2:
            self._younger.merge(trial)
            self.shrink(self._younger)
        if age >= RECENT_SECONDS:
            self._start_window(self._younger, now - RECENT_SECONDS / 2)
            return _verdict_on(self.recent, expectations)
        return None

    def _has_lasted(self, trial: Verdict) -> bool:
        was = _causes(self._earlier) if self._earlier else set()
        if (was ^ _causes(trial)).difference(INVISIBLE) or _ratio(trial, False) <= 1 / CLEAR_RATIO:
            return True
        is_better = trial.is_faster or (was and not trial.findings)
        return trial.new.seconds >= (ENDING_SECONDS if is_better else BEGINNING_SECONDS)

    def _start_window(self, executions: Profile, at: float) -> None:
        self.recent, self._younger, self._recent_at = executions, Profile(), at

    def _improve_baseline(self, expectations: Expectations, trial: Profile, verdict: Verdict) -> bool:
        """True if the baseline has come down, so that earlier executions no longer compare with it."""
        if verdict.is_faster and verdict.lasting_ratio and not verdict.findings:
            self.learned, self._expectations = (
                learning.lowered(self.learned, trial, verdict.lasting_ratio),
                None,
            )
            return True
        lesson = learning.lesson(expectations, trial, verdict, self._learn_executions)
        self.learned.merge(lesson)
        self.learned.limit(self._max_kernels)
        self._unused_lessons += lesson.executions
        # Making them anew takes time for each kernel, so it waits until the lessons matter.
        fills_a_gap = verdict.overlap < WELL_JUDGED and any(
            expectations.of(kernel) is None for kernel in lesson.times
        )
        if fills_a_gap or self._unused_lessons >= self.learned.executions // 4:
            self._expectations = None
        return False

    def _publish(self, findings: list[Finding], now: float) -> None:
        for finding in findings:
            finding.source = self.source
        new_since = self._trial_at if now - self._trial_at < RECENT_SECONDS else now
        self.lasting.date(findings, now, new_since, self._gap_seconds)
        self.findings = findings


def _verdict_on(window: Profile, expectations: Expectations) -> Verdict:
    """Healthy calls settle it, and spare judging the far more numerous kernels of their samples."""
    if calls := learning.calls_of(window):
        verdict = judge(expectations, replace(window, times=calls), POLICY)
        if verdict.verdict == "no regression":
            return verdict
    return judge(expectations, window, POLICY)


def _ratio(verdict: Verdict, with_stalls: bool) -> float:
    return (verdict.ratio if with_stalls else verdict.lasting_ratio) or 1


def _step(earlier: Verdict | None, later: Verdict, with_stalls: bool) -> float:
    if earlier is None:
        return 0
    if len({one.lost_sight or one.overlap < POLICY.min_overlap for one in (earlier, later)}) > 1:
        return math.inf
    return abs(math.log(_ratio(later, with_stalls) / _ratio(earlier, with_stalls)))


def _causes(verdict: Verdict) -> set[str]:
    return {finding.cause for finding in verdict.findings}
