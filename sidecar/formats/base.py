"""The two interfaces that a format can have."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, Protocol

from sidecar.formats.sink import Sink
from sidecar.model.records import Entry, Executions, Kernel, Reason

EXECUTIONS_PER_RECORD = 2_000


class LineReader:
    """Reads one format's lines out of one text stream, which it may share with other formats."""

    def __init__(self, out: Sink) -> None:
        self.out = out

    def read(self, lines: list[bytes]) -> list[bytes]:
        """Send records to `self.out` and return the text that is not this format's.

        Lines come without envelopes, colour codes or CR, and end in a newline. One that does not is
        text that stood before another format's record on the same line.
        """
        raise NotImplementedError

    def held(self) -> list[bytes]:
        """Lines that bring a new reader to this one's state. Records from their replay are dropped."""
        return []

    def finish(self) -> None:
        """The stream has ended: count what was left unfinished."""


class ProfileError(Exception):
    """A profile that cannot be used. The text is the cause, for the user."""

    reason: Reason = "bad_profile"


class ProfileCutOff(ProfileError):
    """A profile that ends early, perhaps because it is still being written."""

    reason: Reason = "cut_off"


class ProfileTooLarge(ProfileError):
    reason: Reason = "too_large"


class ProfileReader(Protocol):
    def __call__(self, file: BinaryIO, settled: bool) -> Iterator[Entry]:
        """Stream the entries of a whole file. If it raises ProfileError, all of them are dropped.

        `file` is seekable and already decompressed, so seeking may be slow. `settled` says that the
        file has stopped changing, for formats that have no end marker.
        """


def in_records(
    kernel: Kernel,
    times: Sequence[float],
    units_per_second: float,
    self_times: Sequence[float] | None = None,
) -> Iterator[Executions]:
    """Cut a long run of executions into records that are small enough to hold."""
    for start in range(0, len(times), EXECUTIONS_PER_RECORD):
        part = slice(start, start + EXECUTIONS_PER_RECORD)
        own = None if self_times is None else list(self_times[part])
        yield Executions(kernel, list(times[part]), units_per_second, own)
