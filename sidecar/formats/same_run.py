"""Tells when several outputs describe one run, such as a table in a log and the file exported with it.

No output names its run. They are matched by their longest times, which two runs do not share, or else by
when and where the tool wrote them.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum

import msgspec
from msgspec import Struct

from sidecar.model.records import Entry, Report

COMPARED_TIMES = 8
MAX_RUNS = 1024
TOGETHER_SECONDS = 1
SAVED_PREFIX = "{"  # tells a saved run from the digest of a profile


class Detail(IntEnum):
    """Of the outputs of one run, the one that tells most is counted."""

    PRINTED = 0  # numbers are rounded and names may be cut
    EXPORTED = 1
    COMPLETE = 2  # no other output tells more


class Written(Struct):
    """For a tool whose outputs of one run may hold different numbers."""

    folder: tuple[int, int]  # its device and inode
    at: float
    has_own_name: bool  # as the tool names the file, so that each run in this folder overwrites it

    def is_beside(self, other: "Written") -> bool:
        is_close = self.folder == other.folder and abs(self.at - other.at) <= TOGETHER_SECONDS
        return is_close and (self.has_own_name or other.has_own_name)


class Fingerprint(Struct, tag=True, omit_defaults=True):
    """In the output of a profile reader, it stands before the entries of its run."""

    runtime: str
    form: str  # the kind of output; a run writes each kind once
    detail: Detail
    counts: str  # what all outputs of the run agree on exactly
    times: list[list[float]]  # the `longest` of each table that another output may hold
    slack: float  # how far rounding may have moved one of those times
    is_whole: bool = True  # False if rows were rejected, so that only some of its `parts` agree
    parts: list[float] = []
    written: Written | None = None

    def matches(self, other: "Fingerprint") -> bool:
        if self.runtime != other.runtime:
            return False
        slack = self.slack + other.slack
        if self.form != other.form:
            if self.written and other.written and self.written.is_beside(other.written):
                return True
            if not (self.is_whole and other.is_whole):
                return any(abs(one - another) <= slack for one in self.parts for another in other.parts)
        return self.counts == other.counts and any(
            all(abs(one - another) <= slack for one, another in zip(ours, theirs, strict=False))
            for ours in self.times
            for theirs in other.times
            if abs(ours[0] - theirs[0]) <= slack
        )


class RunReport(Report):
    """A text report whose run may also be in other files."""

    fingerprint: Fingerprint


def longest(times: Iterable[float]) -> list[float]:
    """Outputs differ in the order of their rows, and in whether they keep those without time."""
    return (heapq.nlargest(COMPARED_TIMES, times) + [0.0] * COMPARED_TIMES)[:COMPARED_TIMES]


class Output(Struct):
    """What one file says about a run."""

    path: bytes
    fingerprint: Fingerprint
    entries: list[Entry]
    saves_waited: int = 0


class KnownRun(Struct, eq=False, omit_defaults=True):
    source: str
    fingerprint: Fingerprint  # of the output with the most tables
    forms: list[str]
    waiting: Output | None = None  # the best so far, until the run is counted


class KnownRuns:
    def __init__(self, saved: Iterable[str]) -> None:
        self._runs = deque[KnownRun](maxlen=MAX_RUNS)
        for text in saved:
            with suppress(msgspec.DecodeError):  # another release may have saved it
                self._runs.append(msgspec.json.decode(text, type=KnownRun))

    def __iter__(self) -> Iterator[KnownRun]:
        return iter(self._runs)

    def saved(self) -> list[str]:
        return [msgspec.json.encode(run).decode() for run in self._runs]

    def note(self, source: str, new: Fingerprint, in_log: bool) -> tuple[KnownRun, list[KnownRun]]:
        """Return the output's run, and the earlier runs that it is the same as.

        There can be several: a file with one table and a file with another are joined by one with both.
        A log that prints the same numbers again has run again, while an equal file is a copy.
        """
        run, earlier = KnownRun(source, new, [new.form]), list[KnownRun]()
        for known in self._runs:
            if (in_log and new.form in known.forms) or known.source != source:
                continue
            if new.matches(known.fingerprint) and not (earlier and set(known.forms) & set(run.forms)):
                earlier.append(known)
                run.forms = sorted({*run.forms, *known.forms})
                run.fingerprint = max(known.fingerprint, run.fingerprint, key=lambda one: len(one.times))
        for known in earlier:
            self._runs.remove(known)
        self._runs.append(run)
        return run, earlier
