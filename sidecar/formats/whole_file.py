"""Opens and reads a whole-file profile within limits, and gives it an identity."""

import codecs
import gzip
import hashlib
import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TypeVar, cast

import msgspec

from sidecar.formats.base import ProfileCutOff, ProfileError, ProfileTooLarge
from sidecar.formats.registry import CR_ALONE, GZIP_MAGIC, has_only_cr

# Real traces shrink 10 to 40 times.
MAX_GZIP_RATIO = 200
RATIO_FREE_BYTES = 16 << 20
MAX_SMALL_BYTES = 24 << 20  # of a file that has a record for each node, and not for each execution
MAX_ROW_BYTES = 1 << 20

T = TypeVar("T")


def open_profile(file: BinaryIO, max_bytes: int) -> tuple[BinaryIO, str]:
    """Return the decompressed content and its digest, which is the same for every copy of a capture."""
    if file.seek(0, os.SEEK_END) > max_bytes:
        raise ProfileTooLarge(f"larger than profile_max_bytes ({max_bytes})")
    file.seek(0)
    is_gzip = file.read(2) == GZIP_MAGIC
    file.seek(0)
    content = cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if is_gzip else file
    digest = hashlib.sha256()
    try:
        while block := content.read(1 << 18):
            digest.update(block)
            if content.tell() > max_bytes:
                raise ProfileTooLarge(f"unpacks to more than profile_max_bytes ({max_bytes})")
            if content.tell() > max(RATIO_FREE_BYTES, MAX_GZIP_RATIO * file.tell()):
                raise ProfileTooLarge(f"unpacks to more than {MAX_GZIP_RATIO} times its size")
    except EOFError:
        raise ProfileCutOff("the gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ProfileError(f"damaged gzip stream: {error}") from None
    content.seek(0)
    return content, digest.hexdigest()[:24]


def read_small(file: BinaryIO) -> bytes:
    content = file.read(MAX_SMALL_BYTES + 1)
    if len(content) > MAX_SMALL_BYTES:
        raise ProfileTooLarge(f"larger than {MAX_SMALL_BYTES} bytes, the limit for this kind of file")
    return content.removeprefix(codecs.BOM_UTF8)


def decode_json(content: bytes, type: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if "truncated" in str(error):
            raise ProfileCutOff("the JSON ends early") from None
        raise ProfileError(str(error)) from None


def text_lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(MAX_ROW_BYTES):
        if len(line) == MAX_ROW_BYTES:
            raise ProfileTooLarge(f"a line is longer than {MAX_ROW_BYTES} bytes")
        if not line.endswith(b"\n") and has_only_cr(line):
            raise ProfileError(CR_ALONE)
        yield line.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
