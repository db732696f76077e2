"""Streams the events of a trace, whatever its layout, and reads on past those that are broken."""

import gzip
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import msgspec

from sidecar.formats.base import ProfileCutOff, ProfileError
from sidecar.formats.chrome_trace.repair import repaired

BLOCK_BYTES = 128 << 10
MAX_EVENT_BYTES = 2 << 20  # also bounds the text before the first event
DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

# An object that is no key's value and has a key that only events have. A start that this misses
# costs nothing: the text between two starts is decoded as a list.
_EVENT_START = re.compile(rb'\{(?<!:\{)(?<!: \{)(?=[^{}]*?"(?:ph|cat|args)"\s*:)')
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|[][{}]')
_BETWEEN_EVENTS = b", \t\r\n"
_CUT_OFF = "the trace ends early"

Event = TypeVar("Event")


class Wrapping(NamedTuple):
    """What stands around the events."""

    opening: re.Pattern[bytes]  # ends with the bracket that opens their list
    last_byte: bytes


BARE_LIST = Wrapping(re.compile(rb"\A(?:\xef\xbb\xbf)?\s*+\["), b"]")
IN_OBJECT = Wrapping(re.compile(rb'"traceEvents"\s*+:\s*+\['), b"}")


class EventStream(Generic[Event]):
    def __init__(self, file: BinaryIO, wrapping: Wrapping, decoder: msgspec.json.Decoder[list[Event]]):
        self.broken = 0
        self._file = file
        self._wrapping = wrapping
        self._decoder = decoder

    def batches(self) -> Iterator[list[Event]]:
        self._check_tail()
        text = self._skip_opening()
        skipping = False  # the rest of an event that is too long
        while block := self._file.read(BLOCK_BYTES):
            text += block
            if skipping and (start := _EVENT_START.search(text)):
                text, skipping = text[start.start() :], False
            if skipping:
                text = block
            elif cut := _last_start(text):
                yield self._decode(text[:cut])
                text = text[cut:]
            elif len(text) > MAX_EVENT_BYTES:
                self.broken += 1
                text, skipping = block, True
        if skipping:
            self._check_last_byte(text)
        else:
            cut = _last_start(text)
            yield self._decode(text[:cut] + self._without_ending(text[cut:]))

    def _check_tail(self) -> None:
        """A file is tried again and again while it grows, so find out early that it is not whole."""
        if isinstance(self._file, gzip.GzipFile):
            return  # its trailer has been checked, and a seek would unpack everything
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - BLOCK_BYTES))
        tail = self._file.read(BLOCK_BYTES)
        self._file.seek(0)
        self._check_last_byte(tail)
        if start := _last_start(tail):
            self._without_ending(tail[start:])

    def _check_last_byte(self, tail: bytes) -> None:
        if not tail.rstrip().endswith(self._wrapping.last_byte):
            raise ProfileCutOff(_CUT_OFF)

    def _skip_opening(self) -> bytes:
        head = b""
        while not (opening := self._wrapping.opening.search(head)):
            if len(head) > MAX_EVENT_BYTES:
                raise ProfileError(f"no list of events in the first {MAX_EVENT_BYTES} bytes")
            if not (block := self._file.read(BLOCK_BYTES)):
                if _closing(head.partition(b"{")[2], b"{}") is None:
                    raise ProfileCutOff(_CUT_OFF)
                raise ProfileError("the trace has no list of events")
            head += block
        return head[opening.end() :]

    def _without_ending(self, last: bytes) -> bytes:
        """`last` runs from the last event to the end of the file."""
        self._check_last_byte(last)
        endings = []
        for text in (last, repaired(last)):
            end = _closing(text, b"[]")
            if end is not None and (self._wrapping is BARE_LIST or _closing(text[end:], b"{}") is not None):
                endings.append((len(text) - end, text[:end]))
        if not endings:
            raise ProfileCutOff(_CUT_OFF)
        # After a bare quote, a bracket in the name looks like an earlier end.
        return min(endings, key=itemgetter(0))[1]

    def _decode(self, text: bytes) -> list[Event]:
        if (events := self._try(text)) is not None:
            return events
        events = []
        starts = [start.start() for start in _EVENT_START.finditer(text)]
        for start, end in pairwise([0, *starts, len(text)]):
            piece = text[start:end]
            events += found if (found := self._try(piece)) is not None else self._salvage(piece)
        return events

    def _salvage(self, piece: bytes) -> list[Event]:
        mended = repaired(piece)
        if (events := self._try(mended)) is not None:
            return events
        self.broken += 1
        # What is broken may be the text after a sound event.
        for text in (piece, mended):
            if (end := _closing(text[1:], b"{}")) and (events := self._try(text[: end + 2])):
                return events
        return []

    def _try(self, text: bytes) -> list[Event] | None:
        try:
            return self._decoder.decode(b"".join((b"[", text.strip(_BETWEEN_EVENTS), b"]")))
        except DECODE_ERRORS:
            return None


def _last_start(text: bytes) -> int:
    """Where the last event starts, or 0."""
    for window in (2048, len(text)):
        if starts := [start.start() for start in _EVENT_START.finditer(text, max(0, len(text) - window))]:
            return starts[-1]
    return 0


def _closing(text: bytes, brackets: bytes) -> int | None:
    """Where a bracket that was opened before `text` is closed."""
    depth = 1
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += (token[0] == brackets[:1]) - (token[0] == brackets[1:])
        if not depth:
            return token.start()
    return None
