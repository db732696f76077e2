"""Runs the real models in tests/e2e/workloads."""

import os
import socket
import subprocess
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PYTHON = os.environ.get("RUNTIMES_PYTHON", sys.executable)
WORKLOADS = Path(__file__).parent / "workloads"
# Older than any machine that runs PyTorch, so that it is slower on all of them.
SSE41 = {"ONEDNN_MAX_CPU_ISA": "SSE41"}


def start_torch(log, *arguments, env=None, stdin=None):
    with log.open("ab") as output:
        return subprocess.Popen(
            [PYTHON, WORKLOADS / "torch_model.py", *map(str, arguments)],
            stdin=stdin,
            stdout=output,
            env=os.environ | {"ONEDNN_VERBOSE": "2", "MKL_VERBOSE": "1"} | (env or {}),
        )


def run_torch(log, *arguments, env=None):
    assert start_torch(log, *arguments, env=env).wait() == 0
    return log


def start_onnxruntime(profile, *arguments, env=None, stdin=None):
    command = [PYTHON, WORKLOADS / "ort_model.py", profile, *map(str, arguments)]
    return subprocess.Popen(command, stdin=stdin, env=os.environ | (env or {}))


def in_turns(start, runs):
    """Runs models side by side, a few requests at a time. A run is its arguments and its environment."""
    models, waiting = [], []
    for arguments, env in runs:
        ours, theirs = socket.socketpair()
        with theirs:
            models.append(start(*arguments, env=env | {"TAKES_TURNS": "1"}, stdin=theirs))
        waiting.append(ours)
    for one in waiting:
        one.recv(1)
    while waiting:
        (one := waiting.pop(0)).send(b".")
        if one.recv(1):
            waiting.append(one)
        else:
            one.close()
    assert not any(model.wait() for model in models)
