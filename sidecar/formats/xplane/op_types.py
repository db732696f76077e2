"""Op types and node names, out of the names that events carry."""

import re

UNKNOWN = "Unknown"

_MEMCPY_TYPES = {name.lower(): name for name in ("MemcpyHToD", "MemcpyDToH", "MemcpyDToD", "MemcpyHToH")}
_TF_NODE = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_TF_TYPE = re.compile(r"[A-Z_][a-zA-Z0-9_]*")
_JAX_TYPE = re.compile(r"([a-z_][a-z0-9_]*)(?:\[.*\])?")
_NUMBER_SUFFIX = re.compile(r"_[0-9]+$")
_TRACED_FUNCTION = re.compile(r"((?:__|a_)(?:inference|forward|backward)_\w*)")
# The counters of graph rewrites (`while/body/_1/add`) and of repeated datasets (`ForeverRepeat[7]::`).
_COUNTER = re.compile(r"/_[0-9]+(?=/|$)|\[[0-9]+\](?=::)")
_LAYOUT = re.compile(r"\{[^{}]*\}")


def split_op(full_name: str) -> tuple[str, str] | None:
    """The type and node of `node:type`, by xprof's rules. None if the name is not an op's."""
    node, colon, kind = full_name.partition(":")
    if not colon:
        copy = _MEMCPY_TYPES.get(full_name[: len("MemcpyHToD")].lower())
        return (copy, full_name) if copy else None
    if node == "Iterator":
        return "Dataset", full_name
    if _TF_NODE.fullmatch(node) and _TF_TYPE.fullmatch(kind):
        return kind, node
    derived = kind or _NUMBER_SUFFIX.sub("", node.rpartition("/")[2])
    if jax := _JAX_TYPE.fullmatch(derived):
        return jax[1], node
    return None if kind else (derived or UNKNOWN, node)


def op_or_unknown(full_name: str) -> tuple[str, str]:
    return split_op(full_name) or (UNKNOWN, full_name)


def instruction_type(instruction: str) -> str:
    """`fusion.3.clone` is a `fusion`."""
    parts = instruction.split(".")
    while len(parts) > 1 and (parts[-1].isdigit() or parts[-1] == "clone"):
        parts.pop()
    return ".".join(parts) or UNKNOWN


def module_name(module: str) -> str:
    """TensorFlow appends the compiler's options, as hashes."""
    return instruction_type(module.partition("__Xla")[0]).removesuffix("__")


def layer_and_shape(node: str, tensors: str) -> tuple[str, str]:
    """Leave out the numbers that a process hands out as it goes, so that captures and pods agree."""
    node = _TRACED_FUNCTION.sub(lambda function: _NUMBER_SUFFIX.sub("", function[1]), _COUNTER.sub("", node))
    shape = _LAYOUT.sub("", tensors).rstrip()
    return node.lstrip() if shape else node.strip(), shape
