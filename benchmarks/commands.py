"""Every format through every command, at a tiny size, a usual one and ten times that."""

import os
import tempfile
from pathlib import Path

from benchmarks import json_profiles, processes, workloads, xplane
from tests.support import DATA, OPWATCH, wait_for

USUAL_MB = 20
REPORTS = ("PPL.nn", "libnd4j graph", "benchdnn")  # a few kB each, so a tenth of that is many


def text(workload):
    def build(path, size):
        with path.open("wb") as file:
            for line in workload():
                if (size := size - file.write(line)) <= 0:
                    break

    return build


def trace(name):
    return lambda path, size: json_profiles.build(DATA / name, path, size / 1e6)


def planes(path, size):
    xplane.build(DATA / "xplane/tf-savedmodel-cnn.xplane.pb", path, int(size))


FORMATS = {
    "oneDNN": text(workloads.timestamps),
    "MKL": text(workloads.mkl),
    "SameDiff": text(workloads.samediff),
    "PPL.nn": text(workloads.repeated("pplnn/default_color.log")),
    "libnd4j graph": text(workloads.repeated("nd4j/graph_two_reports.log")),
    "benchdnn": text(workloads.repeated("benchdnn/v3.11-three-drivers.log")),
    "ONNX Runtime": trace("onnxruntime/cnn.json"),
    "PyTorch": trace("pytorch/cnn-memory-shapes-flops.json"),
    "xplane": planes,
}


def command(*arguments):
    too_short_to_compare = 2 * (arguments[0] == "compare" and arguments[1].stat().st_size < 1e6)
    return processes.cost(*OPWATCH, *arguments, "-o", os.devnull, exit_codes=(0, too_short_to_compare))


def serve(path):
    """CPU time includes the child that reads a profile; RSS is the daemon's alone."""
    with tempfile.TemporaryDirectory() as folder, processes.opwatch(Path(folder), path) as reader:
        reader.until_idle()
        children = Path(f"/proc/{reader.pid}/task/{reader.pid}/children")
        wait_for(
            lambda: not children.read_text() and 'opwatch_lag_bytes{source="default"} 0.0' in reader.scrape(),
            300,
        )
        ticks = sum(map(int, Path(f"/proc/{reader.pid}/stat").read_text().split()[15:17]))
        seconds = processes.cpu_seconds(reader.pid) + ticks / os.sysconf("SC_CLK_TCK")
        return processes.Cost(seconds, processes.peak_rss_mb(reader.pid))


def main():
    row = processes.table("Format", "Command", "Tiny", "Usual", "Ten times that", "Growth")
    for name, build in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            usual = USUAL_MB / (10 if name in REPORTS else 1)
            sizes = (0.1, usual, 10 * usual)
            paths = [Path(folder, f"{size}") for size in sizes]
            for path, size in zip(paths, sizes, strict=True):
                build(path, size * 1e6)
            runs = {
                "serve": serve,
                "report": lambda path: command("report", path),
                "compare": lambda path: command("compare", path, path),
            }
            if name in ("oneDNN", "MKL"):
                runs["timeline"] = lambda path: command("timeline", path)
            for title, run in runs.items():
                results = [run(path) for path in paths]
                row(name, title, *results, f"{results[2][0] / results[1][0]:.1f}x")


if __name__ == "__main__":
    main()
