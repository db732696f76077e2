"""The daemon in steady state: CPU at fixed rates beside mtail, idle cost, start-up and scrape times."""

import statistics
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks import processes, workloads
from tests.support import OPWATCH, append, line

SECONDS = 30
SCRAPE_SECONDS = 15
WRITES_PER_SECOND = 100


def millicores(readers, log=None, lines_per_second=0):
    """The readers tail the same file at the same time."""
    lines = list(islice(workloads.real(), 100_000))
    before, started, size = (
        [processes.cpu_seconds(r.pid) for r in readers],
        time.monotonic(),
        lines_per_second // WRITES_PER_SECOND,
    )
    for write in range(1, SECONDS * WRITES_PER_SECOND + 1):
        if size:
            start = write * size % (len(lines) - size)
            append(log, b"".join(lines[start : start + size]))
        if write % (SCRAPE_SECONDS * WRITES_PER_SECOND) == 0 and size:
            for reader in readers:
                reader.scrape()
        time.sleep(max(0, started + write / WRITES_PER_SECOND - time.monotonic()))
    return [
        (processes.cpu_seconds(r.pid) - used) / SECONDS * 1000
        for r, used in zip(readers, before, strict=True)
    ]


def milliseconds(action, prepare=lambda: None, times=15):
    def once():
        prepare()
        started = time.perf_counter()
        action()
        return (time.perf_counter() - started) * 1000

    return f"{statistics.median(once() for _ in range(times)):.0f} ms"


def rates(folder, row):
    for rate, floor, goal in [(3000, "1/2", "1/4"), (70_000, "1/6", "1/15")]:
        (log := folder / f"{rate}.log").touch()
        with processes.opwatch(folder, log) as ours, processes.mtail(folder, log) as peer:
            used, theirs = millicores([ours, peer], log, rate)
        result = f"{used:.1f} millicores, 1/{theirs / used:.1f} of mtail's {theirs:.0f}"
        row(f"CPU at {rate:,} lines/s", result, floor, goal)
        log.unlink()


def idle(folder, row):
    for count in (1, 500):
        (files := folder / f"idle{count}").mkdir()
        for number in range(count):
            append(files / f"{number}.log", line())
    with (
        processes.opwatch(folder, folder / "idle1") as one,
        processes.opwatch(folder, folder / "idle500") as many,
    ):
        time.sleep(12)
        for name, used in zip(("one file", "500 files"), millicores([one, many]), strict=True):
            row(f"Idle, {name}", f"{used:.1f} millicores", 3, 1)


def scrapes(folder, row):
    log = workloads.write(folder / "usual.log", workloads.real, 10_000)
    with processes.opwatch(folder, log) as reader:
        row("A scrape, usual size", milliseconds(reader.scrape, lambda: append(log, line())), "30 ms", "")

        def until_visible():
            count = reader.executions()
            append(log, line())
            while reader.executions() == count:
                pass

        row("Written to visible, with a scrape before", milliseconds(until_visible), "1 s", "")
        backlog = workloads.write(folder / "backlog", workloads.real, 500_000).read_bytes()
        append(log, backlog * 8)
        row("A scrape during a backlog", milliseconds(reader.scrape, times=9), "", "")
        log.unlink()
    flood = b"".join(
        line(op=f"op{n % 20_000}" if n % 2 else "matmul", shape=f"{n}x8:8x8") for n in range(400_000)
    )
    append(log := folder / "flood.log", flood)
    with processes.opwatch(folder, log) as reader:
        reader.until_idle()
        samples = sum(not text.startswith("#") for text in reader.scrape().splitlines())
        row(
            f"A scrape at the series cap ({samples:,} samples)",
            milliseconds(reader.scrape, lambda: append(log, line())),
            "",
            "",
        )
        row("Peak RSS at every cap", f"{processes.peak_rss_mb(reader.pid):.0f} MB", "90 MB", "60 MB")


def start_up(folder, row):
    def first_scrape():
        with processes.opwatch(folder, folder / "none.log") as reader:
            reader.scrape()

    row(
        "`opwatch --help`",
        milliseconds(lambda: subprocess.run([*OPWATCH, "--help"], capture_output=True)),
        "150 ms",
        "",
    )
    row("Start to first scrape", milliseconds(first_scrape, times=5), "1 s", "")


def main():
    row = processes.table("Measure", "Result", "Floor", "Goal")
    with tempfile.TemporaryDirectory() as name:
        for part in (rates, idle, scrapes, start_up):
            part(Path(name), row)


if __name__ == "__main__":
    main()
