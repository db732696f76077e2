"""What is known, and saved, about one input file."""

import os
from typing import Literal

from msgspec import Struct, field

from sidecar.inputs.discovery import FileId
from sidecar.inputs.envelopes import Partials
from sidecar.inputs.tail import Position

Kind = Literal["text", "profile", "ignored"]
Signature = tuple[int, int]


def signature(status: os.stat_result) -> Signature:
    """Changes whenever the content does."""
    return status.st_size, status.st_mtime_ns


class TextState(Struct, omit_defaults=True):
    """What the reading of a text file needs to go on after a restart."""

    partials: Partials = field(default_factory=Partials)
    held: list[bytes] = []  # lines of an unfinished report
    known_lines: int = 0
    binary: bool = False


class TrackedFile(Struct, eq=False, omit_defaults=True):
    source: str
    path: bytes  # not text: file names need not be UTF-8
    id: FileId
    generation: int = 0
    kind: Kind = "text"
    size: int = 0
    position: Position = Position()
    reclaimed: int = 0
    text: TextState = field(default_factory=TextState)
    examined: Signature | None = None  # the content of a profile that needs no further look
    digest: str = ""  # of that content, if it was counted

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def lag_bytes(self) -> int:
        if self.kind == "profile":
            return 0 if self.examined else self.size
        return max(0, self.size - self.position.offset) if self.kind == "text" else 0
