"""Input for the benchmarks, grown from real recordings."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from pathlib import Path

from tests.support import DATA

CRI_PREFIX = b"2027-01-02T07:10:14.586804315Z stdout F "


def _recorded(name, marker):
    return [line for line in (DATA / name).read_bytes().splitlines(keepends=True) if marker in line]


def _retimed(line, milliseconds):
    return b"%b,%g\n" % (line.rpartition(b",")[0], milliseconds)


def real():
    """ResNet-18's lines. Each time is scattered by a few percent and rounded as the library's clock does."""
    rng = random.Random(1)
    for line in cycle(_recorded("onednn/v3.12-torch-resnet18.log", b",exec,")):
        microseconds = round(float(line.rpartition(b",")[2]) * 1000 * rng.lognormvariate(0, 0.05))
        yield _retimed(line, round(microseconds * 4.096) / 4096)


def varying_times():
    rng = random.Random(2)
    return (_retimed(line, 10 ** rng.uniform(-3, 3)) for line in real())


def timestamps():
    for number, line in enumerate(real()):
        yield line.replace(b"v1,", b"v1,%.6f," % (1798873485936 + number * 0.337), 1)


def with_batch(line, batch):
    head, shape, time = line.rsplit(b",", 2)
    shape = (
        shape.replace(b"mb1_", b"mb%d_" % batch)
        if shape[:2] == b"mb"
        else b"%d%b" % (batch, shape[shape.index(b"x") :])
    )
    return b",".join((head, shape, time))


def many_shapes():
    """5,000 kernels, in random order."""
    rng, lines, kernels = random.Random(3), list(islice(real(), 79)), {}
    for batch, line in zip(count(1), cycle(lines)):
        kernels[with_batch(line, batch)] = None
        if len(kernels) == 5000:
            break
    kernels = list(kernels)
    while True:
        yield _retimed(rng.choice(kernels), round(rng.lognormvariate(5, 0.3) * 4.096) / 4096)


def new_shapes():
    return (with_batch(line, batch) for batch, line in enumerate(real(), 1))


def mkl():
    """A real transformer's calls. The addresses move, as they do in a real process."""
    rng = random.Random(4)
    for line in cycle(_recorded("mkl/transformer-f32-with-onednn.log", b"GEMM")):
        call, _, tail = line.replace(b",0x56", b",0x%x" % rng.randrange(256)).rpartition(b") ")
        yield b"%b) %.2fus %b" % (call, rng.lognormvariate(5, 0.5), tail.partition(b" ")[2])


def samediff():
    rng = random.Random(5)
    events = [
        json.loads(line.strip(b"[,\n")) for line in _recorded("nd4j/samediff_basic.trace.json", b"},\n")
    ]
    for number, event in enumerate(cycle(events)):
        changed = event | {"ts": 5_000_000 + 40 * number, "dur": rng.randrange(500)}
        yield json.dumps(changed, separators=(",", ":")).encode() + b",\n"


def cri():
    return (CRI_PREFIX + line for line in real())


def docker():
    return (
        b'{"log":"%b\\n","stream":"stdout","time":"2027-01-02T07:10:14.586804315Z"}\n' % line[:-1]
        for line in real()
    )


def repeated(name) -> Callable[[], Iterator[bytes]]:
    return lambda: cycle((DATA / name).read_bytes().splitlines(keepends=True))


def write(path: Path, workload, lines):
    with path.open("ab") as file:
        file.writelines(islice(workload(), lines))
    return path
