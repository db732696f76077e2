"""Numbers that differ in every event, decoded for a whole block of events at once."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress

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
        # Serialized again without what we do not know, so that only sound fields are merged.
        block.DiscardUnknownFields()
        merged = schema.MergedLine.FromString(block.SerializeToString()).events
        for field in ("metadata_id", "num_occurrences"):
            values = getattr(merged, field)[:] or [0] * count
            yield values if len(values) == count else [getattr(event, field) for event in block.events]

        raw_stats = merged.stats[:]
        ids = _merge(raw_stats).ids[:]
        present, all_have_ids = set(ids), len(ids) == len(raw_stats)
        for name, wanted in self._ids.items():
            if not wanted or (all_have_ids and wanted.isdisjoint(present)):
                yield [self._defaults[name]] * count
                continue
            stats = _merge(compress(raw_stats, map(wanted.__contains__, ids)))
            values = stats.uint64_values[:] or stats.int64_values[:]
            if all_have_ids and len(values) == count:
                yield values
            else:
                yield [self._value(name, event) for event in block.events]

    def _value(self, name: str, event: Message) -> int:
        try:
            raw_stats = pick(event.stats[:], self._prefixes[name])
            return int(self._plane.decode(raw_stats).amount(name)) if raw_stats else self._defaults[name]
        except BadEvent:
            return INVALID


def _merge(raw_stats: Iterable[bytes]) -> Message:
    try:
        return schema.MergedStats.FromString(b"".join(raw_stats))
    except DecodeError:
        return schema.MergedStats()
