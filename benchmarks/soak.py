"""Ten minutes at 70,000 lines a second, with rotation, reclaiming, scrapes and `kill -9`."""

import argparse
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks import workloads
from tests.support import Daemon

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


def soak(folder, seconds, kills):
    """All kills fall in the first half, so that the second shows one process's memory over time."""
    (logs := folder / "logs").mkdir()
    totals, rng = multiprocessing.Array("d", 2), random.Random(2)
    kill_times = sorted(rng.uniform(2, seconds / 2) for _ in range(kills))
    daemon = Daemon(folder, logs / "v.log", "--reclaim")
    writer = multiprocessing.Process(target=write, args=(logs / "v.log", seconds, totals), daemon=True)
    writer.start()
    started, disk, descriptors, rss, counters, falls = time.monotonic(), 0, 0, [], {}, 0
    try:
        while writer.is_alive():
            time.sleep(0.1)
            now, disk = time.monotonic() - started, max(disk, allocated_mb(logs))
            if kill_times and now >= kill_times[0]:
                del kill_times[0]
                daemon.kill()
                daemon = Daemon(folder, logs / "v.log", "--reclaim")
            elif rng.random() > 0.02:
                continue
            scrape = daemon.scrape()
            latest = scrape.counters()
            falls += sum(latest.get(key, 0) < value for key, value in counters.items())
            counters, descriptors = latest, max(descriptors, scrape.sum("process_open_fds"))
            if now > 0.6 * seconds:
                rss.append(scrape.sum("process_resident_memory_bytes") / 1e6)
        time.sleep(1)
        final = daemon.scrape()
    finally:
        daemon.kill()
    first, last = statistics.median(rss[:5]), statistics.median(rss[-5:])
    return {
        f"{final.count:,.0f} executions counted of {totals[0]:,.0f} written": final.count == totals[0],
        f"{final.seconds:.6f} s counted of {totals[1]:.6f} s": abs(final.seconds / totals[1] - 1) < 1e-9,
        f"{falls} counters fell over {kills - len(kill_times)} kills": not falls and not kill_times,
        f"at most {disk:.0f} MB allocated": disk < 100,
        f"at most {descriptors:.0f} descriptors": descriptors < 40,
        f"RSS from {first:.1f} to {last:.1f} MB": last < first + 1,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--kills", type=int, default=25)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = soak(Path(folder), arguments.seconds, arguments.kills)
    for text, passed in results.items():
        print("ok    " if passed else "FAILED", text)
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
