"""The shape of a PyTorch op, and the work of matrix products and convolutions."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, NamedTuple

import msgspec

from sidecar.formats.chrome_trace.events import DECODE_ERRORS
from sidecar.formats.chrome_trace.numbering import tensor_text
from sidecar.model.datatypes import element_bytes

MAX_WORK = 1e24

_Sizes = Annotated[list[Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]], msgspec.Meta(max_length=16)]
_NOT_TENSORS = frozenset({"", "Scalar", "ScalarList", "GenericList"})

# Where the left factor stands among the inputs. The right one follows it.
_PRODUCTS = {
    **dict.fromkeys(
        ("aten::mm", "aten::bmm", "aten::mv", "aten::dot", "aten::_int_mm", "aten::_scaled_mm"), 0
    ),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation"), 1),
    **dict.fromkeys(("aten::baddbmm", "aten::baddbmm_", "aten::addmv", "aten::addmv_"), 1),
}


class _Convolution(NamedTuple):
    """Where the settings stand among the inputs."""

    stride: int
    padding: int
    dilation: int | None = None
    transposed: int | None = None  # followed by the output padding and the groups


# `_convolution` is in every nest. The back ends under it are listed because they have the self time.
CONVOLUTIONS = {
    "aten::_convolution": _Convolution(3, 4, 5, transposed=6),
    "aten::mkldnn_convolution": _Convolution(4, 3, 5),
    "aten::cudnn_convolution": _Convolution(3, 2, 4),
    "aten::miopen_convolution": _Convolution(4, 3, 5),
    "aten::miopen_depthwise_convolution": _Convolution(4, 3, 5),
    "aten::_nnpack_spatial_convolution": _Convolution(4, 3),
    "aten::_slow_conv2d_forward": _Convolution(4, 5),
    "aten::slow_conv3d_forward": _Convolution(4, 5),
    "aten::slow_conv_dilated2d": _Convolution(4, 5, 6),
    "aten::slow_conv_dilated3d": _Convolution(4, 5, 6),
    "aten::_conv_depthwise2d": _Convolution(4, 5, 6),
}


class Work(NamedTuple):
    shape: str = ""
    flops: float = 0
    tensor_bytes: float = 0


def describe(op: str, dims_json: bytes, types_json: bytes, values_json: bytes) -> Work:
    """Whatever cannot be read is left unknown. `values_json` matters for convolutions only."""
    try:
        dims = msgspec.json.decode(dims_json, type=list[list[Any]])
        types = msgspec.json.decode(types_json, type=list[str]) if types_json else ["?"] * len(dims)
        pairs = zip(types, dims, strict=True)
        shape = ",".join([_input_text(type, sizes) for type, sizes in pairs if type not in _NOT_TENSORS])
    except (*DECODE_ERRORS, ValueError):
        return Work()
    try:
        if op in _PRODUCTS:
            flops, output = _product(*map(_sizes, dims[_PRODUCTS[op] : _PRODUCTS[op] + 2]))
        elif op in CONVOLUTIONS:
            values = msgspec.json.decode(values_json, type=list[str])
            flops, output = _convolution(CONVOLUTIONS[op], _sizes(dims[0]), _sizes(dims[1]), values)
            shape += f" -> [{'x'.join(map(str, output))}]"  # tells strides apart
        else:
            return Work(shape)
        size = _tensor_bytes(types, dims, output)
    except (*DECODE_ERRORS, ValueError, TypeError, IndexError, ZeroDivisionError):
        return Work(shape)
    return Work(shape, flops, size) if max(flops, size) < MAX_WORK else Work(shape)


def _input_text(type: str, sizes: list[Any]) -> str:
    if sizes and isinstance(sizes[0], list):  # a list of tensors
        return f"({','.join([tensor_text('', one) for one in sizes if isinstance(one, list)])})"
    return tensor_text(type, sizes)


def _sizes(value: object) -> list[int]:
    sizes: list[int] = msgspec.convert(value, _Sizes)
    return sizes


def _tensor_bytes(types: Sequence[str], dims: Sequence[object], output: Sequence[int]) -> float:
    if not element_bytes(types[0]):
        return 0
    inputs = [element_bytes(type) * prod(_sizes(sizes)) for type, sizes in zip(types, dims, strict=True)]
    return sum(inputs[:3]) + element_bytes(types[0]) * prod(output)


def _product(left: list[int], right: list[int]) -> tuple[int, list[int]]:
    inner, columns = (right[-2], right[-1:]) if len(right) > 1 else (right[0], [])
    if left[-1] != inner:
        raise ValueError("the factors do not fit")
    output = left[:-1] + columns
    return 2 * prod(output) * inner, output


def _convolution(
    where: _Convolution, source: list[int], weights: list[int], values: list[str]
) -> tuple[int, list[int]]:
    def setting(position: int | None) -> list[int]:
        given = [1] if position is None else _sizes(msgspec.json.decode(values[position]))
        return given * (len(source) - 2) if len(given) == 1 else given

    settings = map(setting, (where.stride, where.padding, where.dilation))
    axes = list(zip(source[2:], weights[2:], *settings, strict=True))
    if where.transposed is not None and values[where.transposed] == "True":
        extents = [
            (size - 1) * stride - 2 * padding + dilation * (window - 1) + extra + 1
            for (size, window, stride, padding, dilation), extra in zip(
                axes, setting(where.transposed + 1), strict=True
            )
        ]
        output = _sizes([source[0], weights[1] * int(values[where.transposed + 2]), *extents])
        return 2 * prod(source) * prod(weights[1:]), output
    extents = [
        (size + 2 * padding - dilation * (window - 1) - 1) // stride + 1
        for size, window, stride, padding, dilation in axes
    ]
    output = _sizes([source[0], weights[0], *extents])
    return 2 * prod(output) * prod(weights[1:]), output
