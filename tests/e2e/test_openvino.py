"""The real benchmark_app writes one run in every form, and each command counts it once."""

import os
import re
import subprocess

import pytest

from tests.e2e.runtimes import PYTHON, WORKLOADS
from tests.support import report, run

pytestmark = pytest.mark.e2e

LONG_NAME = "/backbone/layer1/block0/conv"


def benchmark(folder, *options, env=None):
    """The model lies among the outputs, as it often does."""
    folder.mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if "DNN" not in name} | (env or {})
    command = [PYTHON, WORKLOADS / "openvino_benchmark.py", folder / "model.xml", "-d", "CPU", "-niter", "40"]
    options = ["-hint", "none", "-infer_precision", "f32", "-report_folder", folder, *options]
    with (folder / "benchmark.log").open("wb") as log:
        subprocess.run([*command, *options], stdout=log, env=environment, check=True, timeout=60)
    totals = re.findall(r"Total time: +(\S+) milliseconds", (folder / "benchmark.log").read_text())
    return [float(total) / 1000 for total in totals]


def seconds(path):
    return sum(row["seconds"] for row in report(path)["ops"])


def test_text_csv_and_graph_of_one_run_count_once(serve, tmp_path):
    (folder := tmp_path / "run").mkdir()
    daemon = serve(folder, "--reclaim")
    outputs = ["-pc", "-report_type", "detailed_counters", "-exec_graph_path", folder / "graph.xml"]
    total, *_ = benchmark(folder, "-nstreams", "1", "-nireq", "3", *outputs)

    def is_done(scrape):
        files = scrape.sum("opwatch_profiles_read_total") + scrape.sum("opwatch_profiles_duplicate_total")
        return files == 2 and scrape.count

    scrape = daemon.scrape_until(is_done)
    assert scrape.sum("inference_op_executions_total", runtime="openvino", op="Convolution") == 2
    assert scrape.seconds == pytest.approx(total)
    assert scrape.rejected == {}
    assert (folder / "model.xml").exists()


def test_the_files_of_a_run_on_two_streams_count_once_without_its_log(tmp_path):
    outputs = [
        "-pcsort",
        "sort",
        "-report_type",
        "average_counters",
        "-exec_graph_path",
        tmp_path / "graph.xml",
    ]
    benchmark(tmp_path, "-nstreams", "2", "-nireq", "4", *outputs)
    (tmp_path / "benchmark.log").unlink()
    assert len(list(tmp_path.glob("benchmark_*_report.csv"))) == 2
    assert [row["count"] for row in report(tmp_path)["ops"] if row["op"] == "Convolution"] == [2]


def test_every_form_gives_the_printed_time_and_an_older_instruction_set_is_a_regression(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    outputs = ["-pcsort", "sort", "-report_type", "detailed_counters", "-json_stats"]
    totals = benchmark(old, "-nstreams", "1", "-nireq", "2", *outputs, "-exec_graph_path", old / "graph.xml")
    for path in (old / "benchmark.log", old / "benchmark_detailed_counters_report.json"):
        assert seconds(path) == pytest.approx(sum(totals) / len(totals))
    for path in (old / "graph.xml", old / "benchmark_sorted_report.json", old):
        assert seconds(path) in map(pytest.approx, totals)
    names = [row["kernel"] for row in report("--by", "kernel", old)["ops"]]
    assert any(name.startswith(f"{LONG_NAME} f32[1x32x64x64]") for name in names)

    benchmark(new, "-nstreams", "1", "-pc", env={"ONEDNN_MAX_CPU_ISA": "SSE41"})
    benchmark(old, "-nstreams", "1", "-pc")
    assert run("compare", old / "benchmark.log", old / "benchmark.log").exit_code == 0
    result = run("compare", old / "benchmark.log", new / "benchmark.log")
    assert result.exit_code == 1
    assert "cause: implementation" in result.output
