"""The relay's CPU time for each line at 70,000 lines a second, beside busybox's awk. Exits 1 over 1 µs.

The writer flushes each line, as oneDNN does, and prints a line of its own after every 100 timings.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import processes, workloads
from tests.support import OPWATCH

LINES_PER_SECOND = 70_000
SECONDS = 8
MAX_MICROSECONDS = 1
WRITER = f"""
import itertools, os, sys, time
lines = itertools.cycle(open(sys.argv[1], "rb").readlines())
time.sleep(1)
started = time.perf_counter()
for number in range({LINES_PER_SECOND * SECONDS}):
    while time.perf_counter() < started + number / {LINES_PER_SECOND}:
        pass
    os.write(1, next(lines) if number % 101 else b"request served\\n")
print("done", time.perf_counter() - started, file=sys.stderr, flush=True)
time.sleep(1)
"""


def measure(filter_pid, writer):
    time.sleep(0.8)  # start-up is not a cost for each line
    before = processes.cpu_seconds(filter_pid)
    seconds = float(writer.stderr.readline().split()[1])
    used = processes.cpu_seconds(filter_pid) - before
    lines = LINES_PER_SECOND * SECONDS
    return used / lines * 1e6, lines / seconds, processes.peak_rss_mb(filter_pid)


def main():
    row = processes.table("Filter", "Input", "CPU a line", "Lines a second", "RSS")
    missed = False
    for name, workload in [("oneDNN", workloads.real), ("MKL", workloads.mkl)]:
        with tempfile.TemporaryDirectory() as folder:
            writer = [
                sys.executable,
                "-S",
                "-c",
                WRITER,
                workloads.write(Path(folder, "lines"), workload, 10_000),
            ]
            relay = [*OPWATCH, "run", "--no-probe", "--record", folder, "--", *writer]
            with subprocess.Popen(relay, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
                results = {"opwatch": measure(process.pid, process)}
            awk = ["busybox", "awk", f'/^(onednn_verbose,|MKL_VERBOSE )/ {{ print >"{folder}/awk"; next }} 1']
            with (
                subprocess.Popen(writer, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process,
                subprocess.Popen(awk, stdin=process.stdout, stdout=subprocess.DEVNULL) as peer,
            ):
                results["busybox awk"] = measure(peer.pid, process)
        for filter, (microseconds, rate, rss) in results.items():
            row(filter, name, f"{microseconds:.2f} µs", f"{rate:,.0f}", f"{rss:.0f} MB")
        missed |= results["opwatch"][0] > MAX_MICROSECONDS
    return missed


if __name__ == "__main__":
    sys.exit(main())
