"""Remembers how each live finding began, so that it keeps its start and its words while it lasts."""

from collections.abc import Iterable

from sidecar.analysis.verdicts import Finding

RETURN_SECONDS = 120  # a finding that returns within this time is the same finding


class Lasting:
    def __init__(self, findings: Iterable[Finding], seen_at: float) -> None:
        # By op and cause: the finding as it first was, and when it was last seen.
        self._seen = {(finding.op, finding.cause): (finding, seen_at) for finding in findings}

    def date(self, findings: Iterable[Finding], now: float, new_since: float, gap_seconds: float) -> None:
        """Set `since` in the present findings. `gap_seconds` is how long there was no input to show them."""
        oldest = now - RETURN_SECONDS - gap_seconds
        self._seen = {key: seen for key, seen in self._seen.items() if seen[1] >= oldest}
        for finding in findings:
            first = self._first(finding)
            finding.since = new_since if first.since is None else first.since
            self._seen[finding.op, finding.cause] = (first, now)

    def first_evidence(self, finding: Finding) -> str:
        """It stays the same while the finding lasts, so that it can be a label."""
        return self._first(finding).evidence

    def _first(self, finding: Finding) -> Finding:
        return self._seen.get((finding.op, finding.cause), (finding,))[0]
