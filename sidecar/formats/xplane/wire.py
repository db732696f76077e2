"""Walks protobuf messages that are too large to parse. It only moves forwards, which suits gzip."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from sidecar.formats.base import ProfileError, ProfileTooLarge

MAX_MESSAGE_BYTES = 4 << 20  # the largest event, name or instruction that is parsed
MAX_FIELDS = 2_000_000  # in one message that is walked

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Damaged(ProfileError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"damaged xplane file: {cause}")


class Overrun(Damaged):
    def __init__(self) -> None:
        super().__init__("a field is longer than the message that holds it")


class Extent(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self, file: BinaryIO) -> bytes:
        file.seek(self.start)
        return file.read(self.size)


def varint(value: int) -> bytes:
    value %= 1 << 64
    low = bytearray()
    while value > 0x7F:
        low.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*low, value])


def field_at(file: BinaryIO, position: int) -> tuple[int, Extent]:
    """A field's number, or 0 if it holds neither bytes nor a message, and where its content lies."""
    file.seek(position)
    tag, position = _read_varint(file, position)
    number, wire_type = divmod(tag, 8)
    if number and wire_type == _SIZED:
        size, position = _read_varint(file, position)
        return number, Extent(position, position + size)
    if number and wire_type == _VARINT:
        return 0, Extent(position, _read_varint(file, position)[1])
    if number and wire_type in _FIXED_BYTES:
        return 0, Extent(position, position + _FIXED_BYTES[wire_type])
    raise Damaged("it holds bytes that are no protobuf field")


def fields(file: BinaryIO, message: Extent) -> Iterator[tuple[int, Extent]]:
    position = message.start
    for _ in range(MAX_FIELDS):
        if position == message.end:
            return
        number, content = field_at(file, position)
        position = content.end
        if position > message.end:
            raise Overrun
        yield number, content
    raise ProfileTooLarge(f"a message in it has more than {MAX_FIELDS} fields")


def descend(file: BinaryIO, message: Extent, *path: int) -> Iterator[Extent]:
    """Every field that a path of field numbers leads to."""
    if not path:
        yield message
        return
    for number, content in fields(file, message):
        if number == path[0]:
            yield from descend(file, content, *path[1:])


def _read_varint(file: BinaryIO, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        if not (byte := file.read(1)):
            raise Overrun
        value |= (byte[0] & 0x7F) << 7 * index
        if byte[0] < 0x80:
            return value, position + index + 1
    raise Damaged("it holds a number of more than ten bytes")
