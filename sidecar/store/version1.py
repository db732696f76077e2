"""Migrates what format version 1 held about kernels: baseline files, and the kernel rows of a state file."""

import math
import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from sidecar.model.records import Kernel, RuntimeInfo, clean
from sidecar.store.kernel_table import KernelTotals
from sidecar.store.profiles import Creations, Profile, Times

Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]

# These runtimes' kernel names began with the node, which is now the layer.
_NODE_AND_SHAPE = {
    **dict.fromkeys(("onnxruntime", "tensorflow"), re.compile(r"(.*?)(?: (\(?\w*\[.*))?")),
    "nd4j": re.compile(r"(.*?)(?: ((?:[\dx,]|scalar)+))?"),
    "pplnn": re.compile(r"(.*)()"),
}


class _BaselineKernel(Struct):
    runtime: str
    device: str
    op: str
    kernel: str
    mean_seconds: Seconds
    samples: Count = 0
    executions: Count = 0
    stdev_seconds: Seconds | None = None
    moved_bytes: Annotated[float, Meta(ge=0, le=1e30)] = 0
    impl: str = ""
    tick_seconds: Seconds = 1e-6


class _Environment(Struct):
    version: str = ""
    isa: str = ""
    threads: str = ""
    cache_misses: Count = 0
    compile_seconds: Seconds = 0


class _Baseline(Struct):
    runtimes: dict[str, _Environment] = {}
    kernels: list[_BaselineKernel] = []


class StateKernel(Struct, array_like=True):
    source: str
    kernel: Kernel
    count: int = 0
    seconds: float = 0
    cost: float = 0
    nested_seconds: float = 0
    usual_seconds: float = 0
    learned_count: int = 0
    learned_seconds: float = 0
    learned_squares: float = 0
    learned_fastest: float = 0
    impls: tuple[str, ...] = ()
    slowdown: float = 0
    shown_at: float = 0

    def totals(self, now: float) -> KernelTotals:
        sums = self.count, self.seconds, self.cost, self.nested_seconds
        return KernelTotals(self.source, _with_layer(self.kernel), *sums, self.shown_at, now)

    def teach(self, baseline: Profile) -> None:
        if self.learned_count:
            mean = self.learned_seconds / self.learned_count
            stdev = math.sqrt(max(0, self.learned_squares / self.learned_count - mean**2))
            kernel, impls = _with_layer(self.kernel), self.impls or (self.kernel.impl,)
            _add(baseline, kernel, impls, self.learned_count, mean, stdev if self.learned_squares else None)


def read_baseline(text: str) -> Profile:
    file, profile = msgspec.json.decode(text, type=_Baseline), Profile()
    devices = {entry.runtime: entry.device for entry in file.kernels}
    for name, was in file.runtimes.items():
        profile.runtimes[clean(name)] = RuntimeInfo(*map(clean, (name, was.version, was.isa, was.threads)))
        if was.cache_misses:
            profile.add_creations(
                (name, devices.get(name, "cpu")), Creations(was.cache_misses, was.compile_seconds)
            )
    for entry in file.kernels:
        names = clean(entry.runtime), clean(entry.device), entry.op, "", entry.kernel
        kernel = _with_layer(Kernel(*names, 0, entry.moved_bytes, tick_seconds=entry.tick_seconds or 1e-6))
        count = entry.executions or entry.samples or 1
        _add(
            profile, kernel, tuple(entry.impl.split(" and ")), count, entry.mean_seconds, entry.stdev_seconds
        )
    return profile


def _add(
    profile: Profile, kernel: Kernel, impls: tuple[str, ...], count: int, mean: float, stdev: float | None
) -> None:
    """Version 1 did not say how a kernel's executions were spread over its implementations."""
    for index, impl in enumerate(impls):
        share = max(1, (count + index) // len(impls))
        profile.add(replace(kernel, impl=impl), Times.from_moments(share, mean, stdev))


def _with_layer(kernel: Kernel) -> Kernel:
    pattern = _NODE_AND_SHAPE.get(kernel.runtime)
    match = pattern.fullmatch(kernel.shape) if pattern else None
    return replace(kernel, layer=match[1], shape=match[2] or "") if match and match[1] else kernel
