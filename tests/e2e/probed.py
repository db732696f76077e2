"""Real servers under the probe."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request

from sidecar.relay import injection
from tests.e2e.runtimes import PYTHON, WORKLOADS
from tests.prometheus import free_port
from tests.support import NO_PROXY, wait_for


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path, method="GET"):
        with NO_PROXY.open(Request(self.url + path, method=method), timeout=60) as response:
            return json.load(response)

    def is_up(self):
        with suppress(OSError):
            return self.ask("/infer")


@contextmanager
def serving(kind, prefix=(), env=None, **popen):
    """A threaded server, or a forking one that loads the model before it forks."""
    port = free_port()
    command = [PYTHON, "server.py", str(port)]
    if kind == "forking":
        options = (
            f"--preload --workers 2 --worker-class uvicorn.workers.UvicornWorker --bind 127.0.0.1:{port}"
        )
        command = [PYTHON, "-m", "gunicorn", *options.split(), "--log-level=warning", "server:app"]
    with subprocess.Popen([*prefix, *command], cwd=WORKLOADS, env=env, **popen) as process:
        try:
            wait_for((server := Server(port)).is_up, 60)
            server.process = process
            yield server
        finally:
            process.terminate()


def endure(kind, captures, folder, daemon):
    """Sample as often as possible under load. Return each worker's RSS growth after the first quarter."""
    settings = {
        "folder": str(folder),
        "max_bytes": 1 << 30,
        "gpu": False,
        "cpu_share": 100,
        "interval_seconds": 0.001,
    }
    environment = injection.with_probe({**os.environb, b"WIDTH": b"16"}, f"{folder}/.probe", settings)
    with serving(kind, env=environment, stderr=subprocess.PIPE) as server, ThreadPoolExecutor(4) as clients:
        workers, sizes = set(), []
        for goal in (captures // 4, captures):
            while daemon.scrape().sum("inference_sampled_runs_total") < goal:
                workers |= set(clients.map(server.ask, ["/infer?times=20"] * 60))
                assert not daemon.scrape().select("inference_probe_info", state="error")
            sizes.append(
                {pid: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 for pid in workers}
            )
        server.process.terminate()
        sys.stderr.write(errors := server.process.stderr.read().decode())
    assert "opwatch" not in errors and errors.count("\n") < 10
    return [sizes[1][pid] - size for pid, size in sizes[0].items()]
