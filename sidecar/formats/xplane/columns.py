"""Numbers that differ in every event, decoded for a whole block of events at once."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from operator import eq

from google.protobuf.message import DecodeError

from sidecar.formats.xplane import schema
from sidecar.formats.xplane.plane import BadEvent, Plane, pick
from sidecar.formats.xplane.schema import Message

INVALID = -1


class Columns:
    def __init__(self, plane: Plane, defaults: Mapping[str, int]) -> None:
        """`defaults` names the stats to decode, each with its value in an event that lacks it."""
        self._plane = plane
        self._defaults = defaults
        self._ids = {name: set(plane.stat_ids(name)) for name in defaults}
        self._prefixes = {name: plane.prefixes(name) for name in defaults}

    def of(self, block: Message) -> Iterator[list[int]]:
        """The events' metadata ids, their occurrences, then each stat: INVALID where it is no amount."""
        count = len(block.events)
        # A field of the wrong type is kept as unknown, and could pass for a packed list below.
        block.DiscardUnknownFields()
        merged = schema.MergedLine.FromString(block.SerializeToString()).events
        for field in ("metadata_id", "num_occurrences"):
            values = getattr(merged, field)[:] or [0] * count
            yield values if len(values) == count else [getattr(event, field) for event in block.events]

        raw_stats = merged.stats[:]
        stats = _merge(raw_stats)
        ids, all_values = stats.ids[:], _integers(stats)
        # A stat that one event holds twice and another lacks would shift the values between them.
        is_regular = len(ids) == len(raw_stats) and not any(map(eq, ids, ids[1:]))
        present = set(ids)
        for name, wanted in self._ids.items():
            if not wanted or (is_regular and wanted.isdisjoint(present)):
                yield [self._defaults[name]] * count
                continue
            chosen = map(wanted.__contains__, ids)
            if len(all_values) == len(ids):  # all are integers of one type
                values = list(compress(all_values, chosen))
            else:
                values = _integers(_merge(compress(raw_stats, chosen)))
            if is_regular and len(values) == count:
                yield values
            else:
                yield [self._value(name, event) for event in block.events]

    def _value(self, name: str, event: Message) -> int:
        try:
            raw_stats = pick(event.stats[:], self._prefixes[name])
            return int(self._plane.decode(raw_stats).amount(name)) if raw_stats else self._defaults[name]
        except BadEvent:
            return INVALID


def _integers(stats: Message) -> list[int]:
    values: list[int] = stats.uint64_values[:] or stats.int64_values[:]
    return values


def _merge(raw_stats: Iterable[bytes]) -> Message:
    try:
        return schema.MergedStats.FromString(b"".join(raw_stats))
    except DecodeError:
        return schema.MergedStats()
