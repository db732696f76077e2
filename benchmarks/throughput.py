"""Lines per CPU-second through the running daemon, with state on, beside mtail. Exits 1 under a floor."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import processes, workloads

# Name, workload, the floor against mtail, and the most RSS in MB. Where mtail's program cannot read a
# workload, its speed on the first one stands in.
ROWS = [
    ("oneDNN, real log", workloads.real, 8, 45),
    ("oneDNN, widely varying times", workloads.varying_times, 8, 45),
    ("oneDNN, timestamps", workloads.timestamps, 8, 45),
    ("oneDNN, 5,000 live shapes", workloads.many_shapes, 8, 45),
    ("MKL", workloads.mkl, 6, 45),
    ("oneDNN in CRI envelopes", workloads.cri, 6, 45),
    ("oneDNN in Docker envelopes", workloads.docker, 6, 45),
    ("SameDiff", workloads.samediff, 2, 45),
    ("oneDNN, every line a new shape", workloads.new_shapes, 0.35, 90),
]


def measure(start, workload, lines):
    """From the first byte written to the end of a scrape that shows every line."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        content = workloads.write(folder / "input", workload, lines).read_bytes()
        (log := folder / "v.log").touch()
        with start(folder, log) as reader:
            before = processes.cpu_seconds(reader.pid)
            with log.open("ab") as file:
                file.write(content)
            reader.until_idle()
            if (counted := reader.executions()) != lines:
                sys.exit(f"{counted:.0f} of {lines} lines were counted")
            return lines / (processes.cpu_seconds(reader.pid) - before), processes.peak_rss_mb(reader.pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--only", default="", help="rows whose name holds this")
    arguments = parser.parse_args()
    row = processes.table("Input", "Lines per CPU-second", "mtail", "Ratio", "Floor", "Peak RSS", "Missed")
    missed, plain = False, None
    for name, workload, floor, max_rss in (item for item in ROWS if arguments.only in item[0]):
        stamped, peer_workload = workload is workloads.timestamps, workload if floor == 8 else workloads.real
        if floor == 8 or plain is None:
            peer, _ = measure(
                lambda *where, t=stamped: processes.mtail(*where, t), peer_workload, arguments.lines // 4
            )
            plain = plain or peer
        else:
            peer = plain
        rate, rss = measure(
            processes.opwatch, workload, arguments.lines // (1 if floor == 8 else 2 if floor > 1 else 5)
        )
        misses = ["speed"] * (rate < floor * peer) + ["memory"] * (rss > max_rss)
        missed |= bool(misses)
        row(
            name,
            f"{rate:,.0f}",
            f"{peer:,.0f}",
            f"{rate / peer:.1f}x",
            f"{floor}x",
            f"{rss:.0f} MB",
            ", ".join(misses),
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
