"""What is known, and saved, about one input file."""

import os
from functools import lru_cache
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from sidecar.inputs.discovery import FileId
from sidecar.inputs.envelopes import Partials
from sidecar.inputs.tail import Position
from sidecar.probe.spool import SEGMENT_NAME

MIN_SPENT_BYTES = 8192  # a shorter range may hold no whole page
MAX_SPENT_RANGES = 8192

Kind = Literal["text", "profile", "ignored"]
Signature = tuple[int, int]


def signature(status: os.stat_result) -> Signature:
    """Changes whenever the content does."""
    return status.st_size, status.st_mtime_ns


@lru_cache(1024)
def _is_segment(path: bytes) -> bool:
    return SEGMENT_NAME.fullmatch(os.path.basename(os.fsdecode(path))) is not None


class TextState(Struct, omit_defaults=True):
    """What the reading of a text file needs to go on after a restart."""

    partials: Partials = field(default_factory=Partials)
    held: list[bytes] = []  # lines of an unfinished report
    held_on_disk: bool = False  # `held` was let go to save memory, and must be read again
    known_lines: int = 0
    binary: bool = False
    passed: int = 0  # the offset up to which pass-through has nothing more to do
    spent: list[tuple[int, int]] = []  # ranges that were counted or passed on, and may be freed
    reclaimed: int = 0  # the offset up to which they have been freed
    shifts: list[int] = []  # how far an interrupted shrinking may have moved the content

    def spend(self, start: int, end: int) -> None:
        if self.spent and self.spent[-1][1] == start:
            start = self.spent.pop()[0]
        elif self.spent and self.spent[-1][1] - self.spent[-1][0] < MIN_SPENT_BYTES:
            self.spent.pop()
        self.spent.append((start, end))
        del self.spent[:-MAX_SPENT_RANGES]


class TrackedFile(Struct, eq=False, omit_defaults=True):
    source: str
    path: bytes  # not text: file names need not be UTF-8
    id: FileId
    generation: int = 0
    kind: Kind = "text"
    size: int = 0
    position: Position = Position()
    text: TextState = field(default_factory=TextState)
    examined: Signature | None = None  # the content of a profile that needs no further look
    digest: str = ""  # of that content, if it was counted
    refused: bool = False

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def is_segment(self) -> bool:
        return _is_segment(self.path)

    def shift(self, removed_bytes: int) -> None:
        """Follow the content, after holes behind `text.reclaimed` were cut out of the file."""
        text = self.text
        self.position = replace(self.position, offset=self.position.offset - removed_bytes)
        text.spent = [
            (max(start, text.reclaimed) - removed_bytes, end - removed_bytes)
            for start, end in text.spent
            if end > text.reclaimed
        ]
        text.passed, text.reclaimed = text.passed - removed_bytes, text.reclaimed - removed_bytes
        self.size -= removed_bytes

    @property
    def lag_bytes(self) -> int:
        if self.kind == "profile":
            return 0 if self.examined else self.size
        return max(0, self.size - self.position.offset) if self.kind == "text" else 0
