"""A plane (the host, or one device): its tables of names, its stats and its lines."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from sidecar.formats.base import ProfileTooLarge
from sidecar.formats.xplane import schema, wire
from sidecar.formats.xplane.line_blocks import Line

MAX_TEXT_BYTES = 2_000
MAX_METADATA_BYTES = 128 << 20  # of one plane
MAX_AMOUNT = 1e21  # above any real count of bytes, FLOPs or picoseconds

_NAME, _LINES, EVENT_METADATA, _STAT_METADATA, _STATS = 2, 3, 4, 5, 6
_VALUE_TAGS = (b"\x11", b"\x18", b"\x20", b"\x2a", b"\x38")


class BadEvent(Exception):
    """An event that cannot be used. It is counted as rejected, and the others are still read."""


class Stats(dict[str, str | float]):
    """A stat's type varies between events and versions, so each use says which it needs."""

    def text(self, name: str) -> str:
        return str(self.get(name, ""))

    def amount(self, name: str) -> float:
        """0 if it is missing."""
        value = self.get(name, 0)
        if isinstance(value, str) or not 0 <= value <= MAX_AMOUNT:
            raise BadEvent
        return value

    def program_id(self) -> int:
        value = self.get("program_id")
        return value % (1 << 64) if isinstance(value, int) else -1


class EventMetadata(NamedTuple):
    name: str
    display_name: str
    stats: list[bytes]


def text(raw: bytes) -> str:
    if len(raw) > MAX_TEXT_BYTES:  # the end stays, since it holds an op's type
        raw = raw[: MAX_TEXT_BYTES // 2] + raw[-MAX_TEXT_BYTES // 2 :]
    return raw.decode(errors="replace")


def plane_name(file: BinaryIO, plane: wire.Extent) -> str:
    name = next(wire.descend(file, plane, _NAME), None)
    return text(name.read(file)) if name and name.size <= MAX_TEXT_BYTES else ""


class Plane:
    """The names come after the lines on the wire, so a plane is walked once before its events are read."""

    def __init__(self, file: BinaryIO, extent: wire.Extent) -> None:
        self.bad_events = 0
        self.event_metadata: dict[int, EventMetadata] = {}
        self.raw_stats: list[bytes] = []
        self._stat_names: dict[int, str] = {}
        self._file = file
        self._lines: list[wire.Extent] = []
        metadata_bytes = 0
        for number, content in wire.fields(file, extent):
            if number == _LINES:
                self._lines.append(content)
            elif number >= EVENT_METADATA and content.size <= wire.MAX_MESSAGE_BYTES:
                metadata_bytes += content.size
                if metadata_bytes > MAX_METADATA_BYTES:
                    raise ProfileTooLarge(f"a plane has more than {MAX_METADATA_BYTES} bytes of names")
                self._add_metadata(number, content.read(file))

    def lines(self) -> Iterator[Line]:
        for extent in self._lines:
            line = Line(self._file, extent)
            if not line.is_derived:
                yield line
                self.bad_events += line.bad_events

    def metadata(self, metadata_id: int) -> EventMetadata:
        if metadata_id not in self.event_metadata:
            raise BadEvent
        return self.event_metadata[metadata_id]

    def prefixes(self, *names: str) -> tuple[bytes, ...]:
        """How these stats begin on the wire, to pick them out without decoding any."""
        ids = [id for id, name in self._stat_names.items() if name in names][: 2 * len(names)]
        return (*(b"\x08" + wire.varint(id) for id in ids), *(_VALUE_TAGS if 0 in ids else ()))

    def decode(self, raw_stats: Iterable[bytes]) -> Stats:
        stats = Stats()
        for raw in raw_stats:
            try:
                stat = schema.Stat.FromString(raw)
            except DecodeError:
                raise BadEvent from None
            stats[self._stat_names.get(stat.metadata_id, "")] = (
                stat.int64_value
                or stat.uint64_value
                or stat.double_value
                or (stat.ref_value and self._stat_names.get(stat.ref_value, ""))
                or (text(stat.str_value) if stat.HasField("str_value") else 0)
            )
        return stats

    def _add_metadata(self, number: int, data: bytes) -> None:
        if number == _STATS:
            self.raw_stats.append(data)
            return
        try:
            entry = schema.MetadataEntry.FromString(data)
        except DecodeError:
            self.bad_events += 1
            return
        value = entry.value
        if number == EVENT_METADATA:
            names = text(value.name), text(value.display_name)
            self.event_metadata[entry.key] = EventMetadata(*names, value.stats[:])
        elif number == _STAT_METADATA:
            self._stat_names[entry.key] = text(value.name)


def pick(raw_stats: Iterable[bytes], prefixes: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple([raw for raw in raw_stats if raw.startswith(prefixes)])
