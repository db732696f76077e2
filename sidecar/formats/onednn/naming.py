"""From a call's fields to a kernel: its name, FLOPs and bytes."""

import re
from itertools import cycle
from math import prod
from sys import intern

from sidecar.formats.onednn.descriptors import PROBLEMS, Problem, batch_size
from sidecar.formats.onednn.grammar import Call
from sidecar.formats.onednn.tensors import Tensor, Tensors, parse_tensors
from sidecar.model.datatypes import element_bytes
from sidecar.model.records import Kernel

MAX_WORK = 1e24  # FLOPs or bytes of one call; more comes from uninitialised dimensions

_POST_OPS = re.compile(r"post[-_]ops:'?([^ ']*)")
_VARIANT = re.compile(r"\b(?:alg|axis|direction):(\w+)")
# Versions spell one mask as `causal:top_left` or `causal_top_left`, and another as `1d` or `buffer_1d`.
_ATTENTION_MASK = re.compile(r"\bmsk:(?:buffer_)?([\w:]+)")
_LOGICAL_TENSOR = re.compile(r"\b(in|out)\d+_(\w+):\d+:\w+:(\w+):(\d{1,12}(?:x\d{1,12}){0,11}):")


class Primitive:
    """All of a call but its problem. It is worked out once, since traffic mostly changes only problems."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._names = (call.runtime, call.device, intern(call.kind), intern(call.impl))
        self._tensors = parse_tensors(call.tensors)
        self._types = self._tensors.types + " " if self._tensors else ""
        self._variant = _variant(call)

    def kernel(self, text: str) -> Kernel:
        """If the problem cannot be read, the kernel has no sizes but is still timed."""
        call, names, tensors = self.call, self._names, self._tensors
        if call.runtime == "onednn_graph":
            return _partition(names, call)
        # `#` marks an overflowed buffer, `*` a dimension set at run time, `-` an uninitialised one.
        if not text or "#" in text or "*" in text or "-" in text:
            return Kernel(*names)
        try:
            problem = PROBLEMS[call.kind](text, call)
            activations, weights = _sizes(call.kind, problem, tensors) if tensors else (0, 0)
        except (ValueError, LookupError, OverflowError):
            return Kernel(*names, self._types + text + self._variant)
        total = activations + weights
        if problem.flops > MAX_WORK or total > MAX_WORK:
            return Kernel(*names)
        shape = self._types + problem.text + self._variant
        return Kernel(*names, shape, problem.flops and float(problem.flops), total, weight_bytes=weights)


def _sizes(kind: str, problem: Problem, tensors: Tensors) -> tuple[float, float]:
    activations = tensors.destination.size(problem.destination)
    if kind == "sum":
        activations += sum(tensor.size(problem.destination) for tensor in tensors.sources)
    elif len(problem.sources) == 1:
        activations += tensors.sources[0].size(problem.sources[0])
    else:
        activations += sum(map(Tensor.size, cycle(tensors.sources), problem.sources))
    weights = tensors.weights.size(problem.weights) if tensors.weights and problem.weights else 0
    if (bias := tensors.bias) and problem.bias:
        masked = (
            [size for axis, size in enumerate(problem.destination) if bias.mask >> axis & 1]
            if bias.mask
            else ()
        )
        weights += bias.size(masked or problem.bias)
    return activations, weights


def _variant(call: Call) -> str:
    """What else changes the work: a backward pass, the algorithm, a mask, a batch, and fused post-ops."""
    words = [call.propagation] if call.propagation.startswith("backward") else []
    for match in _VARIANT.finditer(call.auxiliary):
        if match[0].startswith("axis"):
            words.append("axis" + match[1])
        elif "convolution_" not in match[1] and match[1] not in ("softmax", "softmax_accurate"):
            words.append(match[1])  # a convolution computes the same with any algorithm
    if mask := _ATTENTION_MASK.search(call.auxiliary):
        words.append("msk:" + mask[1].replace(":", "_"))
    if call.kind == "brgemm" and (batch := batch_size(call)) > 1:
        words.append(f"bs{batch}")
    if post_ops := _POST_OPS.search(call.attributes):
        words += ["+" + op.partition(":")[0] for op in re.split("[+;]", post_ops[1]) if op]
    return "".join(" " + word for word in words)


def _partition(names: tuple[str, str, str, str], call: Call) -> Kernel:
    sizes = {"activations": 0.0, "weights": 0.0}
    inputs = []
    for direction, type, constness, dims in _LOGICAL_TENSOR.findall(call.tensors):
        size = prod(map(int, dims.split("x"))) * element_bytes(type)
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
