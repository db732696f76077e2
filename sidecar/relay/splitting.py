"""Tells the timing lines of oneDNN, ZenDNN, MKL and SameDiff from the application's output, unparsed.

In doubt, text is the application's: a timing line in its log is a nuisance, and a lost log line is a fault.
"""

import re
from collections.abc import Iterator
from enum import Flag

MAX_TIMING_BYTES = 64 << 10

_MARKERS = (
    b"onednn_verbose,",
    b"onednn_graph_verbose,",
    b"dnnl_verbose,",
    b"mkldnn_verbose,",
    b"MKL_VERBOSE ",
    b"[PROF:",
)
# What may stand between a marker and the operation: a format version, a timestamp and a component.
_ONEDNN = (
    rb"(?:onednn|onednn_graph|dnnl|mkldnn)_verbose,(?:v\d++,)?+(?:\d[\d.e+]*+,)*+"
    rb"(?:primitive,|graph,|ukernel,|common,)?+"
)
_TIMED = rb"(?:exec|create|compile)(?::\w*(?:hit|miss|blob))?+,"
_ROUTINE = rb"MKL_VERBOSE [\w:\[\]<>]++\("
_ZENDNN = rb"\[PROF:\w\]\[[\d.]++\] zendnn_primitive_(?:execute|create),"
# The first two are today's usual lines. The later ones cover them too, at half the speed.
_TIMING = b"|".join(
    (
        rb"(?:onednn_verbose,v1,primitive,exec,.*,[0-9.]++\n)++",
        rb"(?:MKL_VERBOSE [A-Z0-9_]++\(.* NThr:[0-9]++\n)++",
        rb"%b%b.*,[0-9.e+-]++\r?\n" % (_ONEDNN, _TIMED),
        rb"%binfo,.*+\n" % _ONEDNN,
        rb"%b.*\) \w.*+\n|MKL_VERBOSE (?:oneMKL|Intel\(R\) MKL) \d.*+\n" % _ROUTINE,
        rb"%b.* CNR:.*+\n" % _ROUTINE,  # MKL cuts a long list of arguments short
        rb'\[?\{"name":"[^"\n]*+","categories":\["Op"\],"ph":"X",.*\},?\r?\n',
        rb"%b.*,ms\r?\n" % _ZENDNN,
    )
)

_TIMING_LINES = re.compile(rb"(?:%b)++" % _TIMING)
_TIMING_START = re.compile(rb"%b(?:%b|info,)|%b|%b" % (_ONEDNN, _TIMED, _ROUTINE, _ZENDNN))
_ANY_MARKER = re.compile(rb"_(?:verbose,|primitive_)|MKL_VERBOSE |\"categories\":")
_PART_OF_MARKER = re.compile(
    rb"(?:%b)\Z"
    % b"|".join(re.escape(marker[:size]) for marker in _MARKERS for size in range(1, len(marker)))
)
# How a logger's or launcher's prefix ends, as in `[rank0]:` or after a timestamp, and how a quotation starts.
_PREFIX_END = re.compile(rb"""(?:[]):|="'-]|\dZ|std(?:out|err) F) *\Z""")


class To(Flag):
    OUTPUT = 1
    TIMINGS = 2
    BOTH = 3


def split(data: bytes, end: int) -> Iterator[tuple[To, int, int]]:
    """Cut `data[:end]` into pieces, each with where it goes, its start and its end."""
    position = 0
    while position < end:
        if timings := _TIMING_LINES.match(data, position, end):
            yield To.TIMINGS, position, timings.end()
            position = timings.end()
            continue
        start, line_end = _next_timing(data, position, end)
        line_start = max(position, data.rfind(b"\n", position, start) + 1)
        if line_start < start < end and _PREFIX_END.search(data, max(line_start, start - 16), start):
            yield To.OUTPUT, position, start
            yield To.BOTH, start, line_end
            position = line_end
        else:  # a timing may follow text that the application printed without a newline
            yield To.OUTPUT, position, start
            position = start


def undecided_from(data: bytes) -> int:
    """Where an end begins that may yet become a timing line. All before it can be split now."""
    line_start = max(data.rfind(b"\n") + 1, len(data) - MAX_TIMING_BYTES)
    if (start := _last_marker(data, line_start, len(data))) >= 0:
        return start
    part = _PART_OF_MARKER.search(data, max(line_start, len(data) - 24))
    return part.start() if part else len(data)


def starts_a_timing(text: bytes) -> bool:
    return _TIMING_START.match(text) is not None


def _next_timing(data: bytes, position: int, end: int) -> tuple[int, int]:
    while marker := _ANY_MARKER.search(data, position, end):
        line_start = max(position, data.rfind(b"\n", position, marker.start()) + 1)
        position = data.find(b"\n", marker.end(), end) + 1 or end
        if _TIMING_LINES.match(data, line_start, position):
            return line_start, position
        if (start := _last_marker(data, line_start, position)) >= 0 and _TIMING_LINES.match(
            data, start, position
        ):
            return start, position
    return end, end


def _last_marker(data: bytes, start: int, end: int) -> int:
    return max(data.rfind(marker, start, end) for marker in _MARKERS)
