"""What the relay writes about the model's processes and about itself: a marker and one JSON object a line."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.formats.base import LineReader
from sidecar.model.records import Dropped, Figure, Quantity
from sidecar.probe.spool import MARKER

Count = Annotated[int, Meta(ge=0, le=1 << 53)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]

_PROCESS_FIGURES: dict[str, Quantity] = {
    "wall_seconds": "process_wall_seconds",
    "cpu_seconds": "process_cpu_seconds",
    "cpu_wait_seconds": "process_cpu_wait_seconds",
    "throttled_seconds": "process_throttled_seconds",
    "major_faults": "process_major_faults",
    "resident_bytes": "process_resident_bytes",
    "resident_peak_bytes": "process_resident_peak_bytes",
}


class _Note(Struct):
    dropped: Count = 0
    process: dict[str, Amount] = {}


_decode = msgspec.json.Decoder(_Note).decode


class NoteReader(LineReader):
    def read(self, lines: list[bytes]) -> list[bytes]:
        rest = []
        for line in lines:
            if not line.startswith(MARKER):
                rest.append(line)
                continue
            try:
                self._take(_decode(line[len(MARKER) :]))
            except (ValueError, RecursionError):
                self.out.reject("torn_line")
        return rest

    def _take(self, note: _Note) -> None:
        if note.dropped:
            self.out.emit(Dropped(note.dropped))
        for name in note.process.keys() & _PROCESS_FIGURES.keys():
            self.out.emit(Figure(_PROCESS_FIGURES[name], "", note.process[name]))
