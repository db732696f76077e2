"""Captures from stand-ins that answer as vLLM 0.36, SGLang 1.0 and TensorRT-LLM do, and write real traces."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sidecar import config
from sidecar.daemon import captures
from sidecar.errors import UserError
from tests.support import DATA, wait_for

TRACE = (DATA / "pytorch/quote-in-name.json").read_bytes()
STEP_LIMITS = {"vllm": "max_iterations", "sglang": "num_steps", "tensorrt-llm": "num_steps"}


class StandIn(HTTPServer):
    def __init__(self, kind, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.folder, self.requests = kind, folder, []
        self.active = self.idle = False
        self.stop_seconds = 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def start(self, body):
        if self.active:
            return 200 if self.kind == "vllm" else 500  # vLLM only logs its errors
        self.active = True
        if body.get(STEP_LIMITS[self.kind]) and not self.idle:
            folder = self.folder if self.kind == "vllm" else body.get("output_dir", "/nonexistent")
            with open(f"{folder}/rank0.{time.time_ns()}.pt.trace.json.gz", "wb") as file:
                file.write(gzip.compress(TRACE + b" " * len(self.requests)))
            self.active = False
        return 200

    def stop(self):
        time.sleep(self.stop_seconds)
        was_active, self.active = self.active, False
        return 200 if was_active or self.kind != "sglang" else 500


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        self.server.requests.append((self.path, body, time.monotonic()))
        self.send_response(self.server.start(body) if self.path == "/start_profile" else self.server.stop())
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(tmp_path, request):
    (folder := tmp_path / "traces").mkdir()
    with StandIn(getattr(request, "param", "sglang"), folder) as server:
        yield server
        server.shutdown()


@pytest.fixture
def asking(stand_in, monkeypatch):
    """Captures whose traces nobody counts, on a short clock."""
    monkeypatch.setattr(captures, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(captures, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(captures, "STALL_SECONDS", 0.3)
    started = []

    def start(url=stand_in.url):
        settings = {"capture_server": "SGLang", "capture_url": url, "paths": [str(stand_in.folder)]}
        loaded = config.load(None, {}, settings)
        loaded.capture_interval_seconds = 0.1
        started.append(captures.Captures(loaded, lambda: 0))
        return lambda outcome: started[0].figures["opwatch_captures", outcome]

    yield start
    started[0].close()


@pytest.mark.parametrize("stand_in", STEP_LIMITS, indirect=True)
def test_each_server_gets_its_own_body_and_always_a_stop(stand_in, serve):
    settings = {"SERVER": stand_in.kind, "URL": stand_in.url, "INTERVAL_SECONDS": "1", "STEPS": "3"}
    daemon = serve(
        stand_in.folder, env={f"OPWATCH_CAPTURE_{name}": value for name, value in settings.items()}
    )
    scrape = daemon.scrape_until(lambda scrape: scrape.sum("opwatch_captures_total", outcome="counted"))
    assert scrape.count > 0 and 0 < scrape.sum("opwatch_capture_duration_seconds") < 20
    (start, body, _), (stop, _, _) = stand_in.requests[:2]
    assert (start, stop, body[STEP_LIMITS[stand_in.kind]]) == ("/start_profile", "/stop_profile", 3)
    assert body.get("with_stack") is (False if stand_in.kind == "sglang" else None)


def test_an_idle_server_is_disarmed_and_asked_ever_less_often(stand_in, asking):
    stand_in.idle = True
    count = asking()
    wait_for(lambda: count("no_file") == 3)
    assert [path for path, *_ in stand_in.requests] == ["/start_profile", "/stop_profile"] * 3
    times = [at for *_, at in stand_in.requests]
    assert not stand_in.active and times[2] - times[1] >= 0.2 and times[4] - times[3] >= 0.4


def test_a_server_that_stalls_is_noticed(stand_in, asking):
    stand_in.stop_seconds = 0.4
    count = asking()
    assert wait_for(lambda: count("stalled")) == 1


def test_someone_elses_capture_is_left_running(stand_in, asking):
    stand_in.active = True
    count = asking()
    wait_for(lambda: count("refused"))
    assert stand_in.active


def test_a_server_that_is_not_there_costs_nothing_else(stand_in, asking):
    stand_in.shutdown()
    stand_in.server_close()
    count = asking()
    assert wait_for(lambda: count("unreachable"))


def test_sigterm_in_the_middle_of_a_capture_stops_it(stand_in, serve):
    stand_in.idle = True
    settings = {"SERVER": "sglang", "URL": stand_in.url, "INTERVAL_SECONDS": "1"}
    daemon = serve(
        stand_in.folder, env={f"OPWATCH_CAPTURE_{name}": value for name, value in settings.items()}
    )
    wait_for(lambda: stand_in.active)
    daemon.process.terminate()
    assert (daemon.process.wait(30), stand_in.active) == (0, False)


@pytest.mark.parametrize(
    "url", ["http://example.com:8000", "http://127.0.0.1.example.com:80", "127.0.0.1:8000"]
)
def test_only_a_server_in_the_same_pod_may_be_named(tmp_path, url):
    with pytest.raises(UserError, match="capture_url"):
        config.load(None, {}, {"capture_server": "vllm", "capture_url": url, "paths": [str(tmp_path)]})
