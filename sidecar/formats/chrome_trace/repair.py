"""Mends the invalid JSON that the runtimes are known to write."""

import re

import msgspec

_NAME_START = re.compile(rb'"name"\s*+:\s*+"')
_NAME_END = re.compile(rb'"(?=\s*+(?:,\s*+"(?:pid|tid|args|ph|ts|dur|cat|id|s)"\s*+:|\}[\s,]*+\Z))')
# A name with these in it has lost its end, and with it a part of the event.
_EVENT_KEY = re.compile(rb'"(?:pid|tid|ts|dur)"\s*+:')
_BACKSLASH = re.compile(rb'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_NOT_A_NUMBER = re.compile(rb'(?<=":)\s*+-?(?:inf|nan|Infinity|NaN)\b')
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


def repaired(event: bytes) -> bytes:
    """The event with its name taken literally, since it was written without escapes."""
    event = event.decode(errors="replace").encode()
    start = _NAME_START.search(event)
    end = start and _NAME_END.search(event, start.end())
    if not start or not end or _EVENT_KEY.search(name := event[start.end() : end.start()]):
        return _mended(event)
    return (
        _mended(event[: start.end() - 1]) + msgspec.json.encode(name.decode()) + _mended(event[end.end() :])
    )


def _mended(text: bytes) -> bytes:
    """Stack frames hold control characters and Windows paths; a copy that took no time has `inf` GB/s."""
    text = _BACKSLASH.sub(lambda found: found[1] or b"/", text.translate(_CONTROLS_TO_SPACES))
    return _NOT_A_NUMBER.sub(b"null", text)
