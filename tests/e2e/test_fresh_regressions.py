"""Verdicts on runs that are recorded now."""

import json
from itertools import combinations

import pytest

from tests.e2e.runtimes import SSE41, run_onnxruntime, run_torch
from tests.support import append, run, slowdown

pytestmark = pytest.mark.e2e


def verdict(old, new):
    return json.loads(run("compare", old, new, "--format", "json").stdout)["verdict"]


@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_unchanged_shifted_and_slower_runs(tmp_path, harness, runtime):
    def record(name, batches=(2, 2, 8), slow=False):
        options = ["--batches", *batches]
        if runtime == "torch":
            return run_torch(tmp_path / name, *options, "--requests", 240, env=SSE41 if slow else None)
        return run_onnxruntime(tmp_path / name, *options, "--requests", 2000, *["--no-prepacking"] * slow)

    unchanged = [record(f"same{number}") for number in range(5)]
    assert [verdict(*pair) for pair in combinations(unchanged, 2)] == ["no regression"] * 10
    op = "convolution" if runtime == "torch" else "Gemm"
    append(harness.folder / "first", unchanged[0].read_bytes())
    for name, batches, slow in [
        ("shift", [2, 8, 8, 8, 8], False),
        ("slow", [2, 8], True),
        ("small", [2], True),
    ]:
        before, path = harness.scrape(), record(name, batches, slow)
        assert verdict(unchanged[0], path) == ("regression" if slow else "no regression")
        append(harness.folder / name, path.read_bytes())
        assert (slowdown(harness.scrape(), before, op=op) > 1.3) == slow
