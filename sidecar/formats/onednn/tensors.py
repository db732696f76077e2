"""Memory descriptors: the type and padding of each tensor of a call."""

import re
from collections.abc import Sequence
from math import prod

from msgspec import Struct

from sidecar.model.datatypes import ELEMENT_BYTES

_ROLES = {
    **dict.fromkeys(("src", "data", "in", "src_layer", "src_a", "query", "key", "val"), "sources"),
    **dict.fromkeys(("wei", "wei_layer", "wei_gate", "src_b"), "weights"),
    **dict.fromkeys(("bia", "bias"), "bias"),
    **dict.fromkeys(("dst", "out", "dst_layer"), "destination"),
}
# `src:f32:flags:kind:tag...` from 3.6, `src_f32:flags:kind:tag...` from 1.0, `in:f32_tag` in 0.x.
_TYPED = re.compile(rf"(\w{{1,20}}?)[_:]({'|'.join(ELEMENT_BYTES)})(?::(\w*):\w*:(\w*)|_)")
_UNTYPED = re.compile(r"f(\w+):(?!undef)")
_INNER_BLOCK = re.compile(r"([1-9]\d{0,3})([a-l])")
_BIAS_MASK = re.compile(r"_mask(\d{1,4})")


class Tensor(Struct, frozen=True, gc=False):
    type: str
    element_bytes: float
    blocks: tuple[tuple[int, int], ...] = ()  # (dimension, block size) where padding was added
    mask: int = 0  # the dimensions of the destination that a matmul's bias has

    def size(self, dims: Sequence[int]) -> float:
        if self.blocks:
            dims = list(dims)
            for axis, block in self.blocks:
                if axis < len(dims):
                    dims[axis] += -dims[axis] % block
        return prod(dims) * self.element_bytes


class Tensors(Struct, frozen=True, gc=False):
    sources: tuple[Tensor, ...]
    weights: Tensor | None
    bias: Tensor | None
    destination: Tensor
    types: str


def parse_tensors(descriptors: str) -> Tensors | None:
    found: dict[str, list[Tensor]] = {role: [] for role in _ROLES.values()}
    for descriptor in descriptors.split():
        if (named := _parse_tensor(descriptor)) and (role := _ROLES.get(named[0].removeprefix("diff_"))):
            found[role].append(named[1])
    sources, weights, bias, destination = found.values()
    if not sources:
        return None
    destination = destination or sources
    types = [tensor.type for tensor in (sources[0], *weights[:1], destination[0])]
    return Tensors(
        tuple(sources),
        weights[0] if weights else None,
        bias[0] if bias else None,
        destination[0],
        types[0] if len(set(types)) == 1 else ":".join(types),
    )


def _parse_tensor(descriptor: str) -> tuple[str, Tensor] | None:
    if match := _TYPED.match(descriptor):
        name, type, flags, tag = match.groups("")
        blocks: dict[int, int] = {}
        for size, letter in _INNER_BLOCK.findall(tag[:40]) if "p" in flags else ():
            axis = ord(letter) - ord("a")
            blocks[axis] = blocks.get(axis, 1) * int(size)
        mask = _BIAS_MASK.search(descriptor)
        return name, Tensor(type, ELEMENT_BYTES[type], tuple(blocks.items()), int(mask[1]) if mask else 0)
    if match := _UNTYPED.match(descriptor):
        return match[1], Tensor("f32", 4.0)  # 0.x prints no type for compute ops
    return None
