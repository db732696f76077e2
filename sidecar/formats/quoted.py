"""Verbose lines that a logger has put in a quoted string, as JSON loggers and `journalctl -o json` do."""

import re

import msgspec

from sidecar.formats.multiline import lines_of
from sidecar.formats.registry import MKL, ONEDNN

QUOTE = ord('"')  # a search for one byte is several times faster when it is given as a number

_MARKERS = (*ONEDNN.markers, *MKL.markers)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+("?)')


def is_quoted(line: bytes, position: int) -> bool:
    """Whether a string opens before this position of the line, and closes after it."""
    return QUOTE in line and any(
        string[1] and string.start() < position < string.end() for string in _STRING.finditer(line)
    )


def quoted_lines(line: bytes) -> list[bytes]:
    """The lines of the first string that holds a marker. A logger may repeat its message in later ones."""
    if any(marker in line for marker in _MARKERS):
        for string in _STRING.finditer(line):
            if any(marker in string[0] for marker in _MARKERS):
                return _decode(string[0])
    return []


def _decode(string: bytes) -> list[bytes]:
    try:
        text = msgspec.json.decode(string, type=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []
    return lines_of(text.replace("\r\n", "\n").rstrip("\r\n").encode() + b"\n")
