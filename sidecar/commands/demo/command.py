"""`opwatch demo`: replays two real recordings of one model into a file that the daemon tails.

The second was made with ONEDNN_MAX_CPU_ISA=AVX2, as when a pod lands on an older node.
"""

import sys
import tempfile
import threading
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from sidecar import config
from sidecar.commands.demo.replay import replay
from sidecar.daemon import stderr
from sidecar.daemon.loop import Daemon
from sidecar.events import log


class Phase(NamedTuple):
    recording: str
    seconds: float
    notice: str


PHASES = (
    Phase("healthy", 15, "Replay of a real recording: a healthy model. A slower run follows within 15 s."),
    Phase("avx2", 60, "Replay of a real recording: the same model and traffic, limited to AVX2."),
)


class Show:
    def __init__(self, path: Path) -> None:
        self.notice = PHASES[0].notice
        self._file = path.open("ab", buffering=0)

    def run(self) -> None:
        for phase in cycle(PHASES):
            self.notice = phase.notice
            log.info(phase.notice)
            replay(phase.recording, self._file, phase.seconds)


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
        stderr.configure(loaded.log_level, "console")
        show = Show(path)
        daemon = Daemon(loaded, notice=lambda: show.notice)
        threading.Thread(target=show.run, name="replay", daemon=True).start()
        daemon.run()
