"""ONNX Runtime profiles, and with them the event stream that PyTorch traces share."""

import io
import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.formats import spans
from sidecar.formats.base import ProfileCutOff, ProfileError
from sidecar.formats.chrome_trace import events, numbering, onnxruntime
from sidecar.model.records import Executions, Rejected
from tests.support import DATA, append, expected, recordings, report

RECORDINGS = recordings("onnxruntime", "*.json")
LOOP = DATA / "onnxruntime/loop-if.json"
METRICS = {
    "count": "inference_op_executions_total",
    "seconds": "inference_op_duration_seconds_sum",
    "self_seconds": "inference_op_self_seconds_total",
}


def read(data):
    return list(onnxruntime.read(io.BytesIO(data), True))


def node(op="Relu", ts=0, dur=1, name=None, tid=1, **args):
    args = {"op_name": op, "provider": "CPUExecutionProvider", **args}
    name = f"{name or op}_kernel_time"
    return {"cat": "Node", "pid": 1, "tid": tid, "dur": dur, "ts": ts, "ph": "X", "name": name, "args": args}


def profile(*items):
    lines = [item if isinstance(item, bytes) else json.dumps(item).encode() for item in items]
    return b"[\n" + b",\n".join(lines) + b"\n]\n"


def executions(entries):
    return [entry for entry in entries if isinstance(entry, Executions)]


def self_times(entries):
    found = {}
    for record in executions(entries):
        found.setdefault(record.kernel.op, []).extend(record.self_times or record.times)
    return found


def rejected(entries):
    return [entry for entry in entries if isinstance(entry, Rejected)]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recording_through_report(path):
    answers, found = expected(path), report(path)
    for field in METRICS:
        wanted = {op: figures[field] for op, figures in answers["ops"].items()}
        assert {row["op"]: row[field] for row in found["ops"]} == pytest.approx(wanted)
    figures = {figure["name"]: figure["value"] for figure in found["figures"]}
    assert figures["inference_runs_total"] == answers["runs"]["count"]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recording_through_metrics(path, harness):
    append(harness.folder / path.name, path.read_bytes())
    answers, scrape = expected(path), harness.scrape()
    for field, metric in METRICS.items():
        wanted = {op: figures[field] for op, figures in answers["ops"].items()}
        assert scrape.by("op", metric, device="cpu", impl="CPUExecutionProvider") == pytest.approx(wanted)
    assert scrape.sum("inference_runs_total") == answers["runs"]["count"]
    assert scrape.sum("inference_run_seconds_total") == pytest.approx(answers["runs"]["seconds"])
    sizes, arena = answers["max_bytes"], scrape.by("kind", "inference_allocator_bytes")
    assert (arena.get("peak"), arena.get("reserved")) == (
        sizes.get("mem_in_use_peak"),
        sizes.get("mem_arena_held"),
    )
    assert arena.get("in_use", 0) <= sizes.get("mem_bytes_in_use", 0)
    weights = scrape.by("op", "inference_op_memory_bytes", kind="weights")
    assert max(weights.values(), default=0) == sizes.get("parameter_size", 0)
    assert scrape.rejected == {}


def test_a_half_written_file_counts_once_it_is_complete(harness):
    data, path = LOOP.read_bytes(), harness.folder / "profile.json"
    for part in (b"", data[:30_000], data[30_000:-2]):
        append(path, part)
        assert harness.scrape().count == 0
    append(path, data[-2:])
    assert harness.scrape().count == 110


def test_every_early_end_is_cut_off():
    data = profile(node(), node(name="a]", input_type_shape=[{"float": [1, 2]}, {"bool": []}])).rstrip()
    for size in range(len(data)):
        with pytest.raises(ProfileCutOff):
            read(data[:size])


def test_an_early_end_is_found_from_the_tail_alone():
    class Counting(io.BytesIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    sizes = []
    data = profile(*[node(input_type_shape=[{"float": [1]}])] * 10_000)
    with pytest.raises(ProfileCutOff):
        list(onnxruntime.read(Counting(data[: data.rindex(b"]}]") + 3]), False))
    assert sizes == [events.BLOCK_BYTES]


def test_other_json_is_refused_with_a_cause():
    with pytest.raises(ProfileError, match="no list of events"):
        read(b'{"cat": ["Node"], "a": {}}' + b" " * 9 + b"]")


@pytest.mark.parametrize("block_bytes", [97, 4096])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: json.dumps(json.loads(text), indent=3, sort_keys=True),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",\n", ",,\n").replace("\n]", ",\n]"),
    ],
    ids=["minified", "indented", "bom-crlf", "stray-commas"],
)
def test_layout_does_not_matter(rewrite, block_bytes, monkeypatch):
    wanted = read(LOOP.read_bytes())
    monkeypatch.setattr(events, "BLOCK_BYTES", block_bytes)
    assert read(rewrite(LOOP.read_text()).encode()) == wanted


def test_order_does_not_matter(monkeypatch):
    wanted, items = self_times(read(LOOP.read_bytes())), json.loads(LOOP.read_text())
    random.Random(1).shuffle(items)
    monkeypatch.setattr(spans, "ROWS_PER_SORT", 7)
    found = self_times(read(profile(*items)))
    assert {op: sorted(times) for op, times in found.items()} == {
        op: sorted(times) for op, times in wanted.items()
    }


def test_only_subgraph_nodes_have_children_and_only_on_their_thread():
    found = read(
        profile(
            node("Add", ts=10, dur=5),
            node("If", ts=10, dur=5),
            node("Conv", ts=12, dur=50, tid=2),
            node("Relu", ts=13, dur=1, tid=2),
            node("Mul", ts=28, dur=3),  # ends after its parent, by rounding
            node("Scan", ts=10, dur=20),
            node("Sub", ts=30, dur=2),
        )
    )
    assert self_times(found) == {
        "Add": [5],
        "If": [0],
        "Conv": [50],
        "Relu": [1],
        "Mul": [3],
        "Scan": [12],
        "Sub": [2],
    }
    assert {record.kernel.op for record in executions(found) if record.self_times} == {"If", "Scan"}


def test_each_batch_size_is_a_kernel_with_its_own_sizes():
    convolutions = [
        record.kernel
        for record in executions(read((DATA / "onnxruntime/cnn.json").read_bytes()))
        if record.kernel.layer.startswith("/2/Relu")
    ]
    assert [(kernel.layer, kernel.shape) for kernel in convolutions] == [
        ("/2/Relu_output_0_nchwc", f"f32[{batch}x3x64x64]->f32[{batch}x16x64x64]") for batch in (1, 4)
    ]
    assert dict(convolutions[0].footprint()) == {"activations": 311_296, "weights": 1792, "total": 313_088}
    assert convolutions[1].tensor_bytes == 4 * 311_296 + 1792


def test_the_arena_is_shown_as_the_latest_node_left_it(harness):
    states = [(9, "30", "70"), (1, "60", "60")]
    nodes = [
        node(ts=ts, mem_bytes_in_use=used, mem_in_use_peak=peak, mem_arena_held="99")
        for ts, used, peak in states
    ]
    append(harness.folder / "profile.json", profile(*nodes))
    arena = harness.scrape().by("kind", "inference_allocator_bytes", allocator="CPUExecutionProvider")
    assert arena == {"in_use": 30, "peak": 70, "reserved": 99}


def test_gpu_kernels_stand_apart_from_node_time():
    gpu = {"cat": "Kernel", "pid": -1, "tid": -1, "ts": 2, "dur": 7, "ph": "X"}
    found = read(
        profile(
            node("Loop", dur=10),
            {**gpu, "name": "void cudnn::fft<float, 2>(int)", "args": {"op_name": "Conv", "stream": "7"}},
            {**gpu, "name": "_ZN11onnxruntime4cuda6_ScaleIfEEvPT_", "args": {"stream": "7"}},
        )
    )
    assert [
        (r.kernel.device, r.kernel.op, r.kernel.impl, r.times, r.self_times) for r in executions(found)
    ] == [
        ("cpu", "Loop", "CPUExecutionProvider", [10], None),
        ("gpu", "Conv", "cudnn::fft", [7], None),
        ("gpu", "onnxruntime::cuda::_Scale", "", [7], None),
    ]


@pytest.mark.parametrize("name", [b'a"b', b'a"]}', b"C:\\models\\", b"a\nb\x00", b"\xff\xfe", b'", "'])
@pytest.mark.parametrize("position", range(3))
def test_an_unescaped_name_still_counts(name, position):
    items = [node("Add"), node("Add")]
    items.insert(position, json.dumps(node(name="NAME")).encode().replace(b"NAME", name))
    found = read(profile(*items))
    assert (self_times(found), rejected(found)) == ({"Add": [1, 1], "Relu": [1]}, [])


@pytest.mark.parametrize(
    "broken",
    [
        *(node(dur=dur) for dur in (-1, 1e18, float("nan"), float("inf"), None, "soon", [1])),
        node(ts=1 << 70),
        b"not JSON at all",
        b'{"broken": }',
        json.dumps(node()).encode()[30:],
        node(op="", name="untyped"),
        node(output_size="9" * 400),
        json.dumps(node()).encode()[:-1],
        json.dumps(node()).encode()[:40],
        b'{"cat": "Node", "deep": ' + b"[" * 5000 + b"]" * 5000 + b"}",
        node(name="x" * 2 * events.MAX_EVENT_BYTES),
    ],
    ids=lambda broken: str(broken)[:60],
)
@pytest.mark.parametrize("position", range(3))
def test_an_invalid_event_costs_only_itself(broken, position):
    items = [node("Add", dur=2), node("Add", dur=3)]
    items.insert(position, broken)
    found = read(profile(*items))
    assert (self_times(found), rejected(found)) == ({"Add": [2, 3]}, [Rejected("bad_event")])


def test_past_the_limits_detail_goes_and_time_stays(monkeypatch):
    for limit, value in {
        "MAX_SHAPED_KERNELS": 4,
        "MAX_SIZED_KERNELS": 8,
        "MAX_NAMES": 3,
        "MAX_MEMO_BYTES": 999,
    }.items():
        monkeypatch.setattr(numbering, limit, value)
    nodes = [node(f"Op{n // 20}", name=f"n{n}", output_size=str(n + 1)) for n in range(100)]
    found = executions(read(profile(*nodes * 2)))
    assert {op: sum(times) for op, times in self_times(found).items()} == {
        "Op0": 40,
        "Op1": 40,
        "Op2": 40,
        "__other__": 80,
    }
    detail = Counter((bool(record.kernel.name), bool(record.kernel.tensor_bytes)) for record in found)
    assert detail == {(True, True): 4, (False, True): 4, (False, False): 4}


@given(st.data())
def test_damage_to_one_event_leaves_the_others(data):
    victim = data.draw(st.sampled_from(LOOP.read_bytes().splitlines()[1:-1])).rstrip(b",")
    start = data.draw(st.integers(0, len(victim)))
    damage = data.draw(st.binary(max_size=6) | st.sampled_from([b'"', b"{", b"}", b"]", b"\\", b"9" * 30]))
    damaged = victim[:start] + damage + victim[start + data.draw(st.integers(0, 60)) :]
    good = [node("Good", ts=dur, dur=dur, tid=0) for dur in (2, 3, 4)]
    found = self_times(read(profile(good[0], damaged, *good[1:])))
    assert found["Good"] == [2, 3, 4]


def test_outputs_of_one_size_and_two_shapes_are_two_kernels():
    nodes = [node(output_size="24", output_type_shape=[{"float": dims}]) for dims in ([2, 3], [3, 2])]
    assert [record.kernel.shape for record in executions(read(profile(*nodes)))] == ["f32[2x3]", "f32[3x2]"]


@pytest.mark.parametrize("counter", [1, 9, 120])
def test_an_openvino_subgraph_has_one_name_in_every_session(counter):
    ops = [f"OpenVINO-EP-subgraph_{counter + place}" for place in range(2)]
    nodes = [node(op, name=f"OpenVINOExecutionProvider_{op}_{place}") for place, op in enumerate(ops)]
    assert [(record.kernel.op, record.kernel.layer) for record in executions(read(profile(*nodes)))] == [
        ("OpenVINO-EP-subgraph", f"OpenVINOExecutionProvider_OpenVINO-EP-subgraph_{place}")
        for place in (0, 1)
    ]


@pytest.mark.parametrize(
    ("stats", "threads"), [("", "1"), ({"sub_threads": {"7": {"num_run": 1}, "8": {"num_run": 0}}}, "3")]
)
def test_the_thread_count_is_read_from_the_scheduling_stats(stats, threads):
    records = read(profile(node("Add", thread_scheduling_stats=stats)))
    assert [record.threads for record in records if hasattr(record, "threads")] == [threads]
