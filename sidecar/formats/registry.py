"""Every format, and how it is recognised from content. Modules load only when their input appears."""

import re
import zlib
from contextlib import suppress
from pkgutil import resolve_name
from typing import NamedTuple

from sidecar.formats.base import LineReader, ProfileReader

HEAD_BYTES = 16_384
GZIP_MAGIC = b"\x1f\x8b"


class TextFormat(NamedTuple):
    reader: str
    markers: tuple[bytes, ...]  # a stream gets this reader once any of them has appeared in it

    def load(self) -> type[LineReader]:
        reader: type[LineReader] = resolve_name(f"sidecar.formats.{self.reader}")
        return reader


class ProfileFormat(NamedTuple):
    runtime: str
    reader: str
    head: re.Pattern[bytes]  # matches the start of the decompressed file

    def load(self) -> ProfileReader:
        reader: ProfileReader = resolve_name(f"sidecar.formats.{self.reader}")
        return reader


# Each reader sees what those above it have left, so the busiest come first.
TEXT_FORMATS = (
    TextFormat("onednn.primitive_log:OnednnReader", (b"_verbose,",)),
    TextFormat("mkl:MklReader", (b"MKL_VERBOSE ",)),
    TextFormat("nd4j.samediff:SameDiffReader", (b'"categories":',)),
    TextFormat("nd4j.graph:GraphProfileReader", (b"Graph profile: ",)),
    TextFormat("nd4j.workspaces:WorkspaceReader", (b"Workspace statistics:", b"Workspace name: Allocated")),
    TextFormat("pplnn:PplnnReader", (b"----- OP statistics by", b"statistics -----", b"ppl.nn version")),
    TextFormat(
        "benchdnn.perf_output:BenchdnnReader",
        (b"perf,", b"Output template: ", b"Template entries: ", b"__REPRO: ", b" mistrusted:"),
    ),
)

_JSON_START = rb"(?s)(?:\xef\xbb\xbf)?\s*"
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"

PROFILE_FORMATS = (
    ProfileFormat(
        "onnxruntime",
        "chrome_trace.onnxruntime:read",
        re.compile(_JSON_START + rb'\[\s*\{.{0,4096}?"cat"\s*:\s*"(?:Session|Node|Kernel)"'),
    ),
    ProfileFormat(
        "pytorch",
        "chrome_trace.pytorch:read",
        re.compile(
            _JSON_START + rb'\{(?=.*?"traceEvents"\s*:\s*\[|[^}]*?"deviceProperties"\s*:\s*\[)'
            rb'.*?"(?:schemaVersion|deviceProperties|cpu_op)"'
        ),
    ),
    # The first plane: its length, perhaps its id, then its name.
    ProfileFormat(
        "tensorflow",
        "xplane.xspace:read",
        re.compile(
            rb"(?s)\n%b(?:\x08%b)?\x12.(?:/host:|/device:|Task Environment|#Chip)" % (_VARINT, _VARINT)
        ),
    ),
)

_PROFILE_NAME = re.compile(r"(\.xplane\.pb(\.gz)?|\.json\.gz|\.pt\.trace\.json)$")
# Archives are rotated logs that were counted under their first name.
_ARCHIVE = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ\x00|BZh\d1AY&SY|PK\x03\x04")


def profile_format(head: bytes) -> ProfileFormat | None:
    """The format of a whole-file profile, plain or gzipped, from its first HEAD_BYTES."""
    head = unpacked_head(head)
    return next((format for format in PROFILE_FORMATS if format.head.match(head)), None)


def is_named_as_profile(name: str, head: bytes) -> bool:
    """Such a file deserves a message if its content is no profile."""
    return bool(head and _PROFILE_NAME.search(name)) and not is_second_copy(head)


def is_second_copy(head: bytes) -> bool:
    """JAX writes each capture twice: as an xplane file, which we read, and as a gzipped trace."""
    return head.startswith(GZIP_MAGIC) and b'"displayTimeUnit"' in unpacked_head(head)


def is_archive(head: bytes) -> bool:
    return _ARCHIVE.match(head) is not None


def unpacked_head(head: bytes) -> bytes:
    """In small steps, so that damage further on does not hide the start."""
    if not head.startswith(GZIP_MAGIC):
        return head
    stream, text = zlib.decompressobj(wbits=31), b""
    with suppress(zlib.error):
        for start in range(0, len(head), 256):
            text += stream.decompress(head[start : start + 256])
            if len(text) >= HEAD_BYTES:
                break
    return text[:HEAD_BYTES]
