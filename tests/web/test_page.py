"""The data behind the page. tests/e2e/test_browser.py looks at the page itself."""

import http.client
import json

from sidecar.store.history import KEPT_SECONDS, MAX_PLACES, MAX_POINTS, History, Periods, Point, Spent
from tests.scenarios import banner, usual
from tests.support import append, line


def test_looking_changes_nothing(tmp_path, serve):
    append(log := tmp_path / "v.log", usual())
    daemon = serve(log, "--state-dir", tmp_path / "state")
    before = daemon.scrape_until(lambda scrape: scrape.count == 900).counters()
    saved = (tmp_path / "state/state.json").stat().st_mtime_ns
    for path in (
        "/",
        "/view",
        *(f"/view/rows?source=default&range={one}" for one in ("recent", "1h", "all")),
    ):
        assert b"matmul" in daemon.get(path).read() or "rows" not in path
    assert ((tmp_path / "state/state.json").stat().st_mtime_ns, daemon.scrape().counters()) == (saved, before)


def test_paths_are_for_local_clients_and_lines_for_nobody(tmp_path, serve):
    append(log := tmp_path / "private-name.log", b"password=secret\n" * 20)
    daemon = serve(log)
    daemon.scrape()

    def view(address):
        connection = http.client.HTTPConnection("127.0.0.1", daemon.port, source_address=(address, 0))
        connection.request("GET", "/view")
        return connection.getresponse().read().decode()

    assert ("private-name" in view("127.0.0.1"), "private-name" in view("127.0.0.2")) == (True, False)
    assert "secret" not in view("127.0.0.1")
    assert (
        "no line is an op timing" in json.loads(view("127.0.0.2"))["sources"][0]["inputs"][0]["files"][0][1]
    )


def test_restarts_and_library_changes_are_marked_and_survive(harness):
    for data in (usual(), line() * 10, banner(version="4.0") + line()):
        append(harness.log, data)
        harness.scrape(seconds=60)
    history = harness.start().engine.rounds.watches["default"].history
    assert len(history.points) >= 3
    assert [text for _, text in history.marks] == [
        "the model restarted",
        "onednn library version: 3.9.1 -> 4.0",
        "opwatch restarted",
    ]


def test_the_load_has_no_gaps_between_the_relays_notes(harness):
    note = b'opwatch_note {"process":{"wall_seconds":10,"cpu_seconds":5}}\n'
    steady = b"".join(note + text for text in usual().splitlines(True))
    for data in (steady, line(), line(), note + line()):
        append(harness.log, data)
        harness.scrape(seconds=5)
    points = harness.engine.rounds.watches["default"].history.points
    assert [point.busy_cores for point in points[-3:]] == [0.5] * 3


def test_history_is_bounded_and_still_spans_its_hours():
    history, periods = History(), Periods()
    for at in range(0, 30_000, 10):
        history.add(Point(at, 1, 1, 1, 1))
        periods.add(at, [(("r", "cpu", "op", f"layer{at}.{n}"), Spent(1, 1)) for n in range(10)])
    times = [point.at for point in history.points]
    assert len(times) == MAX_POINTS and times[-1] - times[0] > 0.99 * KEPT_SECONDS
    assert len(periods.since(29_990)) <= MAX_PLACES
    assert sum(spent.calls for spent in periods.since(27_000).values()) == 3000
