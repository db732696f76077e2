"""The baseline file: what each kernel normally takes, and how it ran."""

import io
import math
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.errors import UserError
from sidecar.model.records import RuntimeInfo, clean
from sidecar.store.kernel_table import KernelId, KernelTotals
from sidecar.store.totals import Store

FORMAT = "opwatch-baseline"
VERSION = 1
MAX_WRITTEN_BYTES = 900_000  # a ConfigMap holds 1 MiB
MAX_READ_BYTES = 8 << 20

Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class KernelBaseline(Struct, omit_defaults=True):
    runtime: str
    device: str
    op: str
    kernel: str
    mean_seconds: Seconds
    samples: Count = 0  # executions behind the mean: after warm-up, outliers cut down
    executions: Count = 0  # all that were seen
    seconds: Seconds = 0  # and their time, untrimmed
    stdev_seconds: Seconds | None = None  # unknown for reports of means
    fastest_seconds: Seconds | None = None
    moved_bytes: Annotated[float, Meta(ge=0)] = 0  # by a oneDNN kernel on a CPU that computes next to nothing
    impl: str = ""
    tick_seconds: Seconds = 1e-6

    def __post_init__(self) -> None:
        names = (self.runtime, self.device, self.op, self.kernel, self.impl)
        self.runtime, self.device, self.op, self.kernel, self.impl = map(clean, names)

    @property
    def id(self) -> KernelId:
        return self.runtime, self.device, self.op, self.kernel


class Environment(Struct, omit_defaults=True):
    """What may explain a change in one runtime."""

    version: str = ""
    isa: str = ""
    threads: str = ""
    executions: Count = 0
    seconds: Seconds = 0  # of all ops, also those without a baseline
    cache_misses: Count = 0
    compile_seconds: Seconds = 0

    def __post_init__(self) -> None:
        self.version, self.isa, self.threads = map(clean, (self.version, self.isa, self.threads))


class Baseline(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    runtimes: dict[str, Environment] = {}
    kernels: list[KernelBaseline] = []


class _Version(Struct):
    format: str
    version: int


def from_store(store: Store, kernels: Iterable[KernelTotals], banners: Iterable[RuntimeInfo]) -> Baseline:
    """Costliest first. Where sources share a kernel, the one that spent most time in it speaks."""
    entries: dict[KernelId, KernelBaseline] = {}
    for totals in sorted(kernels, key=lambda totals: -totals.seconds):
        if totals.learned_count:
            entries.setdefault(totals.id, _entry(totals))
    info = {banner.runtime: banner for banner in banners}
    runtimes: dict[str, Environment] = {}
    for op in store.ops.totals.values():
        banner = info.get(op.key[1], RuntimeInfo(""))
        environment = runtimes.setdefault(op.key[1], Environment(banner.version, banner.isa, banner.threads))
        environment.executions += op.count
        environment.seconds += op.self_seconds
        environment.cache_misses += op.compiles.get("miss", 0)
        environment.compile_seconds += op.compile_seconds
    return Baseline(runtimes=runtimes, kernels=list(entries.values()))


def encode(baseline: Baseline) -> bytes:
    """JSON with a kernel a line, so that it reads and diffs well. The cheapest go if space runs out."""
    rows, size = [], 0
    for entry in baseline.kernels:
        row = b"    " + msgspec.json.encode(entry)
        if (size := size + len(row) + 2) > MAX_WRITTEN_BYTES:
            break
        rows.append(row)
    frame = msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(baseline, kernels=[])))
    return b"%b[\n%b\n  ]\n}\n" % (frame.rpartition(b"[]")[0], b",\n".join(rows))


def is_baseline(head: bytes) -> bool:
    return f'"{FORMAT}"'.encode() in head


def load(path: str) -> Baseline:
    try:
        with open(path, "rb") as file:
            return read(file, path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read(file: io.BufferedIOBase, path: str) -> Baseline:
    try:
        text = file.read(MAX_READ_BYTES + 1).decode("utf-8-sig")
        if len(text) > MAX_READ_BYTES:
            raise UserError(f"{path}: a baseline file may have at most {MAX_READ_BYTES} bytes")
        found = msgspec.json.decode(text, type=_Version)
        if found.format != FORMAT or found.version != VERSION:
            raise UserError(f"{path}: this release reads {FORMAT} version {VERSION}, not {found.version}")
        return msgspec.json.decode(text, type=Baseline)
    except (ValueError, EOFError, RecursionError) as error:
        raise UserError(f"{path}: not a baseline file: {error}") from None


def _entry(totals: KernelTotals) -> KernelBaseline:
    mean, kernel = totals.learned_mean, totals.kernel
    variance = max(0, totals.learned_squares / totals.learned_count - mean**2)
    stdev = _rounded(math.sqrt(variance)) if totals.learned_squares else None
    return KernelBaseline(
        *totals.id,
        _rounded(mean),
        totals.learned_count,
        totals.count,
        _rounded(totals.seconds),
        stdev,
        None if stdev is None else _rounded(totals.learned_fastest),
        kernel.tensor_bytes if (kernel.runtime, kernel.device, kernel.flops) == ("onednn", "cpu", 0) else 0,
        " and ".join(totals.impls) or kernel.impl,
        kernel.tick_seconds,
    )


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.5g}")
