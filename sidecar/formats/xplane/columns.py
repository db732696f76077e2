"""Numeric stats that differ in every event, decoded for a whole block of events at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress, repeat

from google.protobuf.message import DecodeError

from sidecar.formats.xplane import schema
from sidecar.formats.xplane.plane import BadEvent, Plane, pick
from sidecar.formats.xplane.schema import Message

INVALID = -1


class Columns:
    def __init__(self, plane: Plane, *names: str) -> None:
        self._plane = plane
        self._prefixes = {name: plane.prefixes(name) for name in names}

    def of(self, block: Message) -> Iterator[Sequence[int | None]]:
        """For each name, its value in each event: None if it is missing, INVALID if it is no amount."""
        raw_stats = schema.MergedLine.FromString(block.SerializeToString()).events.stats[:]
        count = len(block.events)
        for name, prefixes in self._prefixes.items():
            found = prefixes and list(compress(raw_stats, map(bytes.startswith, raw_stats, repeat(prefixes))))
            if not found:
                yield [None] * count
            elif len(values := _integers(found)) == count:
                yield values
            else:
                yield [self._value(name, event) for event in block.events]

    def _value(self, name: str, event: Message) -> int | None:
        try:
            raw_stats = pick(event.stats[:], self._prefixes[name])
            return int(self._plane.decode(raw_stats).amount(name)) if raw_stats else None
        except BadEvent:
            return INVALID


def _integers(raw_stats: Sequence[bytes]) -> list[int]:
    """There are fewer of them than of stats unless all are of one type."""
    with suppress(DecodeError):
        merged = schema.MergedStats.FromString(b"".join(raw_stats))
        return list(merged.uint64_values[:] or merged.int64_values[:])
    return []
