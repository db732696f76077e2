"""The short-lived process that reads one profile from standard input, so that the daemon stays small.

It writes gzipped JSON lines: a header, then the entries. The daemon uses them only after exit code 0.
"""

import gzip
import io
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from sidecar import tuning
from sidecar.formats.base import ProfileCutOff, ProfileError, ProfileTooLarge
from sidecar.formats.registry import HEAD_BYTES, profile_format
from sidecar.formats.same_run import Fingerprint
from sidecar.formats.whole_file import open_profile
from sidecar.model.records import REFUSAL_EXIT_CODES, Entry

MAX_OUTPUT_BYTES = 32 << 20  # what the daemon holds for one profile: some ten million executions


class Header(msgspec.Struct):
    runtime: str
    digest: str


def command(max_bytes: int, memory_bytes: int) -> list[str]:
    return [sys.executable, "-P", "-m", "sidecar.pipeline.profile_child", str(max_bytes), str(memory_bytes)]


def decode(output: bytes) -> tuple[Header, Iterator[Entry | Fingerprint]]:
    lines = gzip.GzipFile(fileobj=io.BytesIO(output))
    header = msgspec.json.decode(lines.readline(), type=Header)
    return header, map(msgspec.json.Decoder(Entry | Fingerprint).decode, lines)


def _convert(max_bytes: int, settled: bool) -> bytes:
    file = sys.stdin.buffer
    format = profile_format(os.pread(file.fileno(), HEAD_BYTES, 0))
    if format is None:
        cause = "its content is not that of a TensorFlow, ONNX Runtime or PyTorch profile"
        raise ProfileError(cause) if settled else ProfileCutOff(cause)
    content, digest = open_profile(file, max_bytes)
    output = io.BytesIO()
    with gzip.GzipFile(fileobj=output, mode="wb", compresslevel=1) as lines:
        lines.write(msgspec.json.encode(Header(format.runtime, digest)) + b"\n")
        for entry in format.load()(content, settled):
            lines.write(msgspec.json.encode(entry) + b"\n")
            if output.tell() > MAX_OUTPUT_BYTES:
                raise ProfileTooLarge(f"its executions take more than {MAX_OUTPUT_BYTES} bytes, packed")
    return output.getvalue()


def main() -> int:
    max_bytes, memory_bytes = map(int, sys.argv[1:3])
    tuning.for_bulk_reading()
    os.nice(10)  # inference comes first
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        sys.stdout.buffer.write(_convert(max_bytes, settled=sys.argv[3] == "settled"))
    except ProfileError as error:
        print(error, file=sys.stderr)
        return REFUSAL_EXIT_CODES[error.reason]
    except MemoryError:
        print(f"needs more than profile_memory_bytes ({memory_bytes})", file=sys.stderr)
        return REFUSAL_EXIT_CODES["too_large"]
    return 0


if __name__ == "__main__":
    sys.exit(main())
