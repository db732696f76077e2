"""From a call's fields to a kernel: its name, FLOPs and bytes."""

import re
from functools import lru_cache
from math import prod
from sys import intern

from sidecar.formats.onednn.lines import Call
from sidecar.formats.onednn.problems import PROBLEMS, Problem
from sidecar.formats.onednn.tensors import ELEMENT_BYTES, Tensors, parse_tensors
from sidecar.records import Kernel

MAX_WORK = 1e24  # FLOPs or bytes of one call; more comes from uninitialised dimensions

# `#` marks an overflowed buffer, `*` a dimension set at run time, `-` an uninitialised one.
_UNKNOWN_SHAPE = re.compile(r"[#*-]")
_POST_OPS = re.compile(r"post[-_]ops:'?([^ ']*)")
_VARIANT = re.compile(r"\b(?:alg|axis|direction):(\w+)")
_LOGICAL_TENSOR = re.compile(r"\b(in|out)\d+_(\w+):\d+:\w+:(\w+):(\d{1,12}(?:x\d{1,12}){0,11}):")


def kernel_of(call: Call) -> Kernel:
    """A shape that cannot be read costs the sizes, never the timing."""
    names = (call.runtime, call.device, intern(call.kind), intern(call.impl))
    if call.runtime == "onednn_graph":
        return _partition(names, call)
    tensors = parse_tensors(call.tensors)
    if not call.problem or _UNKNOWN_SHAPE.search(call.problem):
        return Kernel(*names)
    types = tensors.types + " " if tensors else ""
    variant = _variant(call.propagation, call.attributes, call.auxiliary)
    try:
        problem = PROBLEMS[call.kind](call)
        activations, weights = _sizes(call.kind, problem, tensors) if tensors else (0, 0)
    except (ValueError, LookupError, OverflowError):
        return Kernel(*names, types + call.problem + variant)
    total = activations + weights
    if not (0 <= problem.flops < MAX_WORK and total < MAX_WORK):
        return Kernel(*names)
    memory = (("activations", activations), ("total", total), ("weights", weights))
    known = memory if weights else memory[:2] if total else ()
    return Kernel(*names, types + problem.text + variant, float(problem.flops), total, known)


def _sizes(kind: str, problem: Problem, tensors: Tensors) -> tuple[float, float]:
    activations = tensors.destination.size(problem.destination)
    sources = list(problem.sources) * len(tensors.sources) if kind == "sum" else problem.sources
    for index, dims in enumerate(sources):
        activations += tensors.sources[min(index, len(tensors.sources) - 1)].size(dims)
    weights = tensors.weights.size(problem.weights) if tensors.weights and problem.weights else 0
    if (bias := tensors.bias) and problem.bias:
        masked = [size for axis, size in enumerate(problem.destination) if bias.mask >> axis & 1]
        weights += bias.size(masked or problem.bias)
    return activations, weights


@lru_cache(maxsize=256)
def _variant(propagation: str, attributes: str, auxiliary: str) -> str:
    """What else changes the work: a backward pass, the algorithm, and fused post-ops."""
    words = [propagation] if propagation.startswith("backward") else []
    for match in _VARIANT.finditer(auxiliary):
        if match[0].startswith("axis"):
            words.append("axis" + match[1])
        elif "convolution_" not in match[1] and match[1] not in ("softmax", "softmax_accurate"):
            words.append(match[1])  # a convolution's algorithm is how, not what
    if post_ops := _POST_OPS.search(attributes):
        words += ["+" + op.partition(":")[0] for op in re.split("[+;]", post_ops[1]) if op]
    return "".join(" " + word for word in words)


def _partition(names: tuple[str, str, str, str], call: Call) -> Kernel:
    sizes = {"activations": 0.0, "weights": 0.0}
    inputs = []
    for direction, type, constness, dims in _LOGICAL_TENSOR.findall(call.tensors):
        size = prod(map(int, dims.split("x"))) * ELEMENT_BYTES.get(type, 0)
        sizes["weights" if constness == "constant" else "activations"] += size
        if direction == "in":
            inputs.append(f"{type}:{dims}")
    tensor_bytes = sum(sizes.values())
    if not inputs or tensor_bytes >= MAX_WORK:
        return Kernel(*names)
    if scratchpad := re.search(r":(\d{1,18})$", call.attributes):
        sizes["temporary"] = float(scratchpad[1])
    memory = tuple(item for item in (*sizes.items(), ("total", sum(sizes.values()))) if item[1])
    return Kernel(*names, " ".join([*inputs, call.auxiliary]), 0, tensor_bytes, memory)
