"""The types of tensor elements: their sizes, and how each runtime spells them.

Short names are part of `kernel` labels, so `s32` and `int32` both stay as their runtimes print them.
"""

from collections.abc import Iterable

ELEMENT_BYTES = {
    "c128": 16.0,
    **dict.fromkeys(("f64", "s64", "u64", "int64", "c64"), 8.0),
    **dict.fromkeys(("f32", "s32", "u32", "int32"), 4.0),
    **dict.fromkeys(("f16", "bf16", "s16", "u16", "int16"), 2.0),
    **dict.fromkeys(("s8", "u8", "int8", "uint8", "boolean", "f8_e5m2", "f8_e4m3", "e8m0"), 1.0),
    **dict.fromkeys(("c10::Float8_e4m3fn", "c10::Float8_e4m3fnuz", "c10::Float8_e5m2"), 1.0),
    **dict.fromkeys(("s4", "u4", "f4_e2m1", "f4_e3m0"), 0.5),
}
COMPLEX_TYPES = frozenset({"c64", "c128"})

# The first letter of a BLAS routine.
BLAS_TYPES = {"H": "f16", "S": "f32", "D": "f64", "C": "c64", "Z": "c128"}
# The numbers of XLA's PrimitiveType.
XLA_TYPES = {
    **dict(enumerate(("pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"), 1)),
    15: "c64",
    16: "bf16",
    18: "c128",
}
# PyTorch, ONNX Runtime and oneMKL's SYCL interface print the names of C++ types.
_SHORT_NAMES = {
    **dict.fromkeys(("double", "float64"), "f64"),
    **dict.fromkeys(("float", "float32"), "f32"),
    **dict.fromkeys(("half", "float16", "c10::Half"), "f16"),
    **dict.fromkeys(("bfloat16", "c10::BFloat16"), "bf16"),
    **dict.fromkeys(("long", "long int"), "int64"),
    "int": "int32",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    # OpenVINO and TensorRT, in capitals.
    **{f"FP{bits}": f"f{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"{name}{bits}": f"s{bits}" for name in ("I", "INT") for bits in (4, 8, 16, 32, 64)},
    **{f"{name}{bits}": f"u{bits}" for name in ("U", "UINT") for bits in (4, 8, 16, 32, 64)},
    "FLOAT": "f32",
    "HALF": "f16",
    "BF16": "bf16",
    "BOOL": "boolean",
}


def short_name(type: str) -> str:
    """A type that has no short name keeps the one that it was printed with."""
    return _SHORT_NAMES.get(type, type)


def tensor_text(type: str, dimensions: Iterable[int | str]) -> str:
    """A tensor as a shape holds it: `f32[1x3x224x224]`."""
    return f"{type}[{'x'.join(map(str, dimensions))}]"


def element_bytes(type: str) -> float:
    """The size of one element, under any spelling. It is 0 for an unknown type."""
    return ELEMENT_BYTES.get(short_name(type), 0)
