import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import DATA, line, recordings, report, run


def timeline(path, output):
    result = run("timeline", path, "-o", output)
    assert result.exit_code == 0, result.output
    content = output.read_bytes()
    events = json.loads(gzip.decompress(content) if output.suffix == ".gz" else content)["traceEvents"]
    return [event for event in events if event["ph"] == "X"], result.stderr


def stamped(start_ms, milliseconds):
    return line(milliseconds).replace(b"v1,", b"v1,%.6f," % (1798873485000 + start_ms))


@pytest.mark.parametrize(
    "path", recordings("onednn", "*.log") + recordings("mkl", "*.log"), ids=lambda p: p.name
)
def test_one_span_per_execution_and_none_overlap_on_a_track(path, tmp_path):
    spans, _ = timeline(path, tmp_path / "t.json.gz")
    rows, tracks = report(path)["ops"], defaultdict(list)
    assert len(spans) == sum(row["count"] for row in rows)
    assert sum(span["dur"] for span in spans) / 1e6 == pytest.approx(
        sum(row["seconds"] for row in rows), rel=1e-3
    )
    for span in spans:
        tracks[span["pid"], span["tid"]].append(span)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-4 for track in tracks.values() for a, b in pairwise(track))


def test_timestamps_place_spans(tmp_path):
    (log := tmp_path / "v.log").write_bytes(stamped(10, 1) + stamped(0, 20) + stamped(50, 2))
    spans, messages = timeline(log, tmp_path / "t.json")
    assert [span["ts"] - spans[1]["ts"] for span in spans] == [10_000, 0, 50_000]
    assert spans[0]["tid"] == spans[2]["tid"] != spans[1]["tid"]
    assert "end to end" not in messages


def test_without_timestamps_spans_go_end_to_end_and_it_says_so(tmp_path):
    spans, messages = timeline(DATA / "onednn/v3.12-torch-resnet18.log", tmp_path / "t.json")
    assert spans[1]["ts"] == spans[0]["dur"]
    assert "end to end" in messages and "end to end" in (tmp_path / "t.json").read_text()
    details = spans[1]["args"]
    assert (details["impl"], details["prop_kind"]) == ("jit:avx512_core", "forward_training")
    assert details["shape"].startswith("mb1_ic3oc64") and "wei:f32:a:blocked:Acdb16a" in details["formats"]


def test_no_executions_is_exit_2_and_no_file(tmp_path):
    assert run("timeline", "-", "-o", tmp_path / "t.json", input=b"hello\n").exit_code == 2
    assert not (tmp_path / "t.json").exists()


@pytest.mark.parametrize("status", [200, 400])
def test_otlp(status, monkeypatch):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            received.extend((self.path, span) for span in request.resource_spans[0].scope_spans[0].spans)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        log = b"".join(stamped(number, 0.5) for number in range(2500))
        result = run("timeline", "-", "--otlp", f"http://127.0.0.1:{server.server_port}", input=log)
        server.shutdown()
    assert (result.exit_code, len(received)) == ((0, 2500) if status == 200 else (2, 1000))
    path, span = received[7]
    assert (path, span.name, span.start_time_unix_nano) == ("/v1/traces", "matmul", 1798873485007 * 10**6)
    assert span.end_time_unix_nano - span.start_time_unix_nano == 500_000
    assert {item.key: item.value.string_value for item in span.attributes}["shape"] == "16x32:32x8"
