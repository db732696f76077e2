"""Turns the events of one profiled PyTorch call into ops, each with its layer.

An op is an outermost operator, such as `aten::linear`, with all that it calls. What it hands its work to is
its implementation. A layer's time outside ops is the op `python`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from .recorder import Op, shape_text

LAYER_MARK = "opwatch layer "
SECONDS_PER_EVENT = 1e-6  # what recording one adds to the call, as measured
PYTHON = "python"
COMPILED = "compiled kernels"
MAX_INPUTS = 4

_BACK_END = re.compile(
    r"aten::_?(mkldnn_|cudnn_|miopen_|nnpack_|slow_|native_|scaled_dot_product_.*_|addmm|bmm$|mm$)"
)
# These touch no data, so their shapes would only multiply the kernels.
_VIEW = re.compile(
    "aten::(alias|as_strided|chunk|detach|dropout|empty.*|expand|flatten|item|narrow|numpy_T|permute|select"
    "|size|slice|split|squeeze|t|transpose|unbind|unsqueeze|view|view_as)$"
)


class _Range:
    """A layer, an annotation or a compiled region that has begun."""

    def __init__(self, name: str, start: float, layer: str, dtype: str) -> None:
        self.name, self.start, self.layer, self.dtype = name, start, layer, dtype
        self.inner = 0.0


def ops_of(
    threads: list[list[Any]], model: Any, modules: list[tuple[Any, Any]], quantized_engine: str
) -> tuple[list[Op], dict[str, int]]:
    """Also the most memory that the call had allocated at one time, and how much at its end."""
    names = {id(module): name.removeprefix("_orig_mod").lstrip(".") for name, module in model.named_modules()}
    events = max(threads, key=len)
    origin, allocated, peak = events[0], 0, 0
    found: dict[tuple[str, str, str, str], list[float]] = defaultdict(list)
    ranges = [_Range("", 0, "", "")]
    op = impl = ""
    depth, op_start, shapes = 0, 0.0, []
    for event in events:
        kind = event.kind()
        if kind == "push":
            name = event.name()
            if depth:
                depth += 1
                impl = name[6:] if _BACK_END.match(name) else impl
            elif "::" in name:
                op, impl, depth = name, quantized_engine if name.startswith("quantized::") else "", 1
                op_start, shapes = origin.cpu_elapsed_us(event), event.shapes()
            else:
                ranges.append(_begin(name, origin.cpu_elapsed_us(event), ranges[-1], names, modules))
        elif kind == "pop" and depth:
            if not (depth := depth - 1):
                time, inside = origin.cpu_elapsed_us(event) - op_start, ranges[-1]
                inside.inner += time
                shape = shape_text([(inside.dtype, dims) for dims in shapes if dims][:MAX_INPUTS])
                found[(op, "", "", "") if _VIEW.match(op) else (op, impl, inside.layer, shape)].append(time)
        elif kind == "pop" and len(ranges) > 1:
            ended = ranges.pop()
            time = origin.cpu_elapsed_us(event) - ended.start
            ranges[-1].inner += time
            own = COMPILED if "Compiled" in ended.name else PYTHON
            found[own, "", ended.layer, ""].append(max(0, time - ended.inner))
        elif kind == "memory_alloc":
            allocated += event.cpu_memory_usage()
            peak = max(peak, allocated)
    return [(*key, times) for key, times in found.items()], {"peak": peak, "in_use": max(0, allocated)}


def _begin(
    name: str, start: float, outer: _Range, names: dict[int, str], modules: list[tuple[Any, Any]]
) -> _Range:
    if not name.startswith(LAYER_MARK):
        return _Range(name, start, outer.layer, outer.dtype)
    module, dtype = modules[int(name[len(LAYER_MARK) :])]
    layer = names.get(id(module)) or outer.layer or type(getattr(module, "_orig_mod", module)).__name__
    return _Range(name, start, layer, str(dtype) if dtype else outer.dtype)
