"""`opwatch report` against `json.load` alone, on large ONNX Runtime and PyTorch profiles.

Run as `python -m benchmarks.json_profiles`. The files are the recordings in tests/data, repeated
with later and later timestamps.
"""

import argparse
import gzip
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import processes
from sidecar.pipeline import profile_child
from tests.support import DATA, OPWATCH

CASES = {
    "ONNX Runtime, CNN": "onnxruntime/cnn.json",
    "ONNX Runtime, Loop and If": "onnxruntime/loop-if.json",
    "PyTorch": "pytorch/cnn-plain.json",
    "PyTorch, shapes and memory": "pytorch/cnn-memory-shapes-flops.json",
    "PyTorch, transformer, gzipped": "pytorch/transformer.worker0.1798873752236023962.pt.trace.json.gz",
}
CHILD_MEGABYTES = 450  # what ONNX Runtime writes at its cap of a million events
JSON_LOAD = (
    "import gzip, json, sys; json.load((gzip.open if sys.argv[1][-3:] == '.gz' else open)(sys.argv[1]))"
)


def build(recording: Path, target: Path, megabytes: float) -> None:
    is_gzip = recording.suffix == ".gz"
    text = gzip.decompress(recording.read_bytes()) if is_gzip else recording.read_bytes()
    start, end = text.index(b"[", max(0, text.find(b'"traceEvents"'))) + 1, text.rindex(b"]")
    events = text[start:end].rstrip()
    stamp = re.compile(rb'("ts"\s*:\s*)(\d+)')
    times = [int(time) for _, time in stamp.findall(events)]
    period = max(times) - min(times) + 1_000_000
    template = stamp.sub(rb"\1%d", events.replace(b"%", b"%%"))
    with gzip.open(target, "wb", compresslevel=1) if is_gzip else open(target, "wb") as file:
        file.write(text[:start])
        for copy in range(int(megabytes * 1e6) // len(events) + 1):
            file.write(b"," * bool(copy) + template % tuple(time + copy * period for time in times))
        file.write(b"\n" + text[end:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="size of each file, unpacked")
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        row = processes.table(f"Profile of {megabytes} MB", "opwatch", "`json.load`", "Faster", "Memory")
        for title, name in CASES.items():
            path = Path(folder, Path(name).name)
            build(DATA / name, path, megabytes)
            plain = processes.cost(sys.executable, "-c", JSON_LOAD, path)
            ours = processes.cost(*OPWATCH, "report", path)
            row(title, ours, plain, *ours.against(plain))
            path.unlink()
        row = processes.table(f"Profile of {CHILD_MEGABYTES} MB", "The daemon's child process")
        for title, name in CASES.items():
            if name.startswith("onnxruntime"):
                build(DATA / name, path := Path(folder, "large.json"), CHILD_MEGABYTES)
                row(title, processes.cost(*profile_child.command(4 << 30, 128 << 20), "settled", stdin=path))


if __name__ == "__main__":
    main()
