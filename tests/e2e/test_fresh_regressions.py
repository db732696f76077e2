"""Verdicts on runs that are recorded now."""

import json
from itertools import combinations

import pytest

from tests.e2e.runtimes import SSE41, in_turns, start_onnxruntime, start_torch
from tests.support import append, run, slowdown

pytestmark = pytest.mark.e2e


# By name: the batch sizes, and whether the run is made slower.
RUNS = {
    **dict.fromkeys(("first", "second", "third"), ((2, 2, 8), False)),
    "shift": ((2, 8, 8, 8, 8), False),
    "slow": ((2, 8), True),
    "small": ((2,), True),
}


def record(folder, runtime):
    """In turns, since a run that the machine's neighbours hold up is rightly called slower."""
    runs = []
    for name, (batches, slow) in RUNS.items():
        arguments = [folder / name, "--batches", *batches, "--requests"]
        if runtime == "torch":
            runs.append(([*arguments, 360], SSE41 if slow else {}))
        else:
            runs.append(([*arguments, 4000, *["--no-prepacking"] * slow], {}))
    in_turns(start_torch if runtime == "torch" else start_onnxruntime, runs)


@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_unchanged_shifted_and_slower_runs(tmp_path, harness, runtime):
    def check(old, new):
        result = json.loads(run("compare", tmp_path / old, tmp_path / new, "--format", "json").stdout)
        assert result["verdict"] == ("regression" if RUNS[new][1] else "no regression"), (old, new, result)

    record(tmp_path, runtime)
    for pair in combinations(("first", "second", "third"), 2):
        check(*pair)
    op = "convolution" if runtime == "torch" else "Gemm"
    append(harness.folder / "first", (tmp_path / "first").read_bytes())
    for name in ("shift", "slow", "small"):
        check("second", name)
        before = harness.scrape()
        append(harness.folder / name, (tmp_path / name).read_bytes())
        assert (slowdown(harness.scrape(), before, op=op) > 1.3) == RUNS[name][1]
