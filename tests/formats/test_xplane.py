import gzip
import io
import math
import shutil
import struct
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.formats.base import ProfileCutOff, ProfileError, ProfileTooLarge
from sidecar.formats.xplane import line_blocks, op_types, sites, wire, xspace
from sidecar.model.records import Executions, Figure, Means, Rejected
from tests.support import DATA, expected, recordings, report, wait_for

RECORDINGS = recordings("xplane", "*.xplane.pb", "*.xplane.pb.gz")
CNN = DATA / "xplane/tf-savedmodel-cnn.xplane.pb"
US = 1_000_000  # picoseconds


def field(number, value):
    if isinstance(value, int):
        return wire.varint(number << 3) + wire.varint(value)
    if isinstance(value, float):
        return wire.varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return wire.varint(number << 3 | 2) + wire.varint(len(content)) + content


class Plane:
    """Writes a plane. Times are in microseconds."""

    def __init__(self, name, **stats):
        self.name, self.own_stats = name, stats
        self.lines, self.stat_ids, self.event_ids, self.metadata = [], {}, {}, {}

    def stats(self, number, stats):
        encoded = b""
        for name, value in stats.items():
            id = self.stat_ids.setdefault(name, len(self.stat_ids) + 1)
            kind = {float: 2, int: 4, str: 5, bytes: 6}[type(value)]
            encoded += field(number, field(1, id) + field(kind, value))
        return encoded

    def describe(self, name, **stats):
        self.metadata[name] = self.stats(5, stats)
        return self.event_ids.setdefault(name, len(self.event_ids) + 1)

    def event(self, name, start, duration, occurrences=None, **stats):
        id = self.event_ids.get(name) or self.describe(name)
        when = field(5, occurrences) if occurrences else field(2, start * US)
        return field(4, field(1, id) + when + field(3, duration * US) + self.stats(4, stats))

    def line(self, *events, name="", id=None, timestamp_ns=0):
        header = field(1, id or len(self.lines) + 1) + field(2, name) + field(3, timestamp_ns)
        self.lines.append(field(3, header + b"".join(events)))
        return self

    def encode(self):
        parts = [field(2, self.name), *self.lines]
        for name, id in self.event_ids.items():
            parts.append(
                field(4, field(1, id) + field(2, field(1, id) + field(2, name) + self.metadata[name]))
            )
        own_stats = self.stats(6, self.own_stats)
        for name, id in self.stat_ids.items():
            parts.append(field(5, field(1, id) + field(2, field(1, id) + field(2, name))))
        return field(1, b"".join(parts) + own_stats)


def space(*planes):
    return b"".join(plane.encode() for plane in planes) + field(4, "host")


def programs(**instructions):
    """Program 7, from instruction names to their framework op and dimensions."""
    computation = b""
    for name, (origin, dimensions) in instructions.items():
        shape = field(2, 11) + field(3, b"".join(map(wire.varint, dimensions)))
        computation += field(2, field(1, name) + field(3, shape) + field(7, field(2, origin)))
    plane = Plane("/host:metadata")
    plane.describe("jit_f(7)", **{"Hlo Proto": field(1, field(3, computation))})
    return plane


def read(data, settled=True):
    return list(xspace.read(io.BytesIO(data), settled))


def totals(data):
    """By op: count, microseconds and self microseconds."""
    found = defaultdict(lambda: (0, 0, 0))
    for record in read(data):
        if isinstance(record, Executions):
            count = len(record.times) if record.count is None else record.count
            more = count, sum(record.times) / US, sum(record.self_times or record.times) / US
        elif isinstance(record, Means):
            more = record.count, record.seconds * 1e6, record.seconds * 1e6
        else:
            continue
        found[record.kernel.op] = tuple(map(sum, zip(found[record.kernel.op], more, strict=True)))
    return found


def kernels(data):
    return {record.kernel.name for record in read(data) if isinstance(record, Executions)}


def figures(data, quantity, label="device"):
    found = [entry for entry in read(data) if isinstance(entry, Figure) and entry.quantity == quantity]
    return {figure.labels[label]: figure.value for figure in found}


def rejected(data):
    return sum(entry.count for entry in read(data) if isinstance(entry, Rejected))


def expected_ops(path):
    answers = expected(path)
    ours, device = answers.get("not_from_xprof", {}), path.name[:3]
    host = answers["ops"] | ours.get("eager_ops", {}) | ours.get("xla_cpu_ops", {})
    accelerator = answers["device_ops"] | ours.get("level0_kernels", {})
    return {("cpu", op): row for op, row in host.items()} | {
        (device, op.replace("(no type)", "Unknown")): row for op, row in accelerator.items()
    }


def assert_ops(path, found):
    wanted = expected_ops(path)
    assert found.keys() == wanted.keys()
    for (device, op), row in wanted.items():
        if op.startswith("__inference_"):  # xprof does not see the XLA ops within it
            inner = sum(other["self_seconds"] for other in wanted.values() if other is not row)
            row = row | {"self_seconds": found[device, op]["self_seconds"]}
            assert row["self_seconds"] + inner == pytest.approx(row["seconds"], rel=0.02)
        assert {key: found[device, op][key] for key in row} == pytest.approx(row, rel=1e-7)


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recording_through_report(path):
    assert_ops(path, {(row["device"], row["op"]): row for row in report(path)["ops"]})


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recording_through_metrics(path, harness):
    shutil.copyfile(path, harness.folder / path.name)
    scrape, answers, found = harness.scrape(), expected(path), defaultdict(dict)
    for key, metric in [
        ("count", "inference_op_executions_total"),
        ("seconds", "inference_op_duration_seconds_sum"),
        ("self_seconds", "inference_op_self_seconds_total"),
    ]:
        for sample in scrape.select(metric, runtime="tensorflow"):
            found[sample.labels["device"], sample.labels["op"]][key] = sample.value
    assert_ops(path, found)
    assert (scrape.sum("opwatch_profiles_read_total"), scrape.rejected) == (1, {})

    ours, device = answers.get("not_from_xprof", {}), path.name[:3]
    if categories := answers.get("hlo_categories"):
        events = sum(row["count"] for row in categories.values())
        assert scrape.sum("inference_op_duration_seconds_count", device=device) == events
    idle = scrape.by("device", "inference_idle_seconds_total")
    if "device" in answers["idle_seconds"]:
        unseen_by_xprof = sum(row["seconds"] for row in ours.get("level0_kernels", {}).values())
        assert idle[device] == pytest.approx(answers["idle_seconds"]["device"] - unseen_by_xprof)
    if not ours.keys() & {"eager_ops", "xla_cpu_ops"}:
        assert idle["cpu"] == pytest.approx(answers["idle_seconds"].get("host", 0))
    if peaks := answers.get("peaks"):
        flops = scrape.sum("inference_device_peak_flops_per_second")
        bandwidth = scrape.sum("inference_device_peak_bytes_per_second")
        assert flops / 1e9 == pytest.approx(float(peaks["peak_flop_rate"]), rel=1e-5)
        assert bandwidth / 2**30 == pytest.approx(float(peaks["peak_hbm_bw"]), rel=1e-5)
    if device == "tpu":
        size = sum(row["measured_memory_bw"] * row["total_time"] for row in answers["xprof_rows"])
        assert scrape.sum("inference_op_tensor_bytes_total") == pytest.approx(size * 2**30 / 1e6)

    assert scrape.by("allocator", "inference_allocator_bytes").keys() == answers["memory"].keys()
    for allocator, memory in answers["memory"].items():
        sizes = scrape.by("kind", "inference_allocator_bytes", allocator=allocator)
        assert sizes["in_use"] == ours["last_bytes_allocated"][allocator]
        assert sizes["peak"] == memory["peak_bytes_in_window"]
        assert sizes["capacity"] == memory["capacity_bytes"]
        assert sizes["lifetime_peak"] >= memory["peak_bytes_lifetime"]
        fragmentation = scrape.sum("inference_allocator_fragmentation_ratio", allocator=allocator)
        assert fragmentation == pytest.approx(memory["fragmentation_at_peak"], rel=1e-5)


@pytest.mark.parametrize("block_bytes", [100, 300, 3000])
@pytest.mark.parametrize("name", ["jax-cpu", "tf-bfc-memory", "tf-while-dataset"])
def test_the_size_of_a_block_changes_nothing(name, block_bytes, monkeypatch):
    data = (DATA / f"xplane/{name}.xplane.pb").read_bytes()
    whole = read(data)
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
    assert read(data) == whole


def test_a_half_written_file_counts_once_it_is_complete(harness):
    data, path = CNN.read_bytes(), harness.folder / CNN.name
    path.write_bytes(data[:30_000])
    harness.engine.catch_up(0, scan=True)
    harness.engine.step()
    harness.now += 1

    def found_cut_off():
        harness.engine.step()
        return any(harness.engine.ingest.pickup._waiting.values())

    wait_for(found_cut_off)
    path.write_bytes(data)
    scrape = harness.scrape()
    assert (scrape.count, scrape.rejected) == (240, {})


def test_a_file_that_stays_cut_off_is_refused_until_it_changes(harness):
    data, path = CNN.read_bytes(), harness.folder / CNN.name
    path.write_bytes(data[:30_000])
    scrape = harness.scrape()
    assert (scrape.count, scrape.rejected) == (0, {"cut_off": 1})
    path.write_bytes(data)
    assert harness.scrape().count == 240


def test_every_prefix_of_a_fresh_file_is_cut_off():
    data = CNN.read_bytes()
    for size in range(len(data)):
        with pytest.raises(ProfileCutOff):
            read(data[:size], settled=False)


def test_a_file_without_a_host_name_counts_once_it_has_settled():
    assert totals(CNN.read_bytes().removesuffix(field(4, "vm"))) == totals(CNN.read_bytes())


def test_neighbours_of_a_capture_are_not_counted(harness):
    trace = (
        b'{"displayTimeUnit":"ns","metadata":{"highres-ticks":true},"traceEvents":[\n'
        b'{"ph":"X","pid":701,"tid":1,"ts":1.5,"dur":2.5,"name":"dot.1","args":{"hlo_op":"dot.1"}},{}]}\n'
    )
    op_stats = field(1, field(10, field(3, 5) + field(6, "conv") + field(7, 9_000_000)))
    shutil.copyfile(CNN, harness.folder / "vm.xplane.pb")
    (harness.folder / "vm.trace.json.gz").write_bytes(gzip.compress(trace))
    (harness.folder / "ALL_HOSTS.op_stats_v2.pb").write_bytes(op_stats)
    for path in recordings("xplane", "*.op_stats.pb"):
        shutil.copyfile(path, harness.folder / path.name)
    scrape = harness.scrape()
    assert (scrape.count, scrape.sum("opwatch_profiles_read_total"), scrape.rejected) == (240, 1, {})
    assert sum(row["count"] for row in report(harness.folder)["ops"]) == 240


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("conv1/Relu:_MklNativeFusedConv2D", ("_MklNativeFusedConv2D", "conv1/Relu")),
        ("memcpyhtod 4", ("MemcpyHToD", "memcpyhtod 4")),
        ("Iterator::Root::Map", ("Dataset", "Iterator::Root::Map")),
        ("jit(f)/add_12:", ("add", "jit(f)/add_12")),
        ("jit(f)/t:transpose[permutation=(1, 0)]", ("transpose", "jit(f)/t")),
        ("XlaModule:", ("XlaModule", "XlaModule")),
        ("ExecutorState::Process", None),
        ("EagerLocalExecute: Relu", None),
        ("end: dot.1", None),
        ("request", None),
    ],
)
def test_op_names(name, op):
    assert op_types.split_op(name) == op


def test_kernel_names_hold_tensor_shapes_and_no_passing_numbers():
    host = Plane("/host:CPU")
    host.line(
        host.event("__inference_f_12:__inference_f_12", 0, 1),
        host.event("while/body/_17/add_1:AddV2", 1, 1),
        host.event("Iterator::Root::Repeat[31]::Slice", 2, 1),
        host.event("conv:Conv2D", 3, 1, shape="(float[2,8])"),
        host.event("conv:Conv2D", 4, 1, shape="(float[4,8])"),
        host.event("dot", 5, 1, hlo_op="dot", hlo_module="a_inference_f_12__.4", program_id=7),
        host.event(
            "dot", 6, 1, hlo_op="dot", hlo_module="a_inference_g_9__XlaMustCompile_1_.6", program_id=8
        ),
    )
    assert kernels(space(programs(dot=("", [2, 3])), host)) == {
        "__inference_f",
        "while/body/add_1",
        "Iterator::Root::Repeat::Slice",
        "conv (float[2,8])",
        "conv (float[4,8])",
        "a_inference_f/dot f32[2,3]",
        "a_inference_g/dot",
    }


def test_the_node_is_the_layer_and_its_tensors_are_the_shape():
    host = Plane("/host:CPU")
    on_host = read(space(host.line(host.event("conv:Conv2D", 3, 1, shape="(float[2,8])"))))[0].kernel
    assert (on_host.layer, on_host.shape) == ("conv", "(float[2,8])")
    on_gpu = [record.kernel for record in read(gpu_profile()) if isinstance(record, Executions)]
    assert ("jit(f)/dot_general", "f32[8,16]") in {(kernel.layer, kernel.shape) for kernel in on_gpu}


def test_a_nodes_executions_on_all_threads_are_one_record():
    host, epoch = Plane("/host:CPU"), 1_800_000_000 * 10**9
    host.line(host.event("a:A", 0, 2), host.event("a:A", 20, 4), timestamp_ns=epoch + 10_000)
    host.line(host.event("a:A", 20, 3), host.event("a:A", 0, 1), timestamp_ns=epoch)
    record = read(space(host))[0]
    assert (sorted(record.times), record.self_times) == ([US, 2 * US, 3 * US, 4 * US], None)
    assert record.kernel.tick_seconds == 1e-6


def test_an_eager_op_that_is_traced_in_both_forms_counts_once():
    host = Plane("/host:CPU")
    host.line(
        host.event("EagerLocalExecute: Conv2D", 0, 10),
        host.event("Conv2D:_MklNativeConv2D", 1, 8),
        host.event("EagerLocalExecute: Relu", 10, 3),
        host.event("EagerLocalExecute: __inference_f_1", 20, 50),
    )
    assert totals(space(host)) == {"_MklNativeConv2D": (1, 8, 8), "Relu": (1, 3, 3)}


@pytest.mark.parametrize("worker_first", [False, True])
def test_xla_work_on_another_thread_counts_once(worker_first):
    host = Plane("/host:CPU")
    caller = [
        host.event("__inference_f_1:__inference_f_1", 0, 100),
        host.event("while.1", 5, 10, hlo_op="while.1", _p=1),
        host.event("conv.2.clone", 6, 4, hlo_op="conv.2.clone", _p=2),
    ]
    worker = [
        host.event("end: conv.2.clone", 45, 1, _c=2),
        host.event("add", 50, 30, hlo_op="add", _p=3),
        host.event("end: add", 78, 1, _c=3),
        host.event("end: while.1", 84, 1, _c=1),
    ]
    for thread in (worker, caller) if worker_first else (caller, worker):
        host.line(*thread)
    assert totals(space(host)) == {
        "__inference_f_1": (1, 100, 20),
        "while": (1, 80, 10),
        "conv": (1, 40, 40),
        "add": (1, 30, 30),
    }


def test_launch_calls_are_not_the_ops_that_they_launch():
    host = Plane("/host:CPU")
    host.line(host.event("conv:Conv2D", 0, 10))
    host.line(
        host.event("cuLaunchKernel", 0, 1, correlation_id=1),
        host.event("cuLaunchKernel", 2, 1, correlation_id=2, tf_op="conv:Conv2D"),
        host.event("cuLaunchKernel", 4, 2, correlation_id=3, tf_op="XlaModule:", hlo_op="dot"),
    )
    assert totals(space(host)) == {"Conv2D": (1, 10, 10), "XlaModule": (1, 2, 2)}


def gpu_profile():
    gpu = Plane(
        "/device:GPU:0",
        device_vendor="Nvidia",
        compute_cap_major=8,
        compute_cap_minor=0,
        core_count=108,
        clock_rate=1_410_000,
        memory_bandwidth=1_555_000_000_000,
    )
    xla = {"program_id": 7, "tf_op": "XlaModule:"}
    gpu.line(
        gpu.event("gemm", 0, 10, hlo_op="gemm", flops=600, bytes_accessed=60, **xla),
        gpu.event("gemm", 10, 10, hlo_op="gemm", flops=600, bytes_accessed=60, **xla),
        gpu.event("bias", 20, 2, hlo_op="outer::bias", flops=7, bytes_accessed=5, **xla),
        gpu.event("anonymous", 22, 3, hlo_op="anonymous", **xla),
        gpu.event("lost", 25, 1, hlo_op="lost.3", **xla),
        gpu.event("im2col", 30, 1, tf_op="conv:Conv2D"),
        gpu.event("sgemm", 31, 4, tf_op="conv:Conv2D"),
        gpu.event("old", 40, 2, **{"level 0": "a/Cast:Cast"}),
        gpu.event("older", 42, 2, **{"level 0": "a/Cast:Cast"}),
        gpu.event("MemcpyH2D", 90, 10, memcpy_details="size:4"),
    )
    gpu.line(gpu.event("conv", 30, 5, tf_op="conv:Conv2D"), id=0xDEADBEEF + 3, name="TensorFlow Ops")
    dot = "jit(f)/dot_general"
    return space(programs(gemm=(dot, [8, 16]), bias=(dot, [16]), anonymous=("", [])), gpu)


def test_gpu_kernels_fold_into_framework_ops():
    assert totals(gpu_profile()) == {
        "dot_general": (2, 22, 22),
        "Unknown": (1, 3, 3),
        "lost": (1, 1, 1),
        "Conv2D": (1, 5, 5),
        "Cast": (2, 4, 4),
    }
    assert figures(gpu_profile(), "idle_seconds") == pytest.approx({"gpu": 65e-6})
    assert figures(gpu_profile(), "device_peak_flops_per_second") == {"gpu": 108 * 1.41e9 * 2048}


def test_a_device_op_counts_runs_and_its_histogram_counts_events(harness):
    path = harness.folder / "gpu.xplane.pb"
    path.write_bytes(gpu_profile())
    scrape = harness.scrape()
    metrics = ("executions_total", "duration_seconds_count", "flops_total", "tensor_bytes_total")
    assert [scrape.sum(f"inference_op_{name}", op="dot_general") for name in metrics] == [2, 3, 1207, 125]
    costliest = report(path, "--by", "kernel")["ops"][0]
    assert (costliest["kernel"], costliest["flops"]) == ("jit(f)/dot_general f32[8,16]", 1200)


def tpu_plane(number=0):
    tpu = Plane(
        f"/device:TPU:{number}", peak_teraflops_per_second=918.0, peak_hbm_bw_gigabytes_per_second=1.5
    )
    tpu.describe("while", program_id=7, symbol_id=1, hlo_category="while", tf_op="jit(f)/while:")
    tpu.describe("dot", program_id=7, symbol_id=2, tf_op="jit(f)/dot:", flops=100, bytes_accessed=10)
    tpu.describe("pallas", program_id=7, symbol_id=3, hlo_category="custom-call")
    tpu.line(tpu.event("jit_f(7)", 0, 500), name="XLA Modules")
    tpu.line(tpu.event("1", 0, 100), name="Steps")
    return tpu.line(
        tpu.event("while", 10, 50),
        tpu.event("dot", 10, 20, dma_stall_duration_ps=3 * US),
        tpu.event("dot", 31, 1, device_offset_ps=40 * US, device_duration_ps=20 * US),
        tpu.event("pallas", 60, 5, flops=33, bytes_accessed=3),
        tpu.event("no symbol", 70, 5),
        name="XLA Ops",
    )


def test_tpu_ops_nest_and_add_up_over_cores(tmp_path):
    data = space(tpu_plane(0), tpu_plane(1))
    assert totals(data) == {"while": (2, 100, 20), "dot": (4, 80, 80), "Unknown": (2, 10, 10)}
    assert figures(data, "idle_seconds") == pytest.approx({"tpu": 90e-6})
    assert figures(data, "op_dma_stall_seconds", "op") == pytest.approx({"dot": 6e-6})
    assert figures(data, "device_peak_bytes_per_second") == {"tpu": 1.5e9}
    (path := tmp_path / "tpu.xplane.pb").write_bytes(data)
    work = {row["op"]: (row["flops"], row["tensor_bytes"]) for row in report(path)["ops"]}
    assert work == {"while": (None, None), "dot": (400, 40), "Unknown": (66, 6)}


def test_tpu_executions_that_are_already_summed_fill_no_histogram():
    tpu = Plane("/device:TPU:0")
    tpu.describe("dot", program_id=7, symbol_id=1, tf_op="jit(f)/dot:", flops=100)
    (record,) = read(space(tpu.line(tpu.event("dot", 0, 30, occurrences=3), name="XLA Ops")))[:1]
    assert (type(record), record.count, record.seconds, record.kernel.flops) == (Means, 3, 30e-6, 100)


@pytest.mark.parametrize(
    ("duration_stat", "counted", "bad"),
    [
        (lambda id: field(1, id) + field(4, 5 * US), (3, 10, 10), 0),
        (lambda id: field(1, id) + field(3, 5 * US), (3, 10, 10), 0),
        (lambda id: field(1, 99) + field(4, 5 * US), (3, 6, 6), 0),
        (lambda id: field(1, id) + field(4, -1), (2, 5, 5), 1),
        (lambda id: field(1, id) + b"\x20", (2, 5, 5), 1),
        (lambda id: field(1, id) + b"\x22\x07", (2, 5, 5), 1),
    ],
    ids=["sound", "other type", "missing", "negative", "torn number", "torn list"],
)
def test_an_odd_tpu_time_leaves_its_neighbours_alone(duration_stat, counted, bad):
    tpu = Plane("/device:TPU:0")
    event = field(1, tpu.describe("dot", symbol_id=1, tf_op="jit(f)/dot:")) + field(2, 10 * US) + field(3, US)
    before = tpu.event("dot", 0, 1, device_offset_ps=0, device_duration_ps=2 * US)
    after = tpu.event("dot", 20, 1, device_offset_ps=20 * US, device_duration_ps=3 * US)
    event += tpu.stats(4, {"device_offset_ps": 10 * US})
    event += field(4, duration_stat(tpu.stat_ids["device_duration_ps"]))
    data = space(tpu.line(before, field(4, event), after, name="XLA Ops"))
    assert (totals(data), rejected(data)) == ({"dot": counted}, bad)


def test_a_tpu_time_that_is_stated_twice_does_not_pass_to_the_next_event():
    tpu = Plane("/device:TPU:0")
    dot = field(1, tpu.describe("dot", symbol_id=1, tf_op="jit(f)/dot:"))
    twice = tpu.stats(4, {"device_offset_ps": 0}) + 2 * tpu.stats(4, {"device_duration_ps": 5 * US})
    tpu.line(field(4, dot + twice), tpu.event("dot", 10, 1, device_offset_ps=10 * US), name="XLA Ops")
    assert totals(space(tpu)) == {"dot": (2, 6, 6)}


def test_allocator_gauges_follow_time_and_not_the_order_of_lines():
    host = Plane("/host:CPU")

    def state(start, used, **stats):
        return host.event("MemoryAllocation", start, 0, index_on_host=0, bytes_allocated=used, **stats)

    host.line(state(9, 10, bytes_reserved=2, peak_bytes_in_use=99))
    host.line(state(1, 50, bytes_reserved=5, bytes_available=45, tf_op="a:A"), state(2, 20))
    sizes = {"in_use": 10, "reserved": 2, "peak": 55, "lifetime_peak": 99, "capacity": 100}
    assert (figures(space(host), "allocator_bytes", "kind"), totals(space(host))) == (sizes, {})


@pytest.mark.parametrize(
    "bad",
    [
        lambda host: host.event("a:A", 5, -1),
        lambda host: host.event("a:A", 5, 10**12),
        lambda host: host.event("a:A", 9 * 10**12, 1),
        lambda host: host.event("a:A", 1, 3),
        lambda host: field(4, field(1, 999)),
        lambda host: field(4, b"\x08\x01\xff"),
        lambda host: field(4, field(1, 1) + field(4, bytes(wire.MAX_MESSAGE_BYTES))),
        lambda host: host.event("MemoryAllocation", 5, 0, allocator_name="a", bytes_allocated=math.nan),
    ],
    ids=["negative", "days", "far off", "overlap", "nameless", "torn", "huge", "nan"],
)
def test_a_bad_event_costs_only_itself(bad):
    host = Plane("/host:CPU")
    data = space(host.line(host.event("a:A", 0, 2), bad(host), host.event("a:A", 10, 3)))
    assert (totals(data), rejected(data)) == ({"A": (2, 5, 5)}, 1)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (space(Plane("/host:CPU")) + b"\x07", ProfileError, "no protobuf field"),
        (space(Plane("/host:CPU").line(b"\x22\x7f\x08")), ProfileError, "longer than the message"),
        (space(*[Plane("/host:CPU")] * 257), ProfileTooLarge, "more than 256 planes"),
    ],
    ids=["garbage", "framing", "planes"],
)
def test_an_unusable_file_is_refused_with_its_cause(data, error, cause):
    with pytest.raises(error, match=cause) as raised:
        read(data)
    assert not isinstance(raised.value, ProfileCutOff)


def test_past_the_limit_nodes_lose_their_names_and_keep_their_time(monkeypatch):
    monkeypatch.setattr(sites, "MAX_SITES", 3)
    monkeypatch.setattr(sites, "MAX_SPARE_TYPES", 1)
    host = Plane("/host:CPU")
    data = space(host.line(*(host.event(f"n{i}:{op}", i, 1) for i, op in enumerate("AAAAAABC"))))
    assert totals(data) == {"A": (6, 6, 6), "__other__": (2, 2, 2)}
    assert kernels(data) == {"n0", "n1", "n2", ""}


@given(st.recursive(st.just([]), lambda inner: st.lists(inner, max_size=4), max_leaves=20), st.randoms())
def test_self_times_sum_to_real_time_in_any_order_of_events(tree, rng):
    host, events, counts = Plane("/host:CPU"), [], Counter()

    def run(children, start, depth):
        end = start + rng.randrange(2)
        for child in children:
            end = run(child, end, depth + 1)
        events.append(host.event(f"n:Depth{depth}", start, end + 1 - start))
        counts[f"Depth{depth}"] += 1
        return end + 1

    real_time = run(tree, 0, 0)
    rng.shuffle(events)
    found = totals(space(host.line(*events)))
    assert {op: count for op, (count, _, _) in found.items()} == counts
    assert sum(own for _, _, own in found.values()) == real_time


@given(st.data())
def test_a_damaged_file_is_refused_or_gives_sane_numbers(data):
    sources = [gpu_profile(), space(tpu_plane()), (DATA / "xplane/jax-cpu.xplane.pb").read_bytes()]
    content = bytearray(sources[data.draw(st.integers(0, 2))])
    for _ in range(data.draw(st.integers(1, 4))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        entries = read(bytes(content))
    except ProfileError as error:
        assert "xplane file" in str(error)
        return
    for entry in entries:
        if isinstance(entry, Executions):
            pairs = zip(entry.self_times or entry.times, entry.times, strict=True)
            assert all(0 <= own <= time <= sites.MAX_DURATION_PS for own, time in pairs)
        elif isinstance(entry, Figure):
            assert 0 <= entry.value < 1e22
