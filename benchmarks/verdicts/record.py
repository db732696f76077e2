"""Records one model under one condition, in a fresh process on the machine's last core."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.e2e.runtimes import PYTHON

CORES = sorted(os.sched_getaffinity(0))
QUOTA_PERIOD_SECONDS = 0.1  # the kernel's default
OLD_ISA = (("MKL_CBWR", "COMPATIBLE"), ("ONEDNN_MAX_CPU_ISA", "SSE41"))


class Condition(NamedTuple):
    arguments: tuple = ()
    environment: tuple = ()
    cores: int = 1
    quota: float = 1  # the share of each period in which the process may run
    neighbour: bool = False
    stall_seconds: float = 0


CONDITIONS = {
    "good": Condition(("--seconds", 12)),
    "same-1": Condition(),
    "same-2": Condition(),
    "other-traffic": Condition(("--scale", 4)),
    "old-isa": Condition(environment=OLD_ISA),
    "old-isa-other-traffic": Condition(("--scale", 4), OLD_ISA),
    "throttled": Condition(quota=0.6),
    "slightly-throttled": Condition(quota=0.87),
    "neighbour": Condition(("--seconds", 12), neighbour=True),
    "stall": Condition(stall_seconds=1),
    "two-threads": Condition(("--threads", 2), cores=2),
    "idle": Condition(("--pause", 0.1, "--seconds", 12)),
    "busy": Condition(("--clients", 3)),
}


def record(model, condition, folder):
    """`folder` gets a verbose log, or ONNX Runtime's profiles."""
    (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    for leftover in partial.iterdir():
        leftover.unlink()
    pinned = ["taskset", "-c", ",".join(map(str, CORES[-condition.cores :]))]
    script = [PYTHON, Path(__file__).with_name("models.py"), model, partial, *map(str, condition.arguments)]
    environment = os.environ | {"ONEDNN_VERBOSE": "1", "MKL_VERBOSE": "1"} | dict(condition.environment)
    with (
        (log := partial / "verbose.log").open("ab") as output,
        subprocess.Popen(
            [*pinned, *script], stdout=output, stderr=subprocess.PIPE, env=environment
        ) as server,
    ):
        errors = list(iter(lambda: server.stderr.readline() or b"ready\n", b"ready\n"))
        _disturb(server, condition, pinned)
        errors += server.stderr.readlines()
    assert server.returncode == 0, b"".join(errors).decode()
    if not log.stat().st_size:
        log.unlink()
    partial.rename(folder)


def _disturb(server, condition, pinned):
    def pause(seconds):
        server.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        server.send_signal(signal.SIGCONT)

    if condition.neighbour:
        spin = "import time\nend = time.time() + 120\nwhile time.time() < end: pass"
        with subprocess.Popen([*pinned, sys.executable, "-c", spin]) as neighbour:
            server.wait()
            neighbour.kill()
    if condition.stall_seconds:
        time.sleep(3)
        pause(condition.stall_seconds)
    while condition.quota < 1 and server.poll() is None:
        time.sleep(QUOTA_PERIOD_SECONDS * condition.quota)
        pause(QUOTA_PERIOD_SECONDS * (1 - condition.quota))
