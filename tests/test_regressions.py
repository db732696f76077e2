"""Live slowdown, baseline files and `opwatch compare`."""

import gzip
import json
import random
import re

import pytest

from sidecar.store import baseline_file
from tests.support import DATA, append, line, run

SCENARIOS = [("good-again", 0.99), ("mix-shift", 1.02), ("isa-avx2", 1.89), ("isa-avx2-small-batches", 1.91)]
GOOD = DATA / "regression/good.log.gz"


def recording(name):
    return gzip.decompress((DATA / f"regression/{name}.log.gz").read_bytes())


def slowdown(after, before=None, **labels):
    compared, expected = (
        after.sum(name, **labels) - (before.sum(name, **labels) if before else 0)
        for name in ("inference_op_compared_seconds_total", "inference_op_expected_seconds_total")
    )
    return compared / expected


@pytest.fixture
def compare(tmp_path):
    def compare(old, new, *options):
        (tmp_path / "old").write_bytes(old)
        (tmp_path / "new").write_bytes(new)
        result = run("compare", tmp_path / "old", tmp_path / "new", "--format", "json", *options)
        return result.exit_code, json.loads(result.stdout)

    return compare


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize(("name", "ratio"), SCENARIOS)
def test_live_ratio_on_real_recordings(harness, tmp_path, name, ratio, pinned):
    if pinned:
        assert run("baseline", GOOD, "-o", tmp_path / "b.json").exit_code == 0
        harness.start(baseline=str(tmp_path / "b.json"))
    else:
        append(harness.log, recording("good"))
    before = harness.scrape()
    harness.start()
    append(harness.log, recording(name))
    after = harness.scrape()
    assert slowdown(after, before, op="convolution") == pytest.approx(ratio, abs=0.06)
    assert after.sum("inference_op_compared_seconds_total") > 0.7 * after.seconds


@pytest.mark.parametrize(("name", "ratio"), SCENARIOS)
def test_compare_on_real_recordings(compare, name, ratio):
    code, result = compare(recording("good"), recording(name))
    convolution = next(op for op in result["ops"] if op["op"] == "convolution")
    assert (code, convolution["ratio"]) == (ratio > 1.5, pytest.approx(ratio, abs=0.03))
    if code:
        assert result["ops"][0] == convolution
        assert "jit:avx2" in convolution["causes"][0]
        assert "Intel AVX2" in result["differences"][0]
    assert compare(run("baseline", GOOD).stdout_bytes, recording(name)) == (code, result)


def test_a_lasting_slowdown_is_never_absorbed(harness):
    append(harness.log, line(1) * 60)
    for _ in range(5):
        before = harness.scrape(seconds=86_400)
        append(harness.start().log, line(30) * 1000)
    assert slowdown(harness.scrape(), before) == pytest.approx(30)


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_cold_starts_and_rare_stalls_neither_poison_nor_alarm(harness, batch):
    rng = random.Random(batch)
    times = [300, 40, 5, *(200 if n % 40 == 20 else rng.uniform(0.9, 1.1) for n in range(500))]
    for start in range(0, len(times), batch):
        append(harness.log, b"".join(map(line, times[start : start + batch])))
        scrape = harness.scrape()
    assert slowdown(scrape) == pytest.approx(1, abs=0.06)
    assert harness.engine.baseline().kernels[0].mean_seconds == pytest.approx(0.001, rel=0.06)


@pytest.mark.parametrize("requests_per_scrape", [1, 10, 400])
def test_layouts_of_one_kernel_are_learned_together_but_a_later_one_is_not(harness, requests_per_scrape):
    request = line(0.02) * 2 + line(0.3).replace(b":ab:", b":ba:")
    for _ in range(400 // requests_per_scrape):
        append(harness.log, request * requests_per_scrape)
        scrape = harness.scrape()
    assert slowdown(scrape) == pytest.approx(1, abs=0.12)
    append(harness.log, line(1, shape="2x2:2x2") * 60 + line(3, shape="2x2:2x2", impl="ref") * 60)
    assert slowdown(harness.scrape(), impl="ref") == pytest.approx(3)


def test_a_kernel_that_runs_rarely_still_shows_its_full_slowdown(harness):
    append(harness.log, line(1) * 60)
    for _ in range(6):
        before = harness.scrape()
        append(harness.log, line(10))
    assert slowdown(harness.scrape(), before) == pytest.approx(10)


def test_short_kernels_and_unknown_shapes_are_not_judged(harness):
    append(harness.log, (line(0.002) + line(5, shape="*x4:4x4")) * 500)
    assert not harness.scrape().select("inference_op_expected_seconds_total")


def test_a_pinned_file_is_swapped_and_a_bad_one_is_not(harness, tmp_path):
    def swap(content):  # as the kubelet does
        (folder := tmp_path / f"..{len(list(tmp_path.iterdir()))}").mkdir()
        (folder / "b.json").write_bytes(content)
        (tmp_path / "..new").symlink_to(folder)
        (tmp_path / "..new").replace(tmp_path / "..data")

    def ratio_now():
        before = harness.scrape()
        append(harness.log, line(2) * 100)
        return slowdown(harness.scrape(), before)

    harness.start(baseline=str(tmp_path / "..data/b.json"))
    for content, ratio in [(line(1), 2), (line(4), 0.5), (None, 0.5)]:
        swap(run("baseline", "-", input=content * 20).stdout_bytes if content else b'{"format": "opw')
        assert ratio_now() == pytest.approx(ratio)
    assert harness.scrape().sum("opwatch_baseline_errors_total") == 2  # missing at first, then cut off


def test_the_served_baseline_can_be_pinned_and_compared(tmp_path, serve):
    append(tmp_path / "v.log", recording("good"))
    daemon = serve(tmp_path / "v.log")
    daemon.scrape_until(lambda scrape: not scrape.sum("opwatch_lag_bytes"))
    (tmp_path / "b.json").write_bytes(daemon.get("/baseline").read())
    assert run("compare", tmp_path / "b.json", DATA / "regression/isa-avx2.log.gz").exit_code == 1
    assert run("compare", tmp_path / "b.json", DATA / "regression/mix-shift.log.gz").exit_code == 0


def test_a_baseline_fits_a_configmap_and_keeps_the_costliest():
    result = run("baseline", "-", input=b"".join(line(n, shape=f"{n}x8:8x8") * 6 for n in range(1, 9000)))
    assert len(result.stdout_bytes) < 1 << 20
    assert json.loads(result.stdout)["kernels"][0]["kernel"] == "f32 8999x8:8x8"
    assert "left out" in result.stderr


def test_a_baseline_of_format_version_1_opens_whole():
    path = DATA / "stored/baseline-v1.json"
    assert len(baseline_file.load(str(path)).kernels) == path.read_text().count("mean_seconds") > 10
    assert run("compare", path, DATA / "regression/isa-avx2.log.gz").exit_code == 1


@pytest.mark.parametrize(
    "new", [line(9, shape="1x1:1x1") * 50, line(9, shape="1x1:1x1") * 50 + line() * 50, line()]
)
def test_too_little_overlap_is_never_a_pass(compare, new):
    code, result = compare(line() * 50, new)
    assert (code, result["verdict"]) == (2, "could not compare")


def test_unusable_sides_exit_2(tmp_path):
    (tmp_path / "newer").write_text('{"format": "opwatch-baseline", "version": 2}')
    (tmp_path / "text").write_text("hello\n")
    for name, cause in [("newer", "version"), ("text", "nothing recognisable"), ("missing", "No such file")]:
        result = run("compare", GOOD, tmp_path / name)
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_noise_trivial_ops_and_thresholds(compare):
    noisy = [b"".join(line(scale * time) for time in [1] * 5 + [0.2, 1.8] * 3) for scale in (1, 1.4)]
    assert (compare(*noisy)[0], compare(*noisy, "--sigmas", 0, "--min-loss", 0.05)[0]) == (0, 1)
    trivial = [(line(10) + line(time, op="eltwise")) * 50 for time in (0.01, 0.1)]
    assert (compare(*trivial)[0], compare(*trivial, "--min-share", 0, "--min-loss", 0)[0]) == (0, 1)
    slight = line(1) * 50, line(1.1) * 50
    assert (compare(*slight)[0], compare(*slight, "--threshold", 1.05)[0]) == (0, 1)


def test_one_slow_shape_among_many_is_found(compare):
    old, new = (
        b"".join(line(t if n == 7 else 1, shape=f"{n}x2:2x2") for n in range(20)) * 20 for t in (1, 6)
    )
    code, result = compare(old, new)
    assert (code, [kernel["kernel"] for kernel in result["kernels"]]) == (1, ["f32 7x2:2x2"])


def test_a_small_loss_counts_only_with_a_visible_cause(compare):
    old = (line(10) + line(1, op="eltwise")) * 50
    code, result = compare(old, (line(10) + line(2, op="eltwise")) * 50)
    assert (code, result["ops"][0]["verdict"]) == (0, "unsure")
    assert compare(old, (line(10) + line(2, op="eltwise", impl="other")) * 50)[0] == 1


def test_page_faults_could_explain_a_slower_copy_but_not_a_far_slower_one(compare):
    old, paged, broken = (
        (line(2) + line(time, op="eltwise", shape="8x48x32x32")) * 50 for time in (0.4, 1.3, 5)
    )
    code, result = compare(old, paged)
    assert (code, result["ops"][0]["causes"]) == (0, ["perhaps page faults on fresh memory"])
    assert compare(old, broken)[0] == 1


def test_many_trivial_ops_that_are_all_slower_are_a_regression(compare):
    old, new = (b"".join(line(time, op=f"op{n}") for n in range(60)) * 20 for time in (1, 1.5))
    code, result = compare(old, new)
    assert (code, result["summary"][:35]) == (1, "the sum of all ops takes 1.50 times")


def test_causes(compare):
    def banner(version, threads):
        facts = [f"oneDNN v{version} (commit N/A)", f"cpu,runtime:TBB,nthr:{threads}"]
        return "".join(f"dnnl_verbose,info,{fact}\n" for fact in facts).encode()

    churn = line(9, impl="ref:any") + line(1, operation="create:cache_miss")
    code, result = compare(banner("3.1.0", 8) + line() * 50, banner("3.2.0", 1) + churn * 50)
    assert (code, result["ops"][0]["causes"]) == (1, ["fell back to a reference kernel: brg:avx2 -> ref:any"])
    assert [text.split(":")[0] for text in result["differences"]] == [
        "onednn threads",
        "onednn library version",
        "onednn kernel cache misses",
    ]


def test_new_reorders_are_lost_time_unless_they_came_with_new_shapes(compare):
    reorder = line(2, op="reorder", shape="16x32")
    code, result = compare(line() * 50, (line() + reorder) * 50)
    assert (code, result["ops"][0]["causes"], result["ops"][0]["lost_seconds"]) == (1, ["new reorders"], 0.1)
    assert compare(line() * 50, line() * 500 + (line(2, shape="4x4:4x4") + reorder) * 50)[0] == 0


def test_names_stay_text_in_markdown(tmp_path):
    for name, time in [("old", 1), ("new", 2)]:
        (tmp_path / name).write_bytes(line(time, op="<b>|[a](b)") * 20)
    result = run("compare", tmp_path / "old", tmp_path / "new", "--format", "Markdown")
    assert r"| \<b\>\|\[a\](b) |" in result.stdout
    assert "<b>" not in result.stdout


def test_kernels_that_old_lacks_are_named_and_a_new_reference_kernel_fails(compare):
    code, result = compare(line(2) * 50, (line(2) + line(1, op="softmax", shape="8")) * 50)
    assert (code, "softmax's kernels with 33%" in result["differences"][0]) == (0, True)
    code, result = compare(line(2) * 50, (line(2) + line(1, op="softmax", shape="8", impl="ref:any")) * 50)
    assert (code, result["ops"][0]["causes"]) == (1, ["a new reference kernel: ref:any"])


def test_page_faults_do_not_excuse_every_shape_of_an_op(compare):
    shapes = [f"{batch}x48x32x32" for batch in (2, 4, 8, 16)]
    old, new = (
        (line(3) + b"".join(line(time, op="eltwise", shape=s) for s in shapes)) * 50 for time in (0.2, 0.5)
    )
    assert compare(old, new)[0] == 1


def test_the_served_baseline_tells_how_its_times_were_learned(harness):
    for name in ("good", "isa-avx2"):
        append(harness.log, recording(name))
        harness.scrape()
    learned = harness.start().engine.baseline()
    assert "AVX-512" in learned.runtimes["onednn"].isa
    assert {entry.impl for entry in learned.kernels if entry.op == "convolution"} == {"jit:avx512_core"}


def test_a_baseline_may_be_piped_or_gzipped_and_no_input_is_overwritten(tmp_path):
    packed = gzip.compress(run("baseline", GOOD).stdout_bytes)
    assert run("compare", "-", DATA / "regression/isa-avx2.log.gz", input=packed).exit_code == 1
    assert run("compare", "-", GOOD, input=recording("good")).exit_code == 0
    (log := tmp_path / "v.log").write_bytes(line() * 20)
    assert [run(command, log, "-o", log).exit_code for command in ("baseline", "report", "timeline")] == [
        2
    ] * 3
    assert log.read_bytes() == line() * 20


def test_a_bigger_batch_in_a_libnd4j_report_is_another_kernel(compare):
    text = (DATA / "nd4j/graph_two_reports.log").read_bytes()
    assert compare(text, text)[0] == 0
    assert compare(text, re.sub(rb"(\[\d, )\d+", rb"\g<1>999", text))[1]["verdict"] == "could not compare"
