"""Parses a line (one thread or stream) a block at a time, since it may be most of the file."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from google.protobuf.message import DecodeError

from sidecar.formats.xplane import schema, wire
from sidecar.formats.xplane.schema import Message

BLOCK_BYTES = 64 << 10
_SEARCHED_BYTES = 2048
# An event's tag and length, its metadata_id, and the tag of offset_ps, which no stat has.
_EVENT_START = re.compile(rb"\x22[\x80-\xff]?[\x00-\x7f]\x08[\x80-\xff]{0,9}[\x00-\x7f]\x10")
# xprof's own tools add these lines, which repeat the events of others.
_DERIVED_IDS = range(0xDEADBEEF, 0xDEADBEEF + 390)


class Line:
    def __init__(self, file: BinaryIO, extent: wire.Extent) -> None:
        self.bad_events = 0
        blocks = self._parse_blocks(file, extent)
        head = next(blocks, schema.Line())
        self.name: bytes = head.name
        self.timestamp_ns: int = head.timestamp_ns
        self.is_derived = head.id % (1 << 32) in _DERIVED_IDS
        self._blocks = chain([head], blocks)

    def events(self) -> Iterator[Message]:
        return chain.from_iterable(block.events for block in self._blocks)

    def _parse_blocks(self, file: BinaryIO, extent: wire.Extent) -> Iterator[Message]:
        position, data = extent.start, b""
        while position < extent.end:
            more = wire.Extent(position, min(extent.end, position + max(BLOCK_BYTES, len(data))))
            data += more.read(file)
            position = more.end
            block, used = _parse_quickly(data, position == extent.end) or self._parse_field_by_field(data)
            if used:
                yield block
            position += max(0, used - len(data))
            data = data[used:]
        if data or position > extent.end:
            raise wire.Overrun

    def _parse_field_by_field(self, data: bytes) -> tuple[Message, int]:
        """Leave out the bad events. The bytes used go beyond `data` if the last is too large to read."""
        file, block, used = io.BytesIO(data), schema.Line(), 0
        while used < len(data):
            try:
                _, content = wire.field_at(file, used)
            except wire.Overrun:
                break
            if content.size > wire.MAX_MESSAGE_BYTES:
                self.bad_events += 1
            elif content.end > len(data):
                break
            else:
                field = data[used : content.end]
                try:
                    schema.Line.FromString(field)  # a merge that fails would leave half an event
                    block.MergeFromString(field)
                except DecodeError:
                    self.bad_events += 1
            used = content.end
        return block, used


def _parse_quickly(data: bytes, is_last: bool) -> tuple[Message, int] | None:
    """Parse up to the first place near the end that looks like the start of an event.

    Walking from event to event in Python would cost more than all else. A wrong guess does no harm: it
    cuts an event in two, the parse fails, and the caller then walks the block.
    """
    if is_last:
        used = len(data)
    elif guess := _EVENT_START.search(data, max(1, len(data) - _SEARCHED_BYTES)):
        used = guess.start()
    else:
        return None
    try:
        return schema.Line.FromString(data[:used]), used
    except DecodeError:
        return None
