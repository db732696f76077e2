"""`opwatch demo`: replays two real recordings of one model into a file that the daemon tails.

The second was made with ONEDNN_MAX_CPU_ISA=AVX2, as when a pod lands on an older node.
"""

import gzip
import sys
import tempfile
import threading
import time
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import structlog

from sidecar import config, logs
from sidecar.daemon import Daemon

LINES_PER_WRITE = 100
PAUSE_SECONDS = 0.1

log = structlog.get_logger()


class Phase(NamedTuple):
    recording: str
    seconds: float
    notice: str


PHASES = (
    Phase(
        "healthy.log.gz", 15, "Replay of a real recording: a healthy model. A slower run follows within 15 s."
    ),
    Phase("avx2.log.gz", 60, "Replay of a real recording: the same model and traffic, limited to AVX2."),
)


class Replay:
    def __init__(self, path: Path) -> None:
        self.notice = PHASES[0].notice
        self._file = path.open("ab", buffering=0)

    def run(self) -> None:
        for phase in cycle(PHASES):
            self.notice = phase.notice
            log.info(phase.notice)
            lines = cycle(gzip.decompress((files(__name__) / phase.recording).read_bytes()).splitlines(True))
            for _ in range(round(phase.seconds / PAUSE_SECONDS)):
                self._file.write(b"".join(islice(lines, LINES_PER_WRITE)))
                time.sleep(PAUSE_SECONDS)


def run(listen: str) -> None:
    with tempfile.TemporaryDirectory(prefix="opwatch-demo-") as folder:
        path = Path(folder, "verbose.log")
        settings = {
            "listen": listen,
            "sources": [{"name": "demo-replay", "paths": [str(path)]}],
            "labels": {"replay": "true"},
            "state_dir": str(Path(folder, "state")),
            "reclaim": sys.platform == "linux",
            "last_scrape_seconds": 0,
        }
        loaded = config.load(None, {}, settings)
        logs.configure(loaded.log_level, "console")
        replay = Replay(path)
        daemon = Daemon(loaded, notice=lambda: replay.notice)
        threading.Thread(target=replay.run, name="replay", daemon=True).start()
        daemon.run()
