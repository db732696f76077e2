"""Ten minutes at 70,000 lines a second, with reclaiming, scrapes and `kill -9`.

The lines go to a plain file that is rotated, or through the relay from a model under the probe.
"""

import argparse
import hashlib
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks import processes, workloads
from tests.e2e.runtimes import PYTHON
from tests.support import OPWATCH, Daemon

LINES_PER_WRITE = 700
WRITES_PER_SECOND = 100
ROTATE_SECONDS = 20
KEPT_ROTATIONS = 3


def write(log, seconds, totals):
    lines = list(islice(workloads.real(), 100 * LINES_PER_WRITE))
    blocks = [lines[start : start + LINES_PER_WRITE] for start in range(0, len(lines), LINES_PER_WRITE)]
    blocks = [(b"".join(block), sum(float(text.rpartition(b",")[2]) for text in block)) for block in blocks]
    file, started, rng = log.open("ab", buffering=0), time.monotonic(), random.Random(1)
    for number in range(1, seconds * WRITES_PER_SECOND + 1):
        rotation, since = divmod(number, ROTATE_SECONDS * WRITES_PER_SECOND)
        if since == 0:
            log.rename(f"{log}.{rotation}")
            Path(f"{log}.{rotation - KEPT_ROTATIONS}").unlink(missing_ok=True)
        elif since == 50 and rotation:  # the writer reopens half a second late
            file.close()
            file = log.open("ab", buffering=0)
        text, milliseconds = rng.choice(blocks)
        cut = rng.randrange(len(text))
        file.write(text[:cut])
        file.write(text[cut:])
        totals[0] += LINES_PER_WRITE
        totals[1] += milliseconds / 1000
        time.sleep(max(0, started + number / WRITES_PER_SECOND - time.monotonic()))


def allocated_mb(folder):
    total = 0
    for path in folder.iterdir():
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:
            continue
    return total / 1e6


def soak(folder, path, is_writing, seconds, kills):
    """The last scrape, and the checks on the daemon.

    All kills fall in the first half, so that the second shows one process's memory over time.
    """
    rng = random.Random(2)
    kill_times = sorted(rng.uniform(2, seconds / 2) for _ in range(kills))
    daemon = Daemon(folder, path, "--reclaim")
    started, disk, descriptors, rss, counters, falls = time.monotonic(), 0, 0, [], {}, 0
    try:
        while is_writing():
            time.sleep(0.1)
            now, disk = time.monotonic() - started, max(disk, allocated_mb(folder / "logs"))
            if kill_times and now >= kill_times[0]:
                del kill_times[0]
                daemon.kill()
                daemon = Daemon(folder, path, "--reclaim")
            elif rng.random() > 0.02:
                continue
            scrape = daemon.scrape()
            latest = scrape.counters()
            falls += sum(latest.get(key, 0) < value for key, value in counters.items())
            counters, descriptors = latest, max(descriptors, scrape.sum("process_open_fds"))
            if now > 0.6 * seconds:
                rss.append(scrape.sum("process_resident_memory_bytes") / 1e6)
        time.sleep(2)
        final = daemon.scrape()
    finally:
        daemon.kill()
    first, last = statistics.median(rss[:5]), statistics.median(rss[-5:])
    return final, {
        f"{falls} counters fell over {kills - len(kill_times)} kills": not falls and not kill_times,
        f"at most {disk:.0f} MB allocated": disk < 100,
        f"at most {descriptors:.0f} descriptors": descriptors < 40,
        f"RSS from {first:.1f} to {last:.1f} MB": last < first + 1,
    }


def totals_agree(scrape, lines, seconds):
    count, counted = (
        scrape.sum(f"inference_op_{name}_total", runtime="onednn") for name in ("executions", "self_seconds")
    )
    return {
        f"{count:,.0f} executions counted of {lines:,.0f} written": count == lines,
        f"{counted:.6f} s counted of {seconds:.6f} s": abs(counted / seconds - 1) < 1e-9,
    }


def plain(folder, seconds, kills):
    log, totals = folder / "logs/v.log", multiprocessing.Array("d", 2)
    writer = multiprocessing.Process(target=write, args=(log, seconds, totals), daemon=True)
    writer.start()
    final, checks = soak(folder, log, writer.is_alive, seconds, kills)
    return totals_agree(final, *totals) | checks


def relayed(folder, seconds, kills):
    lines = workloads.write(folder / "lines", workloads.real, 100 * LINES_PER_WRITE)
    model = [
        PYTHON,
        Path(__file__).with_name("soaked_model.py"),
        lines,
        LINES_PER_WRITE * WRITES_PER_SECOND,
        seconds,
    ]
    command = [*OPWATCH, "run", "--probe", "--relay", "--record", folder / "logs", "--", *map(str, model)]
    sizes = []

    def is_writing():
        if relay.poll() is None:
            sizes.append(processes.peak_rss_mb(relay.pid))
        return relay.returncode is None

    with (
        (folder / "stdout").open("wb") as stdout,
        subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE) as relay,
    ):
        final, checks = soak(folder, folder / "logs", is_writing, seconds, kills)
        done = json.loads(relay.stderr.readlines()[-1])
    calls, first, last = final.sum("inference_runs_total"), sizes[len(sizes) // 2], sizes[-2]
    log = hashlib.sha256((folder / "stdout").read_bytes()).hexdigest()
    return (
        totals_agree(final, done["lines"], done["seconds"])
        | checks
        | {
            f"{calls:,.0f} model calls counted of {done['calls']:,}": calls == done["calls"],
            "the model's own log is whole": log == done["log"],
            f"the relay's peak RSS from {first:.1f} to {last:.1f} MB": last < first + 1,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["plain", "relayed"])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--kills", type=int, default=25)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "logs").mkdir()
        way = plain if arguments.way == "plain" else relayed
        results = way(Path(folder), arguments.seconds, arguments.kills)
    for text, passed in results.items():
        print("ok    " if passed else "FAILED", text)
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
