"""From a oneMKL routine and its arguments to a kernel: its name, FLOPs and bytes."""

import re
from itertools import dropwhile
from typing import NamedTuple

from sidecar.model.datatypes import BLAS_TYPES, COMPLEX_TYPES, element_bytes, short_name
from sidecar.model.records import Kernel

_NAME = re.compile(r"(?P<namespace>[\w:]*::)?(?P<routine>[\w:]+)(?:\[(?P<types>[^\]]*)\])?\(")
# `SGEMM`, or `GEMM_BF16BF16F32` with the types of both factors and of the result.
_PRODUCT = re.compile(
    r"(?P<letter>[HSDCZ]?)(?P<operation>GEMM|GEMV|DOT)"
    r"(?:_(?P<types>(?:(?:BF|[FSU])\d+){3}))?(?:_COMPUTE|_BATCH_STRIDED)?"
)
_TYPE = re.compile(r"[a-z]+\d+")
_DIMENSION = re.compile(r"[0-9]{1,10}")
# MKL_CBWR fixes a code branch, which is often slower. A GPU's compute mode trades precision for speed.
_IMPL = re.compile(rb"CNR:(?!OFF)[A-Z0-9_,]{1,30}|mode:(?!standard)[a-z0-9_]{1,30}")
_GPU = re.compile(rb"\bGPU\d")


class Call(NamedTuple):
    """What stays the same between calls. Arrays print as addresses, which do not."""

    leading: bytes  # the routine, and the arguments that tell its size
    tail: bytes  # the words around the time: threads, code branch, and the device if it is a GPU
    batch: bytes | None = None  # the last argument of a strided batch; empty if it was cut off


def kernel_of(call: Call) -> Kernel:
    text, impl = call.leading.decode(), _IMPL.search(call.tail)
    name = _NAME.match(text)
    assert name  # the grammar of a line has checked it
    routine, text = name["routine"], text[name.end() :].removesuffix("desc:").rstrip(",)")
    names = ("mkl", "gpu" if _GPU.search(call.tail) else "cpu", routine, impl[0].decode() if impl else "")
    if routine == "FFT":
        return Kernel(*names, re.sub(r",tLim:\d+", "", text))  # the thread limit does not change the work
    arguments = _sycl_arguments(text) if name["namespace"] else text.upper().split(",")
    dims = [int(word) for word in arguments if _DIMENSION.fullmatch(word)]
    batch = "1" if call.batch is None else call.batch.decode()
    if not dims or not _DIMENSION.fullmatch(batch):
        return Kernel(*names)  # most batched calls print their sizes as addresses
    types = [short_name(type) for type in name["types"].split(",")] if name["types"] else []
    words = [":".join(types), ",".join(arguments), f"batch{batch}" if call.batch else ""]
    flops, size = (float(int(batch) * amount) for amount in _work(routine.upper(), types, dims))
    return Kernel(*names, " ".join(filter(None, words)), flops, size, (("total", size),) if size else ())


def _sycl_arguments(text: str) -> list[str]:
    """Leave out the gaps where addresses stood, and the compute modes that follow the last number."""
    last_first = dropwhile(lambda word: not word.isdecimal(), reversed(text.split(",")))
    return [word for word in last_first if word][::-1]


def _work(routine: str, types: list[str], dims: list[int]) -> tuple[float, float]:
    """The FLOPs and tensor bytes of a product, or zeros for any other routine."""
    if not (product := _PRODUCT.fullmatch(routine)):
        return 0, 0
    match product["operation"], dims:
        case "GEMM", [m, n, k, *_]:
            multiply_adds, elements = m * n * k, (m * k, k * n, m * n)
        case "GEMV", [m, n, *_]:
            multiply_adds, elements = m * n, (m * n, n, m)
        case "DOT", [n, *_]:
            multiply_adds, elements = n, (n, n, 0)
        case _:
            return 0, 0
    types = (
        types or _TYPE.findall((product["types"] or "").lower()) or [BLAS_TYPES.get(product["letter"], "")]
    )
    sizes = [element_bytes(type) for type in (types[0], types[:2][-1], types[:3][-1])]
    if not all(sizes):
        return 0, 0
    flops = multiply_adds * (8 if types[0] in COMPLEX_TYPES else 2)
    return flops, sum(count * size for count, size in zip(elements, sizes, strict=True))
