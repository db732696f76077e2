"""Verdicts on runs that are recorded now."""

import json
from itertools import combinations

import pytest

from tests.e2e.runtimes import SSE41, run_onnxruntime, run_torch
from tests.support import append, run, slowdown

pytestmark = pytest.mark.e2e


def compared(old, new):
    return json.loads(run("compare", old, new, "--format", "json").stdout)


def verdict(old, new):
    return compared(old, new)["verdict"]


@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_unchanged_shifted_and_slower_runs(tmp_path, harness, runtime):
    def record(name, batches=(2, 2, 8), slow=False):
        options = ["--batches", *batches]
        if runtime == "torch":
            return run_torch(tmp_path / name, *options, "--requests", 240, env=SSE41 if slow else None)
        return run_onnxruntime(tmp_path / name, *options, "--requests", 2000, *["--no-prepacking"] * slow)

    def calmest(name, *options, of):
        """This machine has neighbours too, and a run that they hold up is rightly called slower."""
        paths = [record(f"{name}{number}", *options) for number in range(of)]
        return sorted(paths, key=lambda path: compared(path, path)["new"]["seconds"])

    unchanged = calmest("same", of=5)[:3]
    assert [verdict(*pair) for pair in combinations(unchanged, 2)] == ["no regression"] * 3
    op = "convolution" if runtime == "torch" else "Gemm"
    append(harness.folder / "first", unchanged[0].read_bytes())
    for name, batches, slow in [
        ("shift", [2, 8, 8, 8, 8], False),
        ("slow", [2, 8], True),
        ("small", [2], True),
    ]:
        before, path = harness.scrape(), calmest(name, batches, slow, of=1 if slow else 2)[0]
        assert verdict(unchanged[1], path) == ("regression" if slow else "no regression")
        append(harness.folder / name, path.read_bytes())
        assert (slowdown(harness.scrape(), before, op=op) > 1.3) == slow
