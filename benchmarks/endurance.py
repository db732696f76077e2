"""A threaded and a forking FastAPI server, each through 20,000 captures. Exits 1 if their memory grows."""

import sys
import tempfile
from pathlib import Path

from benchmarks import processes
from tests.e2e.probed import endure
from tests.support import Daemon

CAPTURES = 20_000
MAX_GROWTH_BYTES = 8e6


def main():
    row, grown = processes.table("Server", "RSS growth of each worker over the last 15,000 captures"), False
    for kind in ("threaded", "forking"):
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "timings")).mkdir()
            daemon = Daemon(Path(name), folder, "--reclaim")
            try:
                growth = endure(kind, CAPTURES, folder, daemon)
            finally:
                daemon.kill()
        row(kind, ", ".join(f"{size / 1e6:.1f} MB" for size in growth))
        grown |= max(growth) > MAX_GROWTH_BYTES
    return grown


if __name__ == "__main__":
    sys.exit(main())
