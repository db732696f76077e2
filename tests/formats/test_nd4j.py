import json
from collections import Counter

import pytest
from hypothesis import given

from sidecar.formats import multiline
from tests.formats.text_support import Reading, column, damaged, feed, with_prefixes
from tests.support import DATA, append, expected, recordings, report

GRAPHS = recordings("nd4j", "graph_*.log")
TRACES = recordings("nd4j", "*.trace.json")
WORKSPACES = DATA / "nd4j/workspace_stats.log"
PHASES = {"preparation": "prep_ns", "input": "input_ns", "shape": "shape_ns", "array": "array_ns"}


def node(number, name="n", time=1000):
    return (
        f"Node: <{number}:{name}>\n"
        "      Memory: ACT: 0; TMP: 0; OBJ: 0; TTL: 64;\n"
        f"      Time: PREP: 30 ns; EXEC: {time} ns; TTL: 2000 ns;\n"
        "      PREP: INPUT: 1 ns; SHAPE: 2 ns; ARRAY: 3 ns;\n"
    ).encode()


def graph(*nodes, runs=10):
    return b"Graph profile: %d executions\n\nPer-node reports:\n%bSpecial timers:\n" % (runs, b"".join(nodes))


def event(dur=12, op="matmul", node="fc", ts=5):
    layout = '{"name":"%s","categories":["Op"],"ph":"X","ts":%s,"dur":%s,"tts":null,"args":{"name":"%s"}},\n'
    return (layout % (op, ts, dur, node)).encode(errors="surrogateescape")


def ops(reading):
    return [means.kernel.op for means in reading.means]


def times(reading):
    found = {}
    for one in reading.executions:
        found.setdefault((one.kernel.op, one.kernel.layer), []).extend(one.times)
    return found


def assert_totals(answers, counts, seconds):
    assert counts == column(answers, "count")
    assert seconds == pytest.approx(column(answers, "seconds"), rel=1e-9)


@pytest.mark.parametrize("path", GRAPHS + TRACES, ids=lambda path: path.name)
def test_recording_through_report(path):
    rows = {row["op"]: row for row in report(path)["ops"]}
    assert_totals(expected(path)["ops"], column(rows, "count"), column(rows, "seconds"))


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.name)
def test_graph_through_metrics_however_it_is_split(path, harness):
    scrape, answers = feed(harness, path), expected(path)
    counts, seconds = "inference_op_executions_total", "inference_op_self_seconds_total"
    assert_totals(answers["ops"], scrape.by("op", counts), scrape.by("op", seconds))
    assert not scrape.select("inference_op_duration_seconds_count")

    reports, phases, memory = answers["reports"], Counter(), {}
    for one in reports:
        for figures in one["nodes"]:
            name = figures["name"] or f"#{figures['id']}"
            for phase, key in PHASES.items():
                phases[name, phase] += figures[key] * one["executions"] / 1e9
            for kind in one["graph_memory"]:
                memory[name, kind] = max(figures[kind], memory.get((name, kind), 0))
    for metric, label, wanted in [
        ("inference_op_phase_seconds_total", "phase", phases),
        ("inference_op_memory_bytes", "kind", memory),
    ]:
        found = {
            (sample.labels["op"], sample.labels[label]): sample.value for sample in scrape.select(metric)
        }
        assert found == pytest.approx(dict(wanted), rel=1e-9)

    run_seconds = sum(one["executions"] * one["execution_ns"] for one in reports) / 1e9
    assert scrape.sum("inference_runs_total") == sum(one["executions"] for one in reports)
    assert scrape.sum("inference_run_seconds_total") == pytest.approx(run_seconds)
    assert scrape.by("kind", "inference_report_memory_bytes") == reports[-1]["graph_memory"]
    assert scrape.sum("inference_report_construction_seconds") == reports[-1]["construction_ns"] / 1e9


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.name)
def test_restarts_and_log_prefixes_change_nothing(path):
    text = path.read_bytes()
    whole = Reading(text)
    assert Reading(text, restarts=True).entries == whole.entries == Reading(with_prefixes(text)).entries
    assert len(whole.reports) == expected(path)["complete_reports"]
    assert whole.rejected == ({"cut_off": 1} if expected(path)["incomplete_reports"] else {})


def test_exactly_the_applications_lines_are_passed_on():
    text = (DATA / "nd4j/graph_mixed_app_log.log").read_bytes()
    foreign = [line for line in text.splitlines(keepends=True) if line.startswith((b"07:", b"[GC", b"{"))]
    assert [line for line in Reading(text).rest if line.strip()] == foreign


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (node(2, "bad", time=-5), "bad_time"),
        (node(2, "bad", time=10**19), "bad_time"),
        (node(2, "bad", time="1x"), "torn_line"),
        (node(2, "bad").replace(b"<2", b"2"), "torn_line"),
    ],
)
def test_a_bad_node_costs_only_itself(bad, reason):
    reading = Reading(graph(node(1, "a"), bad, node(3, "c")))
    assert (ops(reading), reading.rejected) == (["a", "c"], {reason: 1})


def test_two_threads_reports_are_dropped():
    lines = graph(node(1), node(2)).splitlines(keepends=True)
    reading = Reading(b"".join(line * 2 for line in lines))
    assert (ops(reading), reading.rejected) == ([], {"cut_off": 1, "tangled_report": 1})


def test_a_node_printed_alone_has_no_count():
    reading = Reading(graph(node(1, "a")) + node(2, "alone"))
    assert (ops(reading), b"".join(reading.rest)) == (["a"], node(2, "alone"))


def test_phases_of_a_huge_graph_still_add_up(monkeypatch):
    monkeypatch.setattr("sidecar.formats.nd4j.graph.MAX_NODES_WITH_PHASES", 2)
    reading = Reading(graph(*(node(index, f"n{index}") for index in range(5))))
    assert reading.figures("op_phase_seconds", phase="preparation") == pytest.approx([3e-7, 3e-7, 9e-7])


def test_an_endless_graph_is_dropped(monkeypatch):
    monkeypatch.setattr(multiline, "MAX_REPORT_BYTES", 2000)
    reading = Reading(graph(*map(node, range(100))) + graph(node(1, "a")))
    assert (ops(reading), reading.rejected) == (["a"], {"too_large": 1})


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_trace_through_metrics_however_it_is_split(path, harness):
    scrape, answers = feed(harness, path), expected(path)
    for part, label, counts, seconds in [
        ("ops", "op", "inference_op_duration_seconds_count", "inference_op_duration_seconds_sum"),
        ("ops", "op", "inference_op_executions_total", "inference_op_self_seconds_total"),
        ("nodes", "kernel", "inference_kernel_executions_total", "inference_kernel_seconds_total"),
    ]:
        assert_totals(answers[part], scrape.by(label, counts), scrape.by(label, seconds))
    assert scrape.rejected == {}


def test_a_time_on_a_bucket_bound_is_inside_it(harness):
    append(harness.log, b"".join(map(event, [10, 0, 10, 11])))
    assert harness.scrape().sum("inference_op_duration_seconds_bucket", le="1e-05") == 3


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("dur", ["-1", "null", '"5"', "NaN", "1e999", "9" * 30, ""])
def test_a_bad_duration_costs_only_its_event(dur, known):
    reading = Reading(event(1) * known + event(dur) + event(2))
    assert times(reading) == {("matmul", "fc"): [0.001] * known + [0.002]}
    assert sum(reading.rejected.values()) == 1


@pytest.mark.parametrize(
    "text",
    [
        b"[" + event(),
        b"\0" * 50 + event(),
        event().replace(b"},\n", b"}]\n"),
        event(ts=-77),
        with_prefixes(event()),
        event(op="add")[:52] + b"[" + event(),
        json.dumps(json.loads(event()[:-2])).encode() + b"\n",
    ],
)
def test_other_spellings_of_an_event(text):
    assert times(Reading(text + event() + text)) == {("matmul", "fc"): [0.012] * 3}


def test_a_name_in_another_charset_counts():
    assert times(Reading(event(node="caf\udce9") * 2)) == {("matmul", "caf\ufffd"): [0.012] * 2}


def test_the_applications_own_json_is_passed_on():
    foreign = b'{"name":"shoe","categories":["sport"],"ts":1,"dur":2,"x":1}\n'
    reading = Reading(event() + foreign)
    assert (reading.rest, reading.rejected) == ([foreign], {})


def test_workspaces_show_their_latest_sizes(harness):
    wanted = {
        (name, kind): size
        for name, sizes in expected(WORKSPACES)["workspaces"].items()
        for kind, size in sizes.items()
    }
    samples = feed(harness, WORKSPACES).select("inference_allocator_bytes", runtime="nd4j")
    assert {(one.labels["allocator"], one.labels["kind"]): one.value for one in samples} == wanted
    assert {(one["allocator"], one["kind"]): one["value"] for one in report(WORKSPACES)["figures"]} == wanted


def test_workspaces_logged_as_json():
    messages = [line.partition(" - ")[2] for line in WORKSPACES.read_text().splitlines()]
    text = "".join(json.dumps({"message": one, "level": "INFO"}, separators=",:") + "\n" for one in messages)
    reading = Reading(text.encode() + b"progress: (1 / 2 / 3)\n", restarts=True)
    assert reading.entries == Reading(WORKSPACES.read_bytes()).entries
    assert len(reading.rest) == 2


@given(damaged([*GRAPHS, *TRACES, WORKSPACES]))
def test_damage_never_raises_or_harms_what_follows(text):
    reading = Reading(text + graph(node(1, "good")) + event(op="good"))
    assert reading.is_sane()
    assert (ops(reading)[-1], times(reading)["good", "fc"]) == ("good", [0.012])
