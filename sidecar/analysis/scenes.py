"""One view of the model on one device, within which times add up, and the tests for "slower" within it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from msgspec import Struct

from sidecar.analysis import causes
from sidecar.analysis.expectations import Expectations
from sidecar.analysis.matching import Row, Tally, View, match, view_of
from sidecar.analysis.verdicts import Cause, Policy, Side
from sidecar.model import runtimes
from sidecar.store.profiles import Profile

OBVIOUS_RATIO = 3  # needs no statistics, if it has a visible cause or several executions show it
OBVIOUS_EXECUTIONS = 4
IDLE_MARGIN = 0.25  # caches go cold between rare requests, which slows the usual execution
INVISIBLE: tuple[Cause, ...] = ("stalls", "unexplained")


class Scene(Struct):
    view: View
    rows: list[Row]
    judged: list[Row]
    whole: Tally
    old: Side
    new: Side
    reference: Profile
    current: Profile
    policy: Policy

    @property
    def overlap(self) -> float:
        return self.whole.seconds / self.new.seconds if self.new.seconds else 0

    @property
    def expected_seconds(self) -> float:
        """Of the whole model. What cannot be judged is taken to be as fast as ever."""
        return self.whole.expected + self.new.seconds - self.whole.seconds or self.new.seconds

    def explain(self, rows: Sequence[Row]) -> tuple[Cause, str]:
        return causes.explain(rows, self.reference, self.current)

    def steady_part(self) -> tuple[Tally, float]:
        """The model less what page faults could explain, and the loss that chance could bring about in it."""
        rows = [row for row in self.judged if not row.may_be_page_faults] or self.judged
        tally = Tally.of(rows)
        noise = math.sqrt(tally.variance)
        cause = self.explain(rows)[0] if tally.lasting_ratio >= self.policy.whole_ratio else "unexplained"
        if cause in INVISIBLE:
            # Processes differ kernel by kernel, while a slowdown of the whole model is even.
            excess = tally.lost / tally.expected if tally.expected else 0
            uneven = (row.lost_seconds - excess * row.expected_mean * row.times.count for row in rows)
            noise = max(noise, math.hypot(*uneven))
        return tally, self.policy.sigmas * noise + self._margin(tally, cause)

    def is_slower(self, part: Sequence[Row]) -> bool:
        tally, policy = Tally.of(part), self.policy
        if tally.lasting_ratio < policy.part_ratio:
            return False
        cause = self.explain(part)[0]
        lost = tally.lost - self._margin(tally, cause)
        if cause in INVISIBLE:
            lost -= sum(max(0, row.lost_seconds) for row in part if row.may_be_page_faults)
        if lost < (policy.min_loss if cause in INVISIBLE else policy.min_share) * self.expected_seconds:
            return False
        repeated = cause != "stalls" and tally.count >= OBVIOUS_EXECUTIONS
        if tally.lasting_ratio >= OBVIOUS_RATIO and (repeated or cause == "implementation"):
            return True
        return lost > policy.sigmas * math.sqrt(tally.variance)

    def _margin(self, tally: Tally, cause: Cause) -> float:
        was, now = causes.load(self.reference), causes.load(self.current)
        went_idle = was is not None and now is not None and now < min(1, was) / 2
        return tally.margin + (went_idle and cause != "stalls") * IDLE_MARGIN * tally.expected


def scenes_of(expectations: Expectations, current: Profile, policy: Policy) -> list[Scene]:
    """The one that speaks for the model comes first."""
    reference, scenes = expectations.reference, []
    old: dict[View, Side] = defaultdict(Side)
    for kernel, times in reference.times.items():
        side = old[view_of(kernel)]
        side.calls, side.seconds = side.calls + times.count, side.seconds + times.seconds
    for view, rows in match(expectations, current).items():
        judged = [row for row in rows if row.is_judged]
        new = Side(sum(row.times.count for row in rows), sum(row.times.seconds for row in rows))
        scenes.append(Scene(view, rows, judged, Tally.of(judged), old[view], new, reference, current, policy))
    seconds = {scene.view: scene.new.seconds for scene in scenes}

    def repeats_another(scene: Scene) -> bool:
        inner = runtimes.view_of(runtimes.ENCLOSES.get(scene.view[0], ""))
        return seconds.get((inner, scene.view[1]), -1) >= scene.new.seconds / 2

    kept = [scene for scene in scenes if not repeats_another(scene)]
    return sorted(
        kept,
        key=lambda scene: (
            not scene.old.calls,
            scene.view[0] != runtimes.CALLS,
            -scene.new.seconds,
            scene.view,
        ),
    )


def grouped(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def by_op(rows: Sequence[Row]) -> list[list[Row]]:
    return grouped(rows, lambda row: (row.kernel.runtime, row.kernel.op))
