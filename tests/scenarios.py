"""Pairs of runs with a known truth. Every place that gives a verdict is tested on this one table."""

import gzip
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support import DATA, line

SAMPLES = Path(os.environ["SAMPLES_DIR"]).resolve() if os.environ.get("SAMPLES_DIR") else None
FINE, SLOWER, UNSEEN = "no regression", "regression", "could not compare"
PAGE, WARNING, STALLS = "OpwatchSlowdown", "OpwatchSmallSlowdown", "OpwatchStalls"


class Scenario(NamedTuple):
    old: Callable[[], bytes]
    new: Callable[[], bytes]
    verdict: str
    cause: str | None = None
    ratio: float | None = None  # of the whole model; met within 10%
    alert: str | None = None
    pinned: bool = False  # too short to learn from


def recorded(path):
    return lambda: gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def cnn(name):
    return recorded(DATA / f"regression/{name}.log.gz")


def served(request, requests=300, before=b""):
    """`request` takes its number, and a function that scatters a time by a few percent."""

    def log():
        rng = random.Random(request.__code__.co_firstlineno)
        return before + b"".join(
            request(n, lambda time: f"{time * rng.gauss(1, 0.03):.5f}") for n in range(requests)
        )

    return log


def layers(scatter, speed=1, rows=16, **options):
    """Three matrix products of 1, 2 and 4 ms for 16 rows, after a fixed 20 µs each."""
    return b"".join(
        line(scatter(speed * (0.02 + rows * width / 4096)), shape=f"{rows}x256:256x{width}", **options)
        for width in (256, 512, 1024)
    )


def banner(threads=4, version="3.9.1"):
    facts = [f"oneDNN v{version} (commit N/A)", f"cpu,runtime:OpenMP,nthr:{threads}"]
    return "".join(f"onednn_verbose,v1,info,{fact}\n" for fact in facts).encode()


def graph(inner):
    """The partition's line follows its primitives, and includes their time."""
    total = sum(float(text.rpartition(b",")[2]) for text in inner.splitlines())
    tensors = "in0_f32:0:strided:undef:16x256:256s1 out0_f32:1:strided:undef:16x256:256s1"
    fields = f"1,mlp,a;b,,{tensors},fpm:strict,k,dnnl_backend,{total}"
    return inner + f"onednn_verbose,v1,graph,exec,cpu,{fields}\n".encode()


def eltwise(scatter, time, **options):
    return line(scatter(time), op="eltwise", shape="8x48x32x32", **options)


usual = served(lambda n, t: layers(t), before=banner())
lengths = [random.Random(n).randint(8, 40) for n in range(1000)]
varied = served(lambda n, t: layers(t, rows=lengths[n]), 1000)

SCENARIOS = {
    "cnn: unchanged": Scenario(cnn("good"), cnn("good-again"), FINE, ratio=1),
    "cnn: bigger batches": Scenario(cnn("good"), cnn("mix-shift"), FINE, ratio=1),
    "cnn: smaller batches": Scenario(cnn("mix-shift"), cnn("good-again"), FINE, ratio=1),
    "cnn: page faults": Scenario(cnn("few-page-faults"), cnn("many-page-faults"), FINE, ratio=1.31),
    "cnn: AVX2": Scenario(cnn("good"), cnn("isa-avx2"), SLOWER, "implementation", 1.3, PAGE),
    "cnn: AVX2 and small batches": Scenario(
        cnn("good"), cnn("isa-avx2-small-batches"), SLOWER, "implementation", 1.8, PAGE
    ),
    "5% slower": Scenario(usual, served(lambda n, t: layers(t, 1.05), 600), FINE, ratio=1.05),
    "10% slower": Scenario(
        usual, served(lambda n, t: layers(t, 1.1), 600), SLOWER, "unexplained", 1.1, WARNING
    ),
    "faster": Scenario(usual, served(lambda n, t: layers(t, 0.9)), FINE, ratio=0.9),
    "quota of 0.2 cores": Scenario(
        usual, served(lambda n, t: layers(t, 1 + 44 * (n % 10 == 0)), 900), SLOWER, "stalls", 5.4, STALLS
    ),
    "last three quarters slower": Scenario(
        usual, served(lambda n, t: layers(t, 1 + 0.7 * (n >= 30)), 120), SLOWER, None, 1.52, PAGE
    ),
    "every second call slower": Scenario(
        usual, served(lambda n, t: layers(t, 1 + 1.1 * (n % 2))), SLOWER, "stalls", 1.55, STALLS
    ),
    "all but one call slower": Scenario(
        usual, served(lambda n, t: layers(t, 1.55 if n else 1)), SLOWER, "unexplained", 1.55, PAGE
    ),
    "a stall of one second": Scenario(
        usual,
        served(lambda n, t: layers(t) + line(1000, shape="16x256:256x256") * (n == 290)),
        FINE,
        ratio=1.47,
    ),
    "fewer threads": Scenario(
        usual, served(lambda n, t: layers(t, 1.8), before=banner(threads=2)), SLOWER, "threads", 1.8, PAGE
    ),
    "another library version": Scenario(
        usual,
        served(lambda n, t: layers(t, 1.5), before=banner(version="4.0")),
        SLOWER,
        "implementation",
        1.5,
        PAGE,
    ),
    "a short kernel falls back": Scenario(
        served(lambda n, t: layers(t) + line(0.003, op="softmax", shape="8")),
        served(lambda n, t: layers(t) + line(t(12), op="softmax", shape="8", impl="ref:any")),
        *(SLOWER, "implementation", 2.7, PAGE),
    ),
    "new reorders": Scenario(
        usual,
        served(lambda n, t: layers(t) + line(t(14), op="reorder", shape="256x1024")),
        *(SLOWER, "new_work", 3, PAGE),
    ),
    "the same reorder, far more often": Scenario(
        served(lambda n, t: layers(t) + line(t(1), op="reorder", shape="256x1024")),
        served(lambda n, t: layers(t) + line(t(1), op="reorder", shape="256x1024") * 9),
        *(SLOWER, "new_work", 2, PAGE),
    ),
    "a new reference kernel": Scenario(
        usual,
        served(lambda n, t: layers(t) + line(t(7), op="softmax", shape="8", impl="ref:any")),
        *(SLOWER, "new_work", 2, PAGE),
    ),
    "another data type": Scenario(
        usual, served(lambda n, t: layers(t, 3).replace(b"f32", b"bf16")), SLOWER, "new_work", 3, PAGE
    ),
    "eltwise on a new implementation": Scenario(
        served(lambda n, t: layers(t, 0.1) + eltwise(t, 0.7)),
        served(lambda n, t: layers(t, 0.1) + eltwise(t, 2.8, impl="jit:sse41")),
        *(SLOWER, "implementation", 2.5, PAGE),
    ),
    "page faults in eltwise": Scenario(
        served(lambda n, t: layers(t, 0.3) + eltwise(t, 0.4)),
        served(lambda n, t: layers(t, 0.3) + eltwise(t, 1.3)),
        *(FINE, None, 1.36),
    ),
    "graph lines around slower primitives": Scenario(
        served(lambda n, t: graph(layers(t))),
        served(lambda n, t: graph(layers(t, 2))),
        SLOWER,
        "unexplained",
        2,
        PAGE,
    ),
    "graph lines appear around slower primitives": Scenario(
        usual, served(lambda n, t: graph(layers(t, 1.5))), SLOWER, "unexplained", 1.5, PAGE
    ),
    "kernels are created again and again": Scenario(
        usual,
        served(lambda n, t: layers(t, 2, operation="create:cache_miss") + layers(t)),
        *(SLOWER, "creation", 3, PAGE),
    ),
    "new shapes are created once each": Scenario(
        varied,
        served(
            lambda n, t: layers(t, 2, 20 + n, operation="create:cache_miss") + layers(t, rows=20 + n) * 3, 60
        ),
        *(FINE, None, 1),
    ),
    "longer inputs": Scenario(varied, served(lambda n, t: layers(t, rows=4 * lengths[n] + 1)), FINE, ratio=1),
    "shorter inputs": Scenario(varied, served(lambda n, t: layers(t, rows=1 + n % 4)), FINE),
    "slower before a shape is first seen": Scenario(
        varied, served(lambda n, t: layers(t, 2, rows=41 + lengths[n]), 900), SLOWER, "unexplained", 2, PAGE
    ),
    "the work leaves the log": Scenario(
        served(lambda n, t: layers(t) + eltwise(t, 0.05)),
        served(lambda n, t: eltwise(t, 0.05), 900),
        *(UNSEEN, None, None, "OpwatchCannotJudge"),
    ),
    "shapes are not printed": Scenario(
        usual,
        served(lambda n, t: layers(t) + line(t(30), shape="*x4:4x4")),
        UNSEEN,
        alert="OpwatchCannotJudge",
    ),
}

if SAMPLES:
    for name, cause in [("creation-time", "creation"), ("few-executions", "implementation")]:
        sides = (recorded(SAMPLES / f"reported/compare-{name}.{side}.log") for side in ("old", "new"))
        SCENARIOS[f"reported: {name}"] = Scenario(*sides, SLOWER, cause, alert=PAGE, pinned=True)
    TRUTHS = {
        **dict.fromkeys(("same-1", "same-2", "same-3", "other-traffic"), (FINE, None, 1, None)),
        **dict.fromkeys(("old-isa", "old-isa-other-traffic"), (SLOWER, "implementation", None, PAGE)),
        "throttled": (SLOWER, "stalls", 1.67, STALLS),
        "neighbour": (SLOWER, "stalls", 2, STALLS),
        "bf16": (UNSEEN, None, None, "OpwatchCannotJudge"),
    }
    for path in sorted(SAMPLES.glob("verdicts/*/*.log.gz")):
        if truth := TRUTHS.get(name := path.name.removesuffix(".log.gz")):
            good = recorded(path.with_name("good.log.gz"))
            SCENARIOS[f"{path.parent.name}: {name}"] = Scenario(good, recorded(path), *truth)
    # Its one-token steps get faster and its prompts slower, by 10% in all.
    SCENARIOS["distilgpt2: old-isa"] = SCENARIOS["distilgpt2: old-isa"]._replace(alert=WARNING)
