from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.formats.sink import Sink
from sidecar.formats.text import TextReader
from sidecar.model.records import Executions, Rejected
from tests.formats.text_support import feed
from tests.support import DATA, append, expected, line, recordings, report


def read(*lines):
    out = Sink()
    rest = TextReader(out).read(list(lines))
    return list(out.drain()), rest


def kernel(text):
    (record,), _ = read(text)
    return record.kernel


def assert_totals(answers, counts, seconds):
    wanted_counts, wanted_seconds = Counter(), Counter()
    for op, totals in answers["ops"].items():
        wanted_counts[op.removesuffix("_v2")] += totals["count"]
        wanted_seconds[op.removesuffix("_v2")] += totals["seconds"]
    assert counts == wanted_counts
    assert seconds == pytest.approx(wanted_seconds, rel=1e-9)


@pytest.mark.parametrize(
    "path", recordings("onednn", "*.log") + recordings("mkl", "*.log"), ids=lambda p: p.name
)
def test_recording_through_metrics_however_it_is_split(path, harness):
    scrape = feed(harness, path, cut_count=40, restart_chance=0.1)
    only = {"runtime": "mkl"} if path.parent.name == "mkl" else {}
    for counts, seconds in [
        ("inference_op_duration_seconds_count", "inference_op_duration_seconds_sum"),
        ("inference_op_executions_total", "inference_op_self_seconds_total"),
    ]:
        assert_totals(expected(path), scrape.by("op", counts, **only), scrape.by("op", seconds, **only))


@pytest.mark.parametrize(
    "path", recordings("onednn", "*.log") + recordings("mkl", "*.log"), ids=lambda p: p.name
)
def test_recording_through_report(path):
    counts, seconds = Counter(), Counter()
    for row in report(path)["ops"]:
        if path.parent.name != "mkl" or row["runtime"] == "mkl":
            counts[row["op"]] += row["count"]
            seconds[row["op"]] += row["seconds"]
    assert_totals(expected(path), counts, seconds)


@pytest.mark.parametrize(
    ("problem", "flops", "activations", "weights"),
    [
        ("mb1_ic3oc64_ih224", 236027904, 602112 + 3211264, 37632 + 256),
        ("g32mb2_ic32oc32", 3612672, 2 * 802816, 1152),
        ("mb2_ic17oc23", 1703196, 43264 + 30976, 36864),
        ("mb4_ic80oc96", 30720000, 128000 + 153600, 153600),
        ("mb1_ic16oc32_id8", 56623104, 131072 + 262144, 55296),
        ("mb1_ic32oc16_ih14oh28", 3211264, 25088 + 50176, 32768),
        ("mb8ic64ih4iw4oc96", 1572864, 32768 + 3072, 524288 + 384),
        ("4x12x128x64:1x12", 100663296, 1572864 + 3145728, 393216),
        ("128x768:768x256", 50331648, 98304 + 131072, 196608 + 1024),
        ("l1t20mb4", 8519680, 12800 + 40960, 81920 + 131072 + 2048),
        ("mb2ic64_ih28oh14", 0, 401408 + 100352, 0),
        (",2x17x13x13", 0, 22984 + 21632, 0),
        ("2x8x14x14:2x8x14x14", 0, 2 * 37632, 0),
    ],
)
def test_sizes_equal_those_of_the_real_tensors(problem, flops, activations, weights):
    lines = (DATA / "onednn/v3.13-all-primitives.log").read_bytes().splitlines(keepends=True)
    found = kernel(next(text for text in lines if problem.encode() in text))
    memory = dict(found.footprint())
    assert (found.flops, memory["activations"], memory.get("weights", 0)) == (flops, activations, weights)
    assert found.tensor_bytes == memory["total"] == activations + weights


def test_the_oldest_layout_is_taken_as_f32():
    found = kernel(
        b"mkldnn_verbose,exec,inner_product,gemm:blas,forward_inference,"
        b"fsrc:nc fwei:oi fbia:x fdst:nc,,mb1ic9216oc4096,8.0022\n"
    )
    assert (found.flops, found.tensor_bytes) == (75497472, 36864 + 150994944 + 2 * 16384)


def test_kernels_are_named_alike_in_every_version():
    names = [
        {(row["op"], row["kernel"]) for row in report(DATA / "onednn" / name, "--by", "kernel")["ops"]}
        for name in ("v2.6-debian-all-primitives.log", "v3.13-all-primitives.log")
    ]
    assert len(names[0] & names[1]) >= 20
    old, new = "mb2_g32ic32oc32_ih5oh5kh3sh1dh0ph1", "g32mb2_ic32oc32_ih5oh5kh3sh1dh0ph1"
    assert kernel(line(op="convolution", shape=old)).shape == kernel(line(op="convolution", shape=new)).shape


@pytest.mark.parametrize(
    "shape", ["", "*x64:64x32", "#", "mb1ic1000ih-44iw32", "9" * 500 + "x2:2x2", "x:y", "1:1"]
)
@pytest.mark.parametrize("op", ["matmul", "convolution", "concat", "rnn", "eltwise", "brand_new"])
def test_an_unreadable_shape_keeps_its_timing(op, shape):
    (record,), _ = read(line(2.5, op=op, shape=shape))
    assert (record.times, record.kernel.op, record.kernel.flops) == ([2.5], op, 0)


def test_a_fixed_mkl_code_branch_is_its_implementation():
    call = b"MKL_VERBOSE DDOT(40,0x1,1,0x2,1) 4.86us CNR:%b Dyn:0\n"
    assert [kernel(call % mode).impl for mode in (b"OFF", b"COMPATIBLE")] == ["", "CNR:COMPATIBLE"]


def test_absurd_sizes_can_still_be_scraped(harness):
    append(harness.log, line(op="inner_product", shape="mb8ic256oc9999999999999999999"))
    append(harness.log, b"MKL_VERBOSE SGEMM(N,N,9999999999,9999999999,9999999999,0x1,2) 1ms CNR:OFF\n")
    assert harness.scrape().count == 2


def test_graph_lines_have_their_own_runtime(harness):
    append(harness.log, (DATA / "onednn/v3.13-graph-sdpa.log").read_bytes())
    scrape = harness.scrape()
    seconds = scrape.by("runtime", "inference_op_self_seconds_total")
    assert seconds == pytest.approx({"onednn_graph": 0.000346, "onednn": 0.000107}, rel=0.01)
    assert scrape.sum("inference_op_memory_bytes", op="sdp", kind="temporary") == 58304


def test_creation_lines_and_banner(harness):
    append(
        harness.log, b"".join((DATA / "onednn/v3.12-torch-resnet18.log").read_bytes().splitlines(True)[:7])
    )
    states = ["create:cache_miss", "create:cache_hit", "create:kernel_cache_hit", "create_nested:cache_miss"]
    append(
        harness.log,
        b"".join(line(2, operation=state) for state in [*states, "exec:check", "create:dispatch"]),
    )
    scrape = harness.scrape()
    assert scrape.by("cache", "inference_op_compiles_total") == {"miss": 1, "hit": 2}
    assert scrape.sum("inference_op_compile_seconds_total") == pytest.approx(0.006)
    assert (scrape.count, scrape.rejected) == (0, {})
    (info,) = scrape.select("inference_runtime_info", version="3.12.0", threads="1")
    assert "AVX-512" in info.labels["isa"]


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "time", ["nan", "-nan", "inf", "-3.5", "1e999", "1_0", "", "0x10", "[", '"1"', "1 2", "1e12"]
)
def test_a_bad_time_costs_only_its_line(time, known):
    records, _ = read(*[line(1)] * known, line(time), line(2))
    assert records == [Executions(kernel(line()), [1.0] * known + [2.0], 1000), Rejected("bad_time")]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "1798873485936.784912,", "1.7e+12,"]),
            st.sampled_from(["", "x", "a, b ", "p" * 39]),
            st.integers(0, 3),
        )
    )
)
def test_timestamps_and_prefixes_may_change_from_line_to_line(layout):
    lines = [
        prefix.encode() + line(index, op=f"op{op}").replace(b"v1,", b"v1," + stamp.encode())
        for index, (stamp, prefix, op) in enumerate(layout)
    ]
    records, _ = read(*lines)
    found = sorted((time, record.kernel.op) for record in records for time in record.times)
    assert found == [(index, f"op{op}") for index, (_, _, op) in enumerate(layout)]


@given(st.data())
def test_a_damaged_line_never_raises_or_harms_its_neighbours(data):
    source = data.draw(st.sampled_from(recordings("onednn", "v3.13-*.log") + recordings("mkl", "*.log")))
    victim = data.draw(st.sampled_from(source.read_bytes().splitlines()))
    start = data.draw(st.integers(0, len(victim)))
    damage = data.draw(st.binary(max_size=8) | st.sampled_from([b",", b":", b"0", b"x", b"9" * 400]))
    damaged = victim[:start] + damage.replace(b"\n", b"") + victim[start + data.draw(st.integers(0, 40)) :]
    records, _ = read(line(1, op="good"), damaged + b"\n", line(2, op="good"))
    assert [r.times for r in records if isinstance(r, Executions) and r.kernel.op == "good"] in (
        [[1, 2]],
        [[1], [2]],
    )


def test_a_record_glued_to_another_formats_torn_line_counts():
    mkl = b"MKL_VERBOSE SGEMM(N,N,2,3,4,0x1,0x2,4,0x3,4,0x4,0x5,2) 1.5ms CNR:OFF NThr:1\n"
    for text, op in [
        (line()[:90] + mkl, "SGEMM"),
        (line()[:40] + mkl, "SGEMM"),
        (mkl[:30] + line(), "matmul"),
    ]:
        records, _ = read(text)
        assert [record.kernel.op for record in records if isinstance(record, Executions)] == [op]
        assert sum(isinstance(record, Rejected) for record in records) == 1


@pytest.mark.parametrize(
    ("call", "milliseconds", "shape", "flops", "size"),
    [
        (
            "SGEMM(T,N,768,16,256,0x7f,0x56,256,0x57,256,0x7e,0x58,768) 1.76ms",
            1.76,
            "T,N,768,16,256",
            6291456,
            851968,
        ),
        ("DGEMV(t,40,30,0x7f,0x56,40,0x56,1,0x7f,0x56,1) 15.50us", 0.0155, "T,40,30", 2400, 10160),
        ("SGEMM_BATCH(T,N,0x7f,0x7e,0x7d) 2.00s", 2000, "", 0, 0),
        (
            "SGEMM_BATCH_STRIDED(N,N,2,2,2,0x1,0x2,2,4,0x3,2,4,0x4,0x5,2,4,10) 90ns",
            9e-5,
            "N,N,2,2,2 batch10",
            160,
            480,
        ),
    ],
)
def test_mkl_calls(call, milliseconds, shape, flops, size):
    (record,), _ = read(f"MKL_VERBOSE {call} CNR:OFF Dyn:0\n".encode())
    found = record.kernel
    assert (record.times, found.shape, found.flops, found.tensor_bytes) == (
        [milliseconds],
        shape,
        flops,
        size,
    )
