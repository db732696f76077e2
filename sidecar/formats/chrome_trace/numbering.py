"""Numbers the kernels of one trace, within limits."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from sidecar.model.datatypes import short_name
from sidecar.model.records import ANNOTATION, OTHER, Kernel

MAX_SHAPED_KERNELS = 40_000  # later ones lose their layer and shape, unless they are costly
MAX_SIZED_KERNELS = 60_000  # later ones lose their sizes too
MAX_NAMES = 2_000  # of ops on each device, and of annotations; later ones become OTHER
MAX_MEMO_BYTES = 12 << 20
_MEMO_ENTRY_BYTES = 400

_MANGLED_PART = re.compile(r"\d{1,3}")

Key = tuple[str | bytes | int, ...]


class KernelNumbers:
    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        # The key is an event's fields as they were written, so that each kernel is worked out once.
        self.memo: dict[Key, int] = {}
        self._memo_bytes = 0
        self._numbers: dict[Kernel, int] = {}
        self._names: set[tuple[str, str, str]] = set()
        self._name_counts = Counter[tuple[str, bool]]()

    @property
    def keeps_shapes(self) -> bool:
        return len(self.kernels) < MAX_SHAPED_KERNELS

    def number(self, kernel: Kernel, is_costly: bool = False) -> int:
        if (number := self._numbers.get(kernel)) is None:
            kernel = self._within_limits(kernel, is_costly)
            if (number := self._numbers.setdefault(kernel, len(self.kernels))) == len(self.kernels):
                self.kernels.append(kernel)
        return number

    def remember(self, key: Key, kernel: Kernel, is_costly: bool = False) -> int:
        if self._memo_bytes > MAX_MEMO_BYTES:
            self.memo.clear()
            self._memo_bytes = 0
        self._memo_bytes += _MEMO_ENTRY_BYTES + sum([len(part) for part in key if not isinstance(part, int)])
        self.memo[key] = number = self.number(kernel, is_costly)
        return number

    def _within_limits(self, kernel: Kernel, is_costly: bool) -> Kernel:
        if (name := (kernel.device, kernel.op, kernel.impl)) not in self._names:
            is_annotation = kernel.impl == ANNOTATION
            if self._name_counts[kernel.device, is_annotation] >= MAX_NAMES:
                return Kernel(kernel.runtime, kernel.device, OTHER, ANNOTATION if is_annotation else "")
            self._name_counts[kernel.device, is_annotation] += 1
            self._names.add(name)
        if not self.keeps_shapes and not (is_costly and len(self.kernels) < MAX_SIZED_KERNELS):
            kernel = replace(kernel, shape="", layer="")
        if len(self.kernels) >= MAX_SIZED_KERNELS and kernel not in self._numbers:
            kernel = without_sizes(kernel)
        return kernel


def without_sizes(kernel: Kernel) -> Kernel:
    return replace(kernel, flops=0, tensor_bytes=0, memory=(), weight_bytes=None)


def tensor_text(type: str, dimensions: Iterable[object]) -> str:
    return f"{short_name(type)}[{'x'.join(map(str, dimensions))}]"


def gpu_kernel(runtime: str, name: str, launched_by: str, device: str = "gpu") -> Kernel:
    """A kernel counts under the op that launched it, or under its own name if that op is unknown."""
    short = _short_name(name[:1000])
    return Kernel(runtime, device, launched_by, short) if launched_by else Kernel(runtime, device, short)


@lru_cache(1024)
def _short_name(name: str) -> str:
    """The function, without its template arguments, parameters and tuning suffix."""
    if name.startswith(("Memcpy", "Memset")):
        return name
    if name.startswith("_Z"):
        return "::".join(_mangled_parts(name)) or name
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "").replace("at::native::", "")
    if name.startswith("Cijk_"):  # rocBLAS spells out 400 characters of tuning
        name = name.partition("_MI")[0]
    name = re.sub(r"^cutlass::Kernel2?<", "", name)  # a launcher, whose argument is the kernel
    return re.split(r"[<>(]", name, maxsplit=1)[0].strip() or name or "unnamed"


def _mangled_parts(name: str) -> Iterable[str]:
    position = 3 if name.startswith(("_ZN", "_ZL")) else 2
    while length := _MANGLED_PART.match(name, position):
        position = length.end() + int(length[0])
        yield name[length.end() : position]
