"""`opwatch report` against `json.load` alone, on large ONNX Runtime and PyTorch profiles.

Run as `python -m benchmarks.json_profiles`. The files are the recordings in tests/data, repeated
with later and later timestamps.
"""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from sidecar import profile_child

DATA = Path(__file__).parent.parent / "tests" / "data"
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


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def build(recording: Path, target: Path, megabytes: int) -> None:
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
        for copy in range(megabytes * 1_000_000 // len(events) + 1):
            file.write(b"," * bool(copy) + template % tuple(time + copy * period for time in times))
        file.write(b"\n" + text[end:])


def measure(command: list[str], stdin: Path) -> Cost:
    with stdin.open("rb") as file:
        process = subprocess.Popen(command, stdin=file, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="size of each file, unpacked")
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        print(f"| Profile of {megabytes} MB | `json.load` | `opwatch report` | Speed | Memory |")
        print("|---|---|---|---|---|")
        for title, name in CASES.items():
            path = Path(folder, Path(name).name)
            build(DATA / name, path, megabytes)
            plain = measure([sys.executable, "-c", JSON_LOAD, str(path)], path)
            ours = measure([sys.executable, "-m", "sidecar", "report", str(path)], path)
            speed, memory = plain.cpu_seconds / ours.cpu_seconds, plain.peak_megabytes / ours.peak_megabytes
            print(f"| {title} | {cell(plain)} | {cell(ours)} | {speed:.1f}x | 1/{memory:.1f} |", flush=True)
            path.unlink()
        print(f"\n| Profile of {CHILD_MEGABYTES} MB | The daemon's child process |\n|---|---|")
        for title, name in CASES.items():
            if name.startswith("onnxruntime"):
                build(DATA / name, path := Path(folder, "large.json"), CHILD_MEGABYTES)
                child = measure([*profile_child.command(4 << 30, 512 << 20), "settled"], path)
                print(f"| {title} | {cell(child)} |", flush=True)


def cell(cost: Cost) -> str:
    return f"{cost.cpu_seconds:.2f} CPU s, {cost.peak_megabytes:.0f} MB"


if __name__ == "__main__":
    main()
