"""What tests share: recordings, an engine stepped by hand, and a real daemon process."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import msgspec
from click.testing import CliRunner
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from sidecar import cli, config
from sidecar.daemon.engine import Engine
from sidecar.export.prometheus import SnapshotCollector
from sidecar.web import api

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
OPWATCH = [sys.executable, "-m", "sidecar"]
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def recordings(folder, *patterns):
    """Ours, and those of the larger collection that SAMPLES_DIR names."""
    roots = [DATA, *([Path(os.environ["SAMPLES_DIR"]).resolve()] if os.environ.get("SAMPLES_DIR") else [])]
    found = {
        path.name: path for root in roots for pattern in patterns for path in (root / folder).glob(pattern)
    }
    return [found[name] for name in sorted(found) if not name.endswith(".expected.json")]


def expected(recording):
    answers = [
        path
        for path in recording.parent.glob("*.expected.json")
        if recording.name.startswith(path.name.removesuffix("expected.json"))
    ]
    return json.loads(max(answers, key=lambda path: len(path.name)).read_text())


def line(milliseconds=1, op="matmul", shape="16x32:32x8", impl="brg:avx2", operation="exec"):
    """A oneDNN line."""
    tensors = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
    text = (
        f"onednn_verbose,v1,primitive,{operation},cpu,{op},{impl},undef,{tensors},,,{shape},{milliseconds}\n"
    )
    return text.encode(errors="surrogateescape")


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def run(*arguments, **options):
    """An offline command, in this process."""
    return CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False, **options)


def report(*arguments):
    result = run("report", "--format", "json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def compare(folder, old, new, *options):
    """The exit code and the JSON, for the content of two files."""
    (folder / "old").write_bytes(old)
    (folder / "new").write_bytes(new)
    result = run("compare", folder / "old", folder / "new", "--format", "json", *options)
    return result.exit_code, json.loads(result.stdout)


def slowdown(after, before=None, **labels):
    """From the counters of one scrape, or their increase between two."""
    compared, expected = (
        after.sum(name, **labels) - (before.sum(name, **labels) if before else 0)
        for name in ("inference_op_compared_seconds_total", "inference_op_expected_seconds_total")
    )
    return compared / expected


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def select(self, name, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == name
            and all(sample.labels.get(key, "") == value for key, value in labels.items())
        ]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def by(self, label, name, **labels):
        sums = {}
        for sample in self.select(name, **labels):
            key = sample.labels.get(label, "")
            sums[key] = sums.get(key, 0) + sample.value
        return sums

    @property
    def count(self):
        return self.sum("inference_op_executions_total")

    @property
    def seconds(self):
        return self.sum("inference_op_self_seconds_total")

    @property
    def rejected(self):
        return {reason: n for reason, n in self.by("reason", "opwatch_rejected_total").items() if n}

    def counters(self):
        return {
            (sample.name, *sorted(sample.labels.items())): sample.value
            for sample in self.samples
            if sample.name.endswith(("_total", "_count", "_sum", "_bucket")) and "process_" not in sample.name
        }


class Harness:
    """The daemon without its threads and server, on real files and a clock that the test moves."""

    def __init__(self, folder, **settings):
        self.folder = folder / "in"
        self.folder.mkdir(exist_ok=True)
        self.log = self.folder / "v.log"
        self.settings = {"paths": [str(self.folder)], "state_dir": str(folder / "state"), **settings}
        self.now, self.started = 0.0, time.time()
        self.engine = None

    def start(self, **settings):
        """Also a restart. The old engine saves nothing more, as after `kill -9`."""
        self.stop()
        self.settings |= settings
        self.config = config.load(None, {}, self.settings)
        self.engine = Engine(self.config, clock=lambda: self.now, wall_clock=lambda: self.started + self.now)
        return self

    def stop(self):
        if self.engine:
            self.engine.close()
            self.engine = None

    def read(self, seconds=0):
        """Let time pass and read all there is, without saving. Profile files are waited for."""
        self.now += seconds
        self.engine.catch_up(0, scan=True)
        while self.engine.step() or self.engine.ingest.busy:
            if not self.engine.ingest.files.busy:
                time.sleep(0.005)
                self.now += 0.05

    def scrape(self, seconds=0, only=""):
        """`only` names how the wanted metrics begin, since parsing all of them takes a while."""
        self.read(seconds)
        labels = {"": self.config.labels} | {
            source.name: source.labels for source in self.config.all_sources()
        }
        collector = SnapshotCollector(self.engine.snapshot(), labels, self.config.max_samples)
        lines = generate_latest(collector).decode().splitlines(True)
        return Scrape("".join(line for line in lines if line.startswith(only)))

    def findings(self):
        """As `/findings` gives them."""
        self.scrape(only=())
        found = api.findings(self.engine.rounds.watches.values(), self.started + self.now)
        return json.loads(msgspec.json.encode(found))


def peak_rss_bytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


class Daemon:
    """`opwatch serve` as a user runs it, on a free loopback port."""

    def __init__(self, folder, *arguments, env=None, command=("serve",), **popen):
        self._log_path = folder / f"daemon-{time.monotonic_ns()}.err"
        environment = {**os.environ, "XDG_STATE_HOME": str(folder / "xdg"), **(env or {})}
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*OPWATCH, *command, "--listen", "127.0.0.1:0", *map(str, arguments)],
                stderr=log,
                env=environment,
                **popen,
            )
        try:
            self.url = wait_for(self._listening)[1]
        except BaseException:
            self.kill()
            raise
        self.port = int(self.url.rpartition(":")[2])

    def _listening(self):
        assert self.process.poll() is None, self.log
        return re.search(r"(https?://127\.0\.0\.1:\d+)/metrics", self.log)

    @property
    def log(self):
        return self._log_path.read_text()

    def get(self, path, headers=None):
        return NO_PROXY.open(urllib.request.Request(self.url + path, headers=headers or {}), timeout=30)

    def scrape(self):
        with self.get("/metrics") as response:
            return Scrape(response.read().decode())

    def scrape_until(self, condition, seconds=30):
        return wait_for(lambda: condition(scrape := self.scrape()) and scrape, seconds)

    def peak_rss_bytes(self):
        return peak_rss_bytes(self.process.pid)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
