"""Runs the real models in tests/e2e/workloads."""

import os
import subprocess
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PYTHON = os.environ.get("RUNTIMES_PYTHON", sys.executable)
WORKLOADS = Path(__file__).parent / "workloads"
# Older than any machine that runs PyTorch, so that it is slower on all of them.
SSE41 = {"ONEDNN_MAX_CPU_ISA": "SSE41"}


def start_torch(log, *arguments, env=None):
    with log.open("ab") as output:
        return subprocess.Popen(
            [PYTHON, WORKLOADS / "torch_model.py", *map(str, arguments)],
            stdout=output,
            env=os.environ | {"ONEDNN_VERBOSE": "2", "MKL_VERBOSE": "1"} | (env or {}),
        )


def run_torch(log, *arguments, env=None):
    assert start_torch(log, *arguments, env=env).wait() == 0
    return log


def run_onnxruntime(prefix, *arguments):
    command = [PYTHON, WORKLOADS / "ort_model.py", prefix, *map(str, arguments)]
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
