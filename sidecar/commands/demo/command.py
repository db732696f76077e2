"""`opwatch demo`: replays what the probe recorded of DistilBERT into a file that the daemon tails.

In the second recording, one feed-forward layer runs in bf16, which an AVX2 machine only emulates.
The daemon knows nothing of that, and finds it by itself.
"""

import gzip
import json
import sys
import tempfile
import threading
import time
from importlib.resources import files
from itertools import cycle
from pathlib import Path

from sidecar import config
from sidecar.daemon import stderr
from sidecar.daemon.loop import Daemon
from sidecar.probe.spool import MARKER

RECORDINGS = ("distilbert", *["distilbert-bf16-layer"] * 4, "distilbert", "distilbert")  # of 20 seconds each
NOTICE = "This is a replay of two real recordings of DistilBERT. No model is running."


def run(listen: str) -> None:
    with tempfile.TemporaryDirectory(prefix="opwatch-demo-") as folder:
        path = Path(folder, "replay.log")
        settings = {
            "listen": listen,
            "sources": [{"name": "distilbert", "paths": [str(path)]}],
            "labels": {"replay": "true"},
            "state_dir": str(Path(folder, "state")),
            "reclaim": sys.platform == "linux",
            "last_scrape_seconds": 0,
        }
        loaded = config.load(None, {}, settings)
        stderr.configure(loaded.log_level, "console")
        path.touch()
        daemon = Daemon(loaded, NOTICE)
        threading.Thread(target=_replay, args=[path, daemon], name="replay", daemon=True).start()
        daemon.run()


def _replay(path: Path, daemon: Daemon) -> None:
    """At the pace of the recorded calls. Nothing scrapes the demo, so it asks for fresh verdicts itself."""
    with path.open("ab", buffering=0) as file:
        for name in cycle(RECORDINGS):
            content = gzip.decompress((files("sidecar.commands.demo") / f"{name}.timings.gz").read_bytes())
            for line in content.splitlines(keepends=True):
                file.write(line)
                if b'"process"' in line:  # every few seconds
                    daemon.ask_rounds(lambda rounds: None)
                calls = json.loads(line.removeprefix(MARKER)).get("calls", [])
                time.sleep(sum(sum(times) for _, _, times in calls) / 1e6)
