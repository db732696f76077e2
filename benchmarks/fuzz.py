"""Damages recordings at random and puts them through `report` and `compare`, under caps on memory and time.

It exits 1 for any exception, number that is not finite or slow answer, and keeps the input that caused it.
"""

import argparse
import gc
import gzip
import random
import re
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import processes
from tests.formats import run_support
from tests.support import ROOT, recordings, run

MAX_MEMORY_BYTES = 1 << 30
MAX_SECONDS = 5  # of CPU, for one input
MAX_SEED_BYTES = 60_000
JUNK = [b"-", b"nan", b"inf", b"e999", b"9" * 30, b"0", b"\n", b"\r", b",", b";", b'"', b"\t", b"\xff", b"\0"]
JUNK += [b"[" * 5000, b"<a>" * 5000, b" " * 100_000, b"1," * 50_000, b"{", b"]", b"null", b"1e-400", b""]


def seeds():
    folders = ["tensorrt", "openvino", "litert", "nsys", "rocprof", "zendnn", "mkl", "xplane"]
    found = {
        folder: [
            path.read_bytes() for path in recordings(folder, "*") if path.is_file() and path.suffix != ".md"
        ]
        for folder in folders
    }
    found["rocprof"] += [run_support.rocprof_trace(), run_support.rocprof_stats()]
    found["zendnn"] += [run_support.zendnn_line() * 20]
    notes = gzip.decompress((ROOT / "sidecar/commands/demo/distilbert.timings.gz").read_bytes())
    found["probe"] = [notes[: notes.rindex(b"\n", 0, MAX_SEED_BYTES) + 1]]
    return {name: [one for one in contents if len(one) <= MAX_SEED_BYTES] for name, contents in found.items()}


def damaged(content, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 8, 300])
        if rng.random() < 0.4 and (number := re.compile(rb"[\d.]+").search(content, start)):
            start, end = number.span()
        source = rng.randrange(len(content) + 1)
        inserts = [rng.choice(JUNK), rng.choice(JUNK), rng.randbytes(3), content[source : source + 400]]
        content = content[:start] + rng.choice(inserts) + content[end:]
    return content


def check(original, path):
    for command in (["report", "--by", "kernel", path], ["compare", original, path]):
        result = run(*command, "--format", "json")
        assert not re.search(r'": -?(NaN|Infinity)', result.stdout) and result.exit_code in (0, 1, 2)


def too_slow(*_):
    raise SystemError(f"it took more than {MAX_SECONDS} s")


def fuzz(name, contents, seconds, rng, folder):
    tried, failed, deadline = 0, 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        (original := folder / "kernel-original").write_bytes(content := rng.choice(contents))
        (path := folder / "kernel-damaged").write_bytes(damaged(content, rng))
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        try:
            check(original, path)
        except Exception as error:
            failed += 1
            print(f"{path.rename(folder / f'{name}-{tried}')}: {error!r:.200}", file=sys.stderr)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if (tried := tried + 1) % 100 == 0:
            gc.unfreeze()  # each command freezes the garbage of the last, which a real process never has
            gc.collect()
    return tried, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*")
    parser.add_argument("--seconds", type=float, default=120, help="for each format")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    row, folder, failures = processes.table("Format", "Inputs", "Failed"), tempfile.mkdtemp(prefix="fuzz-"), 0
    for name, contents in seeds().items():
        if name in (arguments.formats or [name]):
            tried, failed = fuzz(
                name, contents, arguments.seconds, random.Random(arguments.seed), Path(folder)
            )
            row(name, tried, failed)
            failures += failed
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
