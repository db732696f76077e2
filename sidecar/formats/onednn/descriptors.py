"""Problem descriptors: the dimensions of a call's tensors, and its FLOPs.

A multiply-add is two FLOPs, and kernel taps that land on padding count, as in PyTorch's FLOP counter.
Every function here raises ValueError or LookupError on text that it cannot read.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

from msgspec import Struct

from sidecar.formats.onednn.grammar import Call

Dims = Sequence[int]

MAX_SHAPE_CHARS = 200

_KEY = re.compile(r"([a-z]+)(\d+)")
_GATES = {"lstm": 4, "gru": 3}


class Problem(Struct, gc=False):
    text: str  # spelled the same by every oneDNN version
    sources: Sequence[Dims]
    destination: Dims
    weights: Dims = ()
    bias: Dims = ()
    flops: float = 0


def _keyed(text: str) -> dict[str, int]:
    if len(text) > 2 * MAX_SHAPE_CHARS:
        raise ValueError("no problem has this many keys")
    keys = {}
    for part in text.split("_"):
        keys.update(_keyed_part(part))
    return keys


@lru_cache(maxsize=256)
def _keyed_part(text: str) -> dict[str, int]:
    """Most parts of a new problem, such as `ih56oh56kh3sh1dh0ph1`, have been seen before."""
    return {key: int(value) for key, value in _KEY.findall(text)}


def _axes(keys: dict[str, int], names: tuple[str, str, str]) -> list[int]:
    return [keys[name] for name in names if name in keys]


def _dims(text: str) -> list[int]:
    if len(text) > MAX_SHAPE_CHARS:
        raise ValueError("no tensor has this many dimensions")
    return list(map(int, text.split("x")))


def _shapes(text: str) -> list[list[int]]:
    return list(map(_dims, text.split(":")))


def _broadcast(left: Dims, right: Dims) -> list[int]:
    return list(map(max, left, right))


_INPUT, _OUTPUT, _WINDOW = (("id", "ih", "iw"), ("od", "oh", "ow"), ("kd", "kh", "kw"))


def _convolution(text: str, call: Call) -> Problem:
    keys = _keyed(text)
    batch, inputs, outputs, groups = keys["mb"], keys["ic"], keys["oc"], keys.get("g") or 1
    before, after, window = _axes(keys, _INPUT), _axes(keys, _OUTPUT), _axes(keys, _WINDOW)
    weights = [outputs // groups, inputs // groups, *window]
    if "g" in keys:
        weights = [groups, *weights] if groups > 1 else weights
        text = (f"g{groups}" if groups > 1 else "") + text.replace(f"g{groups}", "", 1)
    flops = 2 * batch * prod(weights) * prod(after if call.kind == "convolution" else before)
    return Problem(text, [[batch, inputs, *before]], [batch, outputs, *after], weights, [outputs], flops)


def _inner_product(text: str, call: Call) -> Problem:
    keys = _keyed(text)
    batch, outputs, inputs = keys["mb"], keys["oc"], [keys["ic"], *_axes(keys, _INPUT)]
    flops = 2 * batch * outputs * prod(inputs)
    return Problem(text, [[batch, *inputs]], [batch, outputs], [outputs, *inputs], [outputs], flops)


def _matmul(text: str, call: Call) -> Problem:
    if ":" in text:
        text = ":".join(text.split(":")[:2])
    else:
        keys = _keyed(text)
        batch = f"{keys['b']}x" if "b" in keys else ""
        text = f"{batch}{keys['m']}x{keys['k']}:{batch}{keys['k']}x{keys['n']}"
    source, weights = _shapes(text)
    result = [*_broadcast(source[:-2], weights[:-2]), source[-2], weights[-1]]
    return Problem(text, [source], result, weights, weights[-1:], 2 * prod(result) * source[-1])


def batch_size(call: Call) -> int:
    """How many products one `brgemm` call adds up."""
    match = re.search(r"\bbs:(\d{1,9})\b", call.auxiliary)
    return int(match[1]) if match else 1


def _batch_reduce_matmul(text: str, call: Call) -> Problem:
    one, batch = _matmul(text, call), batch_size(call)
    sources, weights = [[*one.sources[0], batch]], [*one.weights, batch]
    return Problem(one.text, sources, one.destination, weights, flops=batch * one.flops)


def _gated_mlp(text: str, call: Call) -> Problem:
    """Three products of one size: the gate and the way up, from `ic` to `oc`, and the way back down."""
    keys = _keyed(text)
    rows, weights = [keys["mb"], keys["ic"]], [keys["ic"], keys["oc"], 3]
    return Problem(text, [rows], rows, weights, flops=2 * keys["mb"] * prod(weights))


def _rnn(text: str, call: Call) -> Problem:
    keys = _keyed(text)
    hidden, output = (keys["dhc"], keys["dic"]) if "dhc" in keys else (keys["dic"], keys["dic"])
    cells = keys["l"] * (2 if "bidirectional" in call.auxiliary else 1)
    gates = next((count for cell, count in _GATES.items() if cell in call.auxiliary), 1)
    weights = cells * gates * hidden * (keys["slc"] + keys["sic"])
    if "wei_proj" in call.tensors and not re.search(r"wei_proj[_:]undef", call.tensors):
        weights += cells * hidden * output
    steps = [keys["t"], keys["mb"]]
    result = [*steps, output * (2 if "_concat" in call.auxiliary else 1)]
    flops = 2 * prod(steps) * weights
    return Problem(text, [[*steps, keys["slc"]]], result, [weights], [cells * gates * hidden], flops)


def _attention(text: str, call: Call) -> Problem:
    query, key, value = _shapes(text)[:3]
    flops = 2 * prod(query[:-1]) * key[-1] * (query[-1] + value[-1])
    return Problem(text, [query, key, value], [*query[:-1], value[-1]], flops=flops)


def _elementwise(text: str, call: Call) -> Problem:
    """The destination has the shape of the source, or a pooled or resampled one."""
    text = text.removeprefix("x")
    if text[0].isdigit():
        dims = _dims(text)
        return Problem(text, [dims], dims)
    keys = _keyed(text)
    channels, before = [keys["mb"], keys["ic"]], _axes(keys, _INPUT)
    text = re.sub(r"d[dhw]0(?=p)", "", text)  # only newer versions print a pooling's dilation
    return Problem(text, [channels + before], channels + (_axes(keys, _OUTPUT) or before))


def _binary(text: str, call: Call) -> Problem:
    first, second = _shapes(text.partition(" ")[0])[:2]
    return Problem(text, [first, second], _broadcast(first, second))


def _reduction(text: str, call: Call) -> Problem:
    source, result = _shapes(text)
    return Problem(text, [source], result)


def _concat(text: str, call: Call) -> Problem:
    text = text.partition(" ")[0]
    sources = _shapes(text)
    result = list(sources[0])
    if len(sources) > 1:
        axis = _keyed(call.auxiliary.replace(":", ""))["axis"]
        result[axis] = sum(source[axis] for source in sources)
    return Problem(text, sources, result)


PROBLEMS: dict[str, Callable[[str, Call], Problem]] = {
    **dict.fromkeys(("convolution", "deconvolution"), _convolution),
    **dict.fromkeys(("matmul", "gemm", "gemm_api"), _matmul),
    **dict.fromkeys(("binary", "prelu"), _binary),
    **dict.fromkeys(("eltwise", "softmax", "logsoftmax", "shuffle", "reorder", "sum"), _elementwise),
    **dict.fromkeys(("batch_normalization", "group_normalization", "layer_normalization"), _elementwise),
    **dict.fromkeys(("pooling", "resampling", "lrn"), _elementwise),
    "brgemm": _batch_reduce_matmul,
    "concat": _concat,
    "gated_mlp": _gated_mlp,
    "inner_product": _inner_product,
    "reduction": _reduction,
    "rnn": _rnn,
    "sdpa": _attention,
}
