import re

import pytest
from hypothesis import given

from tests.formats.text_support import Reading, column, damaged, feed, with_prefixes
from tests.support import DATA, expected, recordings, report, run

ALL = recordings("benchdnn", "*.log")
HEADER = (
    b"Output template: perf,%engine%,%impl%,%name%,%prb%,"
    b"%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%\n"
)
every_recording = pytest.mark.parametrize("path", ALL, ids=lambda path: path.name)


def perf(arguments="--matmul 2x2:2x2", avg="4", engine="cpu"):
    return f"perf,{engine},jit,,{arguments},0.008,1,2,4,{avg},2\n".encode()


def kernels(reading):
    return [(means.kernel.op, means.kernel.shape) for means in reading.means]


@every_recording
def test_recording_through_metrics_however_it_is_split(path, harness):
    scrape, answers, text = feed(harness, path), expected(path)["ops"], path.read_text()
    gauge = "inference_benchmark_avg_seconds"
    assert scrape.by("op", gauge) == pytest.approx(column(answers, "seconds"), rel=1e-9)
    assert {op: len(scrape.select(gauge, op=op)) for op in answers} == column(answers, "count")
    printed_minimum = sum(map(float, re.findall(r"total perf: min\(ms\):(\S+)", text))) / 1000
    assert scrape.sum("inference_benchmark_min_seconds") == pytest.approx(printed_minimum, rel=1e-5)
    last_counts = re.findall(r"(\w+):(\d+)", re.findall(r"tests:\d+ (.*)", text)[-1])
    assert scrape.by("outcome", "inference_benchmark_tests") == {name: int(n) for name, n in last_counts}
    assert not scrape.select("inference_op_executions_total", runtime="benchdnn")
    assert scrape.rejected == {}


@every_recording
def test_recording_through_report(path):
    rows = {row["op"]: row for row in report(path)["ops"] if row["runtime"] == "benchdnn"}
    assert column(rows, "count") == column(expected(path)["ops"], "count")
    assert column(rows, "seconds") == pytest.approx(column(expected(path)["ops"], "seconds"), rel=1e-9)


@every_recording
def test_restarts_and_log_prefixes_change_nothing(path):
    text = path.read_bytes()
    assert (
        Reading(text, restarts=True).entries == Reading(text).entries == Reading(with_prefixes(text)).entries
    )


@pytest.mark.parametrize("name", ["v2.6-five-drivers.log", "v3.11-three-drivers.log"])
def test_default_lines_need_no_header(name):
    text = (DATA / "benchdnn" / name).read_bytes()
    assert Reading(re.sub(rb"Output template.*\n", b"", text)).entries == Reading(text).entries


def test_a_problem_has_one_name_however_it_was_run():
    old = perf("--conv --mode=P --dir=FWD_I ic16ih14oc16oh14kh3")
    new = perf("--mode=P --max-ms-per-prb=30 --conv --skip-impl=ref --dir=FWD_I ic16ih14oc16oh14kh3")
    assert kernels(Reading(HEADER + old + new)) == [("convolution", "--dir=FWD_I ic16ih14oc16oh14kh3")] * 2


@pytest.mark.parametrize(
    ("template", "line"),
    [
        ("%prb%|%-time%|%0time%|%-Gflops%|%0Gflops%", "--matmul 2x2:2x2|2|4|4|2"),
        ("%0Ktime% %Ktime% %prb% %Mops%", "0.004 0.002 --matmul 2x2:2x2 8"),
        ("%driver% %desc%: %time% to %0time% ms (%ops%)", "matmul 2x2:2x2: 2 to 4 ms (8e+06)"),
        ("%prb%,%time%,%0time%,%flops%", "--matmul 2x2:2x2,2,4,4e+09"),
    ],
)
def test_custom_templates(template, line):
    reading = Reading(f"Output template: {template}\nhello, world: 1 2\n{line}\n".encode())
    assert (kernels(reading), reading.rest) == ([("matmul", "2x2:2x2")], [b"hello, world: 1 2\n"])
    assert reading.figures("benchmark_min_seconds") + reading.figures("benchmark_avg_seconds") == [
        0.002,
        0.004,
    ]
    assert reading.figures("benchmark_flops_per_second") == pytest.approx([4e9, 2e9])


def test_a_template_without_the_average_gives_only_its_gauge():
    reading = Reading(b"Output template: %prb%,%time%\n--sum 8x8,2\n")
    assert (reading.means, reading.figures("benchmark_min_seconds", op="sum")) == ([], [0.002])


@pytest.mark.parametrize(
    ("op", "columns", "values"),
    [
        ("convolution", "dir sdt stag wtag dtag alg", "FWD_B,f32,any,any,any,direct"),
        ("inner_product", "dir sdt bia_dt stag wtag dtag", "FWD_B,f32,f32,any,any,any"),
        ("pooling", "dir sdt tag alg", "FWD_D,f32,abx,max"),
        ("eltwise", "dir dt tag alg", "FWD_D,f32,abx,linear"),
        ("softmax", "dir sdt ddt stag dtag alg axis", "FWD_D,f32,f32,abx,any,SOFTMAX,1"),
        ("batch_normalization", "dir dt tag flags", "FWD_D,f32,abx,"),
        ("layer_normalization", "dir dt tag stat_tag flags", "FWD_D,f32,abx,any,"),
        ("reorder", "sdt ddt stag dtag flags", "f32,s8,abx,axb,"),
        ("binary", "sdt ddt stag dtag alg", "f32:f32,f32,abx:abx,any,max"),
        ("reduction", "sdt ddt stag dtag alg", "f32,f32,abx,any,max"),
        ("sum", "sdt ddt stag dtag", "f32:f32,f32,abx:abx,undef"),
        ("rnn", "prop cfg alg activation direction", "FWD_I,f32,VANILLA_LSTM,UNDEF,left2right"),
        ("unknown", "mb", "2"),
    ],
)
def test_csv_columns_tell_the_driver(op, columns, values):
    tokens = ",".join(f"%{name}%" for name in columns.split())
    text = f"Output template: perf,%engine%,{tokens},%DESC%,%0time%\nperf,cpu,{values},1,2,3,4\n"
    (means,) = Reading(text.encode()).means
    assert (means.kernel.op, means.seconds) == (op, 0.004)
    assert means.kernel.shape.endswith(" 1,2,3")


def test_result_lines_name_the_driver_of_their_own_run_only():
    csv = b"Output template: perf,%engine%,%alg%,%0time%\nperf,cpu,direct,4\n"
    reading = Reading(b"0:PASSED __REPRO: --deconv --mode=CP ic1ih1oc1oh1\n" + csv + csv, restarts=True)
    assert [op for op, _ in kernels(reading)] == ["deconvolution", "convolution"]


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("rnn", b'perf,VANILLA_LSTM,TANH,concat,l1t1m1sic1n"a",time(ms):min=2,max=9,avg=4\n'),
        ("shuffle", b"perf,FWD_D,f32,nchw,1x68x56x56,1,4,2,4\n"),
    ],
)
def test_other_old_layouts(op, line):
    assert [(means.kernel.op, means.seconds) for means in Reading(line).means] == [(op, 0.004)]


def test_the_engine_is_the_device():
    assert Reading(HEADER + perf(engine="gpu:1")).means[0].kernel.device == "gpu"


@pytest.mark.parametrize("avg", ["nan", "-nan", "inf", "-4", "1e99", "1_0", "", "9" * 20_000])
def test_a_bad_time_costs_only_its_line(avg):
    reading = Reading(HEADER + perf(avg=avg) + perf())
    assert (reading.figures("benchmark_avg_seconds"), sum(reading.rejected.values())) == ([0.004], 1)


def test_other_programs_lines_are_passed_on():
    lines = [b"mlperf,resnet,1,2\n", b"perf,a,b,1,2,3,4,5,6\n", b"Output template: none\n"]
    reading = Reading(b"".join(lines))
    assert (reading.entries, reading.rest) == ([], lines)


def test_a_file_of_result_lines_is_no_error():
    result = run("report", DATA / "benchdnn/v3.13-eltwise-correctness.log")
    assert (result.exit_code, "invalid_arguments" in result.stdout) == (0, True)


@given(damaged(ALL))
def test_damage_never_raises_or_harms_the_next_run(text):
    reading = Reading(text + HEADER + perf())
    assert reading.is_sane()
    assert kernels(reading)[-1] == ("matmul", "2x2:2x2")


def test_a_row_of_column_names_stands_in_for_a_lost_header():
    text = (DATA / "benchdnn/v3.13-matmul-csv.log").read_bytes()
    headless = re.sub(rb"Template entries.*\n", b"", text)
    assert Reading(headless).entries == Reading(headless, restarts=True).entries == Reading(text).entries


@pytest.mark.parametrize(
    ("text", "op"),
    [
        ('perf,cpu,res:a,--conv ic16ih14oc16kh3n"res:a",0.0016,0,0.25,258.1,0.5,121.1', "convolution"),
        ('perf,cpu,res:a,ic16ih14oc16kh3n"res:a",0.0016,0,0.25,258.1,0.5,121.1', "convolution"),
        ('perf,cpu,res:p,--pool ic16ih14kh3n"res:p",0.25,0.5', "pooling"),
        ("perf,cpu,--softmax 2x16,0.25,0.5", "softmax"),
    ],
)
def test_early_1x_lines_have_no_implementation(text, op):
    (means,) = Reading(text.encode() + b"\n").means
    assert (means.kernel.op, means.kernel.impl, means.seconds) == (op, "", 0.0005)


def test_a_line_with_more_numbers_than_its_template_is_rejected():
    reading = Reading(HEADER + perf(avg="4,5"))
    assert (reading.means, reading.rejected) == ([], {"torn_line": 1})
