"""opwatch and mtail as running processes, and what they cost."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

from sidecar.store.totals import DEFAULT_BUCKETS
from tests.prometheus import free_port
from tests.support import NO_PROXY, Daemon, peak_rss_bytes, wait_for

# One anchored pattern, and a histogram by op and implementation. Of those tried, this was the fastest.
MTAIL_PROGRAM = """\
histogram op_milliseconds by op, impl buckets %s
/^onednn_verbose,v1,%sprimitive,exec,cpu,(?P<op>[^,]*),(?P<impl>[^,]*),.*,(?P<ms>\\d+\\.?\\d*)$/ {
  op_milliseconds[$op][$impl] = float($ms)
}
"""
LAUNCHER = """\
import os, sys
silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def cpu_seconds(pid):
    """Of all threads, ended ones too, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)


def peak_rss_mb(pid):
    return peak_rss_bytes(pid) / 1e6


class Cost(NamedTuple):
    cpu_seconds: float
    rss_mb: float

    def __str__(self):
        return f"{self.cpu_seconds:.2f} s, {self.rss_mb:.0f} MB"

    def against(self, peer):
        return f"{peer.cpu_seconds / self.cpu_seconds:.1f}x", f"1/{peer.rss_mb / self.rss_mb:.0f}"


def cost(*command, stdin=os.devnull, exit_codes=(0,)):
    """Of a command that runs to its end. It is started by a small process, since peak RSS is inherited."""
    with open(stdin, "rb") as file:
        result = subprocess.run([sys.executable, "-Sc", LAUNCHER, *command], stdin=file, capture_output=True)
    code, seconds, rss_kib = result.stdout.split()
    assert int(code) in exit_codes, result.stderr.decode()[-2000:]
    return Cost(float(seconds), int(rss_kib) * 1024 / 1e6)


class Reader:
    def __init__(self, pid, url, counter):
        self.pid, self.url = pid, url
        self._counter = re.compile(rf"^{counter}(?:{{.*}})? (\S+)$", re.MULTILINE)

    def scrape(self):
        with NO_PROXY.open(f"{self.url}/metrics", timeout=60) as response:
            return response.read().decode()

    def executions(self):
        return sum(map(float, self._counter.findall(self.scrape())))

    def until_idle(self):
        """Watches the CPU clock, since scraping in a loop would be charged to the reader."""
        used = -1
        while (now := cpu_seconds(self.pid)) - used > 0.02:
            used = now
            time.sleep(0.6)


@contextmanager
def opwatch(folder, *arguments):
    daemon = Daemon(folder, *arguments)
    try:
        yield Reader(daemon.process.pid, daemon.url, "inference_op_executions_total")
    finally:
        daemon.kill()


@contextmanager
def mtail(folder, log, timestamps=False):
    bounds = ", ".join(f"{bound * 1000:f}" for bound in DEFAULT_BUCKETS)
    (program := folder / "onednn.mtail").write_text(MTAIL_PROGRAM % (bounds, "[0-9.]+," * timestamps))
    port = free_port()
    command = [
        "mtail",
        "-progs",
        program,
        "-logs",
        log,
        "-address",
        "127.0.0.1",
        "-port",
        str(port),
        "-logtostderr",
    ]
    process = subprocess.Popen(command, env=os.environ | {"GOMAXPROCS": "1"}, stderr=subprocess.DEVNULL)
    reader = Reader(process.pid, f"http://127.0.0.1:{port}", "op_milliseconds_count")
    try:
        wait_for(lambda: _answers(reader))
        time.sleep(0.5)  # it starts at the end of the file, once it has opened it
        yield reader
    finally:
        process.kill()
        process.wait()


def _answers(reader):
    try:
        return reader.scrape()
    except OSError:
        return None


def table(*columns):
    """Prints a Markdown header, and returns what prints a row."""

    def row(*cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print()
    row(*columns)
    row(*["---"] * len(columns))
    return row
