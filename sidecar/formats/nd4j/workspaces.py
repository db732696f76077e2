"""ND4J workspace statistics: `NAME: 24.00 MiB / .00 B / .00 B ( 25165824 / 0 / 0)`."""

import re

from sidecar.formats.base import LineReader
from sidecar.formats.nd4j import RUNTIME
from sidecar.model.records import Figure

KINDS = ("allocated", "spilled", "pinned")
TITLE = b"Workspace statistics:"

_HEADING = re.compile(TITLE + rb"|Workspace name: Allocated")
_COUNT = b"Number of workspaces in current thread: "
# The rounded sizes are spelled differently from version to version; the exact ones are not.
_SIZES = re.compile(rb": [^():/]*/[^():/]*/[^():/]*\( *(\d{1,18}) / +(\d{1,18}) / +(\d{1,18})\)")


class WorkspaceReader(LineReader):
    # Rows count from the first heading on, since the dumps of several threads may interleave.
    _seen_heading = False

    def read(self, lines: list[bytes]) -> list[bytes]:
        return [line for line in lines if not self._take(line)]

    def held(self) -> list[bytes]:
        return [TITLE + b"\n"] if self._seen_heading else []

    def _take(self, line: bytes) -> bool:
        if _HEADING.search(line):
            self._seen_heading = True
            return True
        if not self._seen_heading:
            return False
        sizes = _SIZES.search(line)
        if not sizes:
            return _COUNT in line
        # The name follows the application's log prefix, or a quote if it logs as JSON.
        name = line[: sizes.start()].rpartition(b" ")[2].rpartition(b'"')[2].decode(errors="replace")
        for kind, size in zip(KINDS, sizes.groups(), strict=True):
            self.out.emit(Figure("allocator_bytes", RUNTIME, int(size), {"allocator": name, "kind": kind}))
        return True
