"""The forms that oneDNN and MKL lines take outside the usual one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.formats.verbose_calls import spans
from sidecar.inputs.envelopes import Partials, Unwrapper
from sidecar.model.records import RuntimeInfo
from tests.formats.text_support import Reading
from tests.support import DATA, line

TENSORS = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
GRAPH = "graph,exec,cpu,7,matmul_post_ops,fc(9,4);act,,in0_f32:0:strided:undef:2x3:3s1,fpm:strict"
LAYOUTS = [
    f"onednn_verbose,v1,primitive,exec,cpu,matmul,brg,undef,{TENSORS},,,2x3:3x4",
    f"onednn_verbose,v1,1760000400100.250977,primitive,exec,cpu,reorder,jit,undef,{TENSORS},,,16",
    f"onednn_verbose,1.7e+12,exec,cpu,gemm_api,,undef,{TENSORS},,,2x3:3x4",
    f"onednn_verbose,exec,cpu,gemm_api,,undef,{TENSORS},,6x3:3x4",
    f"dnnl_verbose,exec,cpu,eltwise,jit,forward_inference,{TENSORS},,alg:eltwise_elu alpha:0.5 beta:0,16",
    f"dnnl_verbose,exec,cpu,eltwise,jit,forward_inference,{TENSORS},,alg:eltwise_clip alpha:0 beta:0.5,2x8",
    f"dnnl_verbose,exec,cpu,matmul,jit,undef,{TENSORS},post_ops:'sum:0.5;eltwise_relu:0.1;';,,m2n4k3",
    f"dnnl_verbose,exec,cpu,lrn,jit,forward_inference,{TENSORS},,alg:lrn_across,mb2ic8ih4iw4ls5beta0.75",
    "mkldnn_verbose,exec,inner_product,gemm,forward_inference,fsrc:nc fwei:oi fdst:nc,,mb1ic92oc40",
    f"onednn_verbose,v1,{GRAPH},scratchpad:library:64,matmul_t,dnnl_backend",
    f"onednn_verbose,{GRAPH},dnnl_backend",
    "onednn_verbose,v1,graph,exec,cpu,_gen_index(_gen_index),1844,attrs:{axis:3},outputs:{s32:9}",
]


def mkl(call="SGEMM(N,N,2,3,4,0x1,0x2,4,0x3,4,0x4,0x5,2)", time="1.50ms", threads=1):
    return f"MKL_VERBOSE {call} {time} CNR:OFF Dyn:0 NThr:{threads}\n".encode()


def times(reading):
    return sorted(time for record in reading.executions for time in record.times)


def only_kernel(text):
    (record,) = Reading(text).executions
    return record.kernel


def timeline(text):
    found = spans(Unwrapper(Partials()).lines(text))
    return [(span.work.op, span.start_ms, span.duration_ms) for span in found]


MILLISECONDS = st.sampled_from([0, 2, 16, 0.0141602, 1.25, 371.094, 8e-05, 1.25e06])


@given(st.lists(st.tuples(st.sampled_from(LAYOUTS), MILLISECONDS), min_size=1))
def test_a_decimal_comma_changes_nothing(calls):
    text = "".join(f"{layout},{time:g}\n" for layout, time in calls).encode()
    with_commas, with_points = Reading(text.replace(b".", b",")), Reading(text)
    assert times(with_points) == sorted(time for _, time in calls)
    assert (with_commas.entries, with_commas.rest) == (with_points.entries, [])
    assert timeline(text.replace(b".", b",")) == timeline(text)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("ending", [",0.5,7", ",3,0.5", ",1,184,5", ",0.5,cpu,2x2,7", ",extra,0.5"])
@pytest.mark.parametrize("layout", [LAYOUTS[index] for index in (0, 1, 2, 5, 8, 9)])
def test_a_line_with_spare_fields_is_rejected(layout, ending, known):
    reading = Reading((f"{layout},0.25\n" * known + f"{layout}{ending}\n").encode())
    assert (times(reading), sum(reading.rejected.values())) == ([0.25] * known, 1)


def test_the_short_gemm_api_line_has_the_kernel_of_the_long_one():
    short, long = (
        f"onednn_verbose,exec,cpu,gemm_api,,undef,{TENSORS},{gap}2x3:3x4,1\n" for gap in (",", ",,")
    )
    assert only_kernel(short.encode()) == only_kernel(long.encode())
    assert only_kernel(short.encode()).flops == 48


@pytest.mark.parametrize("prefix", [b"", b"12:00 INFO "])
@pytest.mark.parametrize(
    "message",
    [
        b"onednn_verbose,v1,primitive,error,ocl,errcode -5,CL_OUT_OF_RESOURCES,src/example.cpp:10\n",
        b"onednn_verbose,v1,1760000400100.250977,common,warning,bad \xff byte,src/example.cpp:20\n",
        b"onednn_verbose,v1,primitive,create:dispatch,matmul,unsupported isa,src/example.cpp:30\n",
        b"onednn_verbose,v1,primitive,exec:check,primitive,unused argument (4113),src/example.cpp:74\n",
        b"onednn_verbose,v1,info,gpu,gemm,consider:8x8,2x4x1,score:1234.5\n",
        b"lines begin with onednn_verbose, or with dnnl_verbose, as a rule\n",
        b"grep onednn_verbose,info, to see the version\n",
        b'{"message": "look for onednn_verbose, in the log", "level": 3}\n',
        b"set MKL_VERBOSE to 1\n",
    ],
)
def test_what_is_no_timing_or_banner_comes_back_whole(prefix, message):
    reading = Reading(line(1) + prefix + message + line(2))
    assert (reading.rest, times(reading), reading.rejected) == ([prefix + message], [1, 2], {})


@pytest.mark.parametrize("text", [b"grep onednn_verbose,exec,cpu in it\n", b"see MKL_VERBOSE SGEMM(N,N\n"])
def test_a_mention_that_looks_like_a_torn_line_comes_back_whole_too(text):
    reading = Reading(text)
    assert (reading.rest, reading.rejected) == ([text], {"torn_line": 1})


def test_banners_and_timings_leave_nothing_behind():
    assert Reading((DATA / "onednn/v3.12-torch-resnet18.log").read_bytes()).rest == []


RAY_NOTE = "\x1b[32m [repeated 3x across cluster] (Ray deduplicates logs by default, see docs)\x1b[0m"
LOGGERS = {
    "json": lambda text: json.dumps({"level": "info", "message": text}),
    "journal": lambda text: json.dumps({"_CMDLINE": 'a "b"', "MESSAGE": text, "_PID": "7", "n": 12}),
    "newline": lambda text: json.dumps({"stream": "stdout", "log": text + "\r\n", "copy": text}),
    "logfmt": lambda text: f'level=info msg="{text}" took=1,5',
    "ray": lambda text: f"\x1b[36m(Replica pid=7)\x1b[0m {text}{RAY_NOTE}",
    "ray without a prefix": lambda text: text + RAY_NOTE,
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_line_counts_once_inside_a_loggers_record(logger):
    texts = [line(0.25), line(2), mkl(), mkl(time="37.25us")]
    logged = "".join(LOGGERS[logger](text.decode().rstrip()) + "\n" for text in texts).encode()
    reading = Reading(texts[0] + logged)
    assert (times(reading), reading.rejected) == ([0.03725, 0.25, 0.25, 1.5, 2], {})
    assert b"\n" not in b"".join(reading.rest)
    assert timeline(logged) == timeline(b"".join(texts))


def test_the_lines_that_ray_left_out_are_counted_as_dropped(harness):
    harness.log.write_bytes(line() + (line().rstrip() + RAY_NOTE.encode() + b"\n") * 2)
    scrape = harness.scrape()
    assert (scrape.count, scrape.sum("opwatch_timings_dropped_total")) == (3, 4)


def test_a_record_that_quotes_other_text_too_counts_and_comes_back_whole():
    text = json.dumps({"output": (line(1) + b"done\n" + line(2)).decode()}).encode() + b"\n"
    reading = Reading(text)
    assert (times(reading), reading.rest) == ([1, 2], [text])


def primitive(kind, auxiliary, problem, tensors=TENSORS):
    return only_kernel(
        f"onednn_verbose,exec,gpu,{kind},ocl,undef,{tensors},,{auxiliary},{problem},1\n".encode()
    )


def test_an_attention_mask_is_part_of_the_name():
    problem = "1x2x8x4:1x2x4x8:1x2x8x4"
    masks = ["", "msk:causal_top_left", "msk:causal:top_left", "msk:causal_bottom_right", "msk:buffer_1d"]
    names = [primitive("sdpa", mask, problem).name.removeprefix(f"f32 {problem}") for mask in masks]
    assert names == ["", *[" msk:causal_top_left"] * 2, " msk:causal_bottom_right", " msk:1d"]


def test_brgemm_does_a_product_for_each_of_its_batch():
    one, four = (primitive("brgemm", f"bs:{size} beta:0", "2x3:3x4") for size in (1, 4))
    assert (one.name, one.flops, one.tensor_bytes) == ("f32 2x3:3x4", 48, 4 * (6 + 12 + 8))
    assert (four.name, four.flops, four.tensor_bytes) == ("f32 2x3:3x4 bs4", 192, 4 * (24 + 48 + 8))


def test_a_gated_mlp_is_three_products():
    tensors = " ".join(
        f"{name}:f16::blocked:ab::f0" for name in ("src", "wei_gate", "wei_up", "wei_down", "dst")
    )
    found = primitive("gated_mlp", "alg:eltwise_swish", "mb2ic8oc32", tensors)
    assert (found.flops, found.tensor_bytes) == (3 * 2 * 2 * 8 * 32, 2 * (3 * 8 * 32 + 2 * 2 * 8))


@pytest.mark.parametrize(
    ("call", "shape", "flops", "size"),
    [
        ("GEMM_BF16BF16F32(T,N,2,3,4,0x1,0x2,4)", "T,N,2,3,4", 48, 2 * (8 + 12) + 4 * 6),
        ("GEMM_S8U8S32(N,N,F,2,3,4,0x1,0x2,4)", "N,N,F,2,3,4", 48, 8 + 12 + 4 * 6),
        ("SGEMM_COMPUTE(P,N,2,3,4,0x1,4,0x2,4)", "P,N,2,3,4", 48, 4 * 26),
        ("ZGEMM(N,N,2,3,4,000000A12F0FF6A8,4)", "N,N,2,3,4", 192, 16 * 26),
        ("SGEMM_PACK(A,T,2,3,4,0x1,0x2,4)", "A,T,2,3,4", 0, 0),
        ("SGEMM(N,N,2,3,4,0x1,0x2,4,0x", "N,N,2,3,4", 48, 4 * 26),
        ("SGEMM_BATCH_STRIDED(N,N,2,3,4,0x1,0x2,4,1", "", 0, 0),
        ("FFT(scfo400x20,tLim:2,desc:0x5)", "scfo400x20", 0, 0),
    ],
)
def test_the_work_of_mkl_calls(call, shape, flops, size):
    found = only_kernel(mkl(call) * 2)
    assert (found.shape, found.flops, found.tensor_bytes) == (shape, flops, size)


SYCL_ARGUMENTS = "(0x7f,NonTranspose,Transpose,2,3,4,1,0x1,4,0x2,4,0,0x3,2,standard)"


@pytest.mark.parametrize(
    ("routine", "timing", "milliseconds", "op", "impl", "size"),
    [
        ("dgemm", "1.20ms", 1.2, "dgemm", "", 8 * 26),
        ("column_major::gemm[float]", "mode:standard host:1.20ms device:1.10ms", 1.1, "gemm", "", 4 * 26),
        ("row_major::gemm[half,half,float]", "host:20.00us device:nan", 0.02, "gemm", "", 2 * 20 + 4 * 6),
        (
            "gemm[float]",
            "mode:float_to_tf32 host:2,00s device:1,50s",
            1500,
            "gemm",
            "mode:float_to_tf32",
            104,
        ),
    ],
)
def test_mkl_on_a_gpu(routine, timing, milliseconds, op, impl, size):
    text = f"MKL_VERBOSE oneapi::mkl::blas::{routine}{SYCL_ARGUMENTS} {timing} GPU0\n".encode()
    (record,) = Reading(text + text.replace(b"0x1", b"0x9a")).executions
    found = record.kernel
    assert (record.times, found.device, found.op, found.impl) == ([milliseconds] * 2, "gpu", op, impl)
    assert (found.flops, found.tensor_bytes) == (48, size)
    assert found.shape.endswith("NonTranspose,Transpose,2,3,4,1,4,4,0,2")


@pytest.mark.parametrize("timing", ["0.00s", "mode:standard host:nan device:nan"])
def test_a_gpu_call_that_was_not_timed_is_rejected(timing):
    reading = Reading(f"MKL_VERBOSE oneapi::mkl::blas::sgemm{SYCL_ARGUMENTS} {timing} GPU0\n".encode())
    assert (reading.executions, reading.rejected) == ([], {"bad_time": 1})


def test_the_applications_text_after_a_torn_mkl_line_is_no_time():
    reading = Reading(mkl() + b"MKL_VERBOSE SGEMM(N,N,2,3,4,0x1took 5ms today\n")
    assert (times(reading), reading.rejected) == ([1.5], {"torn_line": 1})


@given(st.lists(st.tuples(st.sampled_from(["1.50ms", "37,25us", "2.00s", "90ns"]), st.integers(1, 3))))
def test_mkl_lines_read_alike_in_a_block_and_one_by_one(calls):
    text = b"".join(mkl(time=time, threads=threads) for time, threads in calls)
    milliseconds = {"1.50ms": 1.5, "37,25us": 0.03725, "2.00s": 2000, "90ns": 9e-5}
    wanted = sorted(milliseconds[time] for time, _ in calls)
    assert times(Reading(text)) == times(Reading(text, restarts=True)) == wanted


@pytest.mark.parametrize(("mkl_counts", "current"), [([2, 4], "4"), ([2, 4, 2], "2"), ([1, 1], "2")])
def test_onednns_thread_count_follows_mkls_where_they_have_agreed(mkl_counts, current):
    text = b"onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:2\n" + b"".join(
        mkl(threads=n) for n in mkl_counts
    )
    latest = {
        entry.runtime: entry.threads for entry in Reading(text).entries if isinstance(entry, RuntimeInfo)
    }
    assert latest == {"onednn": current, "mkl": str(mkl_counts[-1])}
