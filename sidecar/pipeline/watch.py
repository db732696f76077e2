"""Learns one source's baseline from its executions, and keeps a verdict on the recent ones.

Executions arrive in rounds, and gather in a trial until there is enough evidence to act on. A healthy trial
teaches the baseline new shapes. One that differs from the minutes before it starts the recent window anew.
"""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from sidecar.analysis import folding, learning, trials
from sidecar.analysis.expectations import Expectations
from sidecar.analysis.judge import judge
from sidecar.analysis.matching import Row, match
from sidecar.analysis.verdicts import Finding, Policy, Verdict
from sidecar.pipeline.lasting import Lasting
from sidecar.store.history import History
from sidecar.store.profiles import PackedProfile, Profile

RECENT_SECONDS = 300
MAX_STALE_SECONDS = 3600
TRIAL_SECONDS = 60  # a trial with little traffic is acted on after this long
TRIAL_SHARE = 0.5  # of the evidence that the first baseline needs
CONFIRMING_TRIALS = 4  # a change that is in doubt needs this many trials' worth of evidence, or of time
WELL_JUDGED = 0.98
MIN_ROUND_LINES = 2000
PAUSE_SECONDS_PER_KERNEL = 0.02  # keeps judging to a thousandth of a core

POLICY = Policy()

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
        self._is_cold = False  # the baseline is still that of the first report
        self._plan_round()

    @property
    def expectations(self) -> Expectations | None:
        """None while there is nothing to judge by."""
        if self._pinned is None and self._expectations is None and self.stage == "judging":
            self._expectations, self._unused_lessons = Expectations(self.learned.copy()), 0
        return self._pinned or self._expectations

    def pin(self, expectations: Expectations) -> None:
        self._pinned, self.recent, self._trial, self._earlier = expectations, Profile(), Profile(), None
        self._is_cold = False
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
        if self.expectations and self._pinned is None and (self._is_cold or self._is_faster):
            folding.fold_for_a_baseline(executions, self.expectations, self._max_kernels)
            executions.limit(self._max_kernels)
        else:
            self._fold(executions)

    def _fold(self, executions: Profile) -> None:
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
            self.stage, self._is_cold = "judging", True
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
        self._trial.merge(fresh)
        self.shrink(self._trial)
        self.recent.merge(fresh)
        self._fold(self.recent)
        evidence = self._evidence(self._trial)
        evidence = max(evidence, (now - self._trial_at) / TRIAL_SECONDS, is_report * CONFIRMING_TRIALS)
        verdict = None
        if evidence >= 1:
            verdict = self._weigh_trial(expectations, now, evidence >= CONFIRMING_TRIALS, is_report)
        self._unjudged += fresh.executions
        if verdict or self.verdict is None or self._is_worth_judging(now):
            self.verdict = verdict or _verdict_on(self.recent, self.expectations or expectations)
            self._unjudged, self._judged_at = 0, now
        if self._earlier and self._earlier.findings and not self.verdict.findings:
            self._trial = Profile()  # it has nothing left to prove, and would blur the next change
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
        self, expectations: Expectations, now: float, confirmed: bool, is_report: bool
    ) -> Verdict | None:
        """Return the verdict on the recent window, if that has started anew."""
        trial, verdict = self._trial, _verdict_on(self._trial, expectations)
        was_cold, self._is_cold = self._is_cold, False
        if was_cold and learning.is_warmer(self.learned, verdict):
            self._lower_baseline(trial, verdict, now)
            return None
        was_faster, self._is_faster = self._is_faster, verdict.is_faster
        if verdict.is_faster and not was_faster:
            # This trial also holds the end of the slow time, which a lower baseline must not learn.
            self._trial = Profile()
            return None
        shift = trials.shift(self._earlier, verdict, self.findings, POLICY)
        is_proven = (confirmed and shift.is_plain) or (is_report and not shift.is_better)
        is_overdue = max(now - self._trial_at, self._gap_seconds) >= CONFIRMING_TRIALS * TRIAL_SECONDS
        if shift.in_doubt and not (is_proven or shift.has_lasted or is_overdue):
            return None
        self._trial = Profile()
        if self._pinned is None:
            if verdict.is_faster and not verdict.findings:
                self._lower_baseline(trial, verdict, now)
                return None
            self._teach_baseline(expectations, trial, verdict)
        if shift.starts_window:
            self._start_window(trial, now)
            return verdict
        if (age := now - self._recent_at) >= RECENT_SECONDS / 2:
            self._younger.merge(trial)
            self._fold(self._younger)
        if age >= RECENT_SECONDS:
            self._start_window(self._younger, now - RECENT_SECONDS / 2)
            return _verdict_on(self.recent, expectations)
        return None

    def _start_window(self, executions: Profile, at: float) -> None:
        self.recent, self._younger, self._recent_at = executions, Profile(), at

    def _lower_baseline(self, trial: Profile, verdict: Verdict, now: float) -> None:
        """Earlier executions no longer compare with it, so the window starts anew."""
        self.learned = learning.lowered(self.learned, trial, verdict.lasting_ratio or 1)
        self._expectations, self._trial, self._is_faster = None, Profile(), False
        named = {kernel: times for kernel, times in trial.times.items() if kernel not in trial.due}
        self._start_window(replace(trial, times=named, due={}), now)

    def _teach_baseline(self, expectations: Expectations, trial: Profile, verdict: Verdict) -> None:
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
