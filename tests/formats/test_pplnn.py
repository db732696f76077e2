import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.formats import multiline
from tests.formats.text_support import Reading, column, damaged, feed
from tests.support import DATA, append, expected, recordings, report, run

ALL = recordings("pplnn", "*.log")
COUNTED = [path for path in ALL if expected(path)["ops"] and not expected(path).get("may_discard")]
BANNER = b"ppl.nn version: [0.0.0], commit: [bb84dc99]\n"


def table(count=100, runs=None, mean=1.0, nodes=("a", "b")):
    runs, total = runs or count, mean * count * len(nodes)
    lines = [
        "----- OP statistics by Node -----",
        *(f"NAME: [{name:50}], AVG_TIME: [{mean:8.4f}], EXEC_COUNT: [{count}]" for name in nodes),
        "----- OP statistics by OpType -----",
        f"TYPE: [Conv], AVG_TIME: [{total / count:.4f}], Percentage: [100.0000], excute times [{len(nodes)}]",
        "----- TOTAL statistics -----",
        f"RUN_COUNT: [{runs}]",
        f"TOT_KERNEL_TIME: [{total:8.4f}]",
        f"TOT_RUN_TIME: [{total / count * runs * 1.25:8.4f}]",
        "SCHED_LOST: [ 20.0000%]",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def conv_counts(reading):
    return [means.count for means in reading.means if means.kernel.op == "Conv"]


def assert_totals(answers, part, counts, seconds):
    assert counts == column(answers[part], "count")
    assert seconds == pytest.approx(column(answers[part], "seconds"), abs=answers["tolerance_seconds"])


@pytest.mark.parametrize("path", COUNTED, ids=lambda path: path.name)
def test_recording_through_metrics_however_it_is_split(path, harness):
    scrape, answers = feed(harness, path), expected(path)
    for part, label, counts, seconds in [
        ("ops", "op", "inference_op_executions_total", "inference_op_self_seconds_total"),
        ("nodes", "kernel", "inference_kernel_executions_total", "inference_kernel_seconds_total"),
    ]:
        assert_totals(answers, part, scrape.by(label, counts), scrape.by(label, seconds))
    reports = answers["reports"]
    assert scrape.sum("inference_runs_total") == sum(one["run_count"] for one in reports)
    run_seconds = sum(one["tot_run_ms"] for one in reports) / 1000
    assert scrape.sum("inference_run_seconds_total") == pytest.approx(run_seconds)
    if not answers.get("cumulative"):
        loss = scrape.sum("inference_report_scheduling_loss_ratio")
        assert loss == pytest.approx(reports[-1]["sched_lost_percent"] / 100, abs=1e-5)
    assert not scrape.select("inference_op_duration_seconds_count")


@pytest.mark.parametrize("path", COUNTED, ids=lambda path: path.name)
def test_recording_through_report(path):
    for part, by in [("ops", "op"), ("nodes", "kernel")]:
        rows = {row[by]: row for row in report(path, "--by", by)["ops"]}
        assert_totals(expected(path), part, column(rows, "count"), column(rows, "seconds"))


@pytest.mark.parametrize("path", [path for path in ALL if path not in COUNTED], ids=lambda path: path.name)
def test_empty_and_tangled_reports_add_nothing(path, harness):
    scrape = feed(harness, path)
    assert not scrape.select("inference_op_executions_total") + scrape.select("inference_runs_total")
    assert ("tangled_report" in scrape.rejected) == expected(path).get("may_discard", False)
    assert run("report", path).exit_code == 2


@pytest.mark.parametrize("path", COUNTED, ids=lambda path: path.name)
def test_a_restart_after_any_line_changes_nothing(path):
    whole, restarted = Reading(path.read_bytes()), Reading(path.read_bytes(), restarts=True)
    assert restarted.entries == whole.entries
    assert whole.rejected == ({"cut_off": 1} if expected(path)["incomplete_reports"] else {})


def test_foreign_lines_inside_a_report_are_passed_on():
    foreign = [b"[WARNING] MODEL_NAME: [mobile], slow request: [485] ms\n", b"\n", b"NAME: [x]\n"]
    reading = Reading(b"".join(line + b"".join(foreign) for line in table().splitlines(keepends=True)))
    assert (conv_counts(reading), reading.rest) == ([200], foreign * 10)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("text", "counts", "runs"),
    [
        (table(50) + table(100), [100, 200], [50, 100]),
        (table(50) + table(101, runs=50), [100, 102], [50, 50]),
        (table(50) + BANNER + table(101, runs=50), [100, 202], [50, 50]),
        (table(51, runs=50) + table(101, runs=100), [102, 100], [50, 50]),
        (table(101, runs=50) + table(51, runs=50), [202, 102], [50, 50]),
        (table(51, runs=50) * 2, [102], [50]),
        (table(50) + table(70, nodes="xy") + table(101, runs=50), [100, 140, 102], [50, 70, 50]),
    ],
    ids=["independent", "cumulative", "new process", "runs too", "fell", "reprinted", "two models"],
)
def test_only_what_is_new_in_a_cumulative_report_counts(text, counts, runs, restarts):
    reading = Reading(text, restarts)
    assert (conv_counts(reading), reading.figures("runs")) == (counts, runs)
    assert reading.figures("report_scheduling_loss_ratio") == pytest.approx([0.2] * len(runs))


@given(st.permutations([0] * 10 + [1] * 10))
def test_two_threads_never_give_a_blend_of_their_reports(turns):
    texts = [table(100, mean=1), table(70, mean=3)]
    threads = [iter(text.splitlines(keepends=True)) for text in texts]
    reading = Reading(b"".join(next(threads[turn]) for turn in turns))
    true_reports = Reading(b"".join(texts)).reports
    assert all(found in true_reports for found in reading.reports)
    assert len(reading.reports) == 2 or reading.rejected


@pytest.mark.parametrize("number", [b"-nan", b"inf", b"-1.0", b"1e99"])
@pytest.mark.parametrize("field", [b"  1.0000", b"200.0000"])
def test_a_report_with_a_bad_time_is_dropped(field, number):
    reading = Reading(table().replace(field, number) + table(7))
    assert (conv_counts(reading), reading.rejected) == ([14], {"bad_time": 1})


def test_kernels_too_short_for_the_clock_still_count():
    reading = Reading(table(mean=0).replace(b"100.0000", b"-nan"))
    assert [(means.count, means.seconds) for means in reading.means] == [(200, 0), (100, 0), (100, 0)]


def test_an_endless_report_is_dropped(monkeypatch):
    monkeypatch.setattr(multiline, "MAX_REPORT_BYTES", 2000)
    reading = Reading(table(nodes=[f"n{index}" for index in range(100)]) + table(7))
    assert (conv_counts(reading), reading.rejected["too_large"]) == ([14], 1)


def test_the_cuda_engine_makes_one_process_a_gpu_process():
    text = BANNER + b"[INFO] ***** register CudaEngine *****\n" + table() + BANNER + table()
    assert [one.entries[0].kernel.device for one in Reading(text, restarts=True).reports] == ["gpu", "cpu"]


def test_benchmark_llama():
    section = (
        b"----- %b statistics -----\n"
        b"Type: [opmx.Linear         ], Avg time: [  2.0000], Percentage: [100.0000], Exec count [4]\n"
        b"Run count: [%d]\nAvg kernel time: [  2.0000]\nTotal kernel time: [%d.0000]\n"
    )
    reading = Reading(section % (b"Prefill", 1, 2) + section % (b"Decode", 10, 20), restarts=True)
    found = [
        (one.kernel.op, one.kernel.layer, one.kernel.device, one.count, one.seconds) for one in reading.means
    ]
    assert found == [("opmx.Linear", "prefill", "gpu", 4, 0.002), ("opmx.Linear", "decode", "gpu", 40, 0.02)]


def test_a_slower_report_shows_without_rate(harness):
    append(harness.log, table(mean=1) + table(mean=3))
    scrape = harness.scrape()
    assert scrape.sum("inference_report_op_mean_seconds", op="Conv") == pytest.approx(0.003)
    assert scrape.sum("inference_report_slowdown_ratio") == pytest.approx(3)


@given(damaged(ALL))
def test_damage_never_raises_or_harms_the_next_report(text):
    good = (DATA / "pplnn/default_color.log").read_bytes()
    reading = Reading(text + good)
    assert reading.is_sane()
    assert reading.reports[-1] == Reading(good).reports[0]
