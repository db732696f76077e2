"""The two interfaces that a format can have."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol

from sidecar.formats.same_run import Fingerprint
from sidecar.formats.sink import Sink
from sidecar.model.records import Entry, Reason

MAX_THREAD_COUNTS = 64


class LineReader:
    """Reads one format's lines out of one text stream, which it may share with other formats."""

    def __init__(self, out: Sink) -> None:
        self.out = out
        self.threads = ""  # the latest thread count that the stream has stated for this format
        self.thread_counts: set[str] = set()  # all counts that it has stated

    def read(self, lines: list[bytes]) -> list[bytes]:
        """Send records to `self.out` and return the text that is not this format's.

        Lines come without envelopes, colour codes or CR, and end in a newline. One that does not is
        text that stood before another format's record on the same line.
        """
        raise NotImplementedError

    def read_plain(self, lines: list[bytes]) -> list[bytes]:
        """Take the lines that can be no other format's, before any `read`, and return the others.

        This spares the other readers a look at each line of a busy format. `read` must work without it.
        """
        return lines

    def note_threads(self, threads: str) -> None:
        self.threads = threads
        if len(self.thread_counts) < MAX_THREAD_COUNTS:
            self.thread_counts.add(threads)

    def held(self) -> list[bytes]:
        """Return lines that, when replayed, bring a new reader to this one's state without counting again."""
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
    def __call__(self, file: BinaryIO, settled: bool) -> Iterator[Entry | Fingerprint]:
        """Stream the entries of a whole file. If it raises ProfileError, all of them are dropped.

        `file` is seekable and already decompressed, so seeking may be slow. `settled` says that the
        file has stopped changing, for formats that have no end marker. A run that other files may
        describe too has its Fingerprint before its entries.
        """
