"""Real ONNX Runtime and PyTorch processes write profiles while a daemon watches."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e


def run_workload(script, folder):
    python = os.environ.get("RUNTIMES_PYTHON", sys.executable)
    command = [python, Path(__file__).parent / "workloads" / script, folder]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, f"{python} needs torch, onnxruntime, onnx and numpy:\n{result.stderr}"
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "profiles").mkdir()
    return tmp_path / "profiles"


def test_onnxruntime(serve, folder):
    daemon = serve(folder)
    run_workload("ort_profile.py", folder)
    scrape = daemon.scrape_until(lambda scrape: scrape.sum("opwatch_profiles_read_total") == 2)

    seconds = Counter()
    for path in folder.iterdir():
        for event in json.loads(path.read_text()):
            if event["name"].endswith(("_kernel_time", "model_run")):
                seconds[event["args"].get("op_name", "run")] += event["dur"] / 1e6
    assert scrape.sum("inference_runs_total") == 80
    assert scrape.sum("inference_run_seconds_total") == pytest.approx(seconds.pop("run"))
    assert scrape.by("op", "inference_op_duration_seconds_sum") == pytest.approx(seconds)
    counts = scrape.by("op", "inference_op_executions_total", impl="CPUExecutionProvider")
    assert [counts[op] for op in ("Loop", "If", "MatMul", "Relu", "Tanh")] == [80, 240, 240, 80, 160]
    # Everything else runs inside the loop. A self time that rounding takes below zero is kept at zero.
    assert scrape.seconds == pytest.approx(seconds["Loop"] + seconds["Softmax"], rel=0.01)
    assert scrape.by("kernel", "inference_kernel_executions_total", op="Softmax") == {
        "softmax f32[8x64]->f32[8x64]": 40,
        "softmax f32[32x64]->f32[32x64]": 40,
    }
    assert scrape.sum("inference_op_tensor_bytes_total", op="Softmax") == 40 * (8 + 32) * 64 * 4 * 2
    assert scrape.sum("inference_allocator_bytes", kind="peak") > 0
    assert scrape.rejected == {}


def test_pytorch(serve, folder):
    daemon = serve(folder)
    truth = json.loads(run_workload("torch_profile.py", folder).splitlines()[-1])
    scrape = daemon.scrape_until(lambda scrape: scrape.sum("opwatch_profiles_read_total") == truth["files"])

    for field, metric in [
        ("count", "inference_op_executions_total"),
        ("seconds", "inference_op_duration_seconds_sum"),
        ("self_seconds", "inference_op_self_seconds_total"),
    ]:
        wanted = {op: figures[field] for op, figures in truth["ops"].items()}
        assert scrape.by("op", metric) == pytest.approx(wanted, rel=1e-9, abs=1e-10)
    assert scrape.sum("inference_op_flops_total") == truth["flops"]
    assert scrape.sum("inference_allocator_bytes", allocator="cpu", kind="peak") > 0
    assert scrape.rejected == {}
