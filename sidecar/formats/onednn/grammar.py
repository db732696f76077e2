"""The grammar of one verbose line, the same for every generation.

After the marker come an optional format version, timestamp and component, then the operation, an
optional engine, the fields that describe the kernel, and last the time in milliseconds.
"""

import re

from msgspec import Struct

from sidecar.model.records import RuntimeInfo

MARKER_END = b"_verbose,"
_MARKER_STARTS = (b"onednn", b"dnnl", b"mkldnn", b"onednn_graph")
_VERSION_AND_TIMESTAMP = re.compile(rb"(?:v\d+,)?(?:(\d[\d.e+]*),)?")
_COMPONENTS = frozenset({"primitive", "graph", "ukernel", "common"})
_ENGINE = re.compile(r"[cg]pu(?:2[cg]pu)?(?::\d+)?")
_CACHE_STATES = {
    "": "",
    "cache_miss": "miss",
    "cache_hit": "hit",
    "compiled_partition_cache_hit": "hit",
    "from_cache_blob": "hit",
    "kernel_cache_hit": "hit",
    "nested_primitive_cache_hit": "hit",
    "persistent_cache_hit": "hit",
}


class TornLine(ValueError):
    """A timing line with fields missing."""


class Located(Struct, gc=False):
    marker: bytes
    start: int  # of the marker
    body: int  # of the text after the version and timestamp
    timestamp: bytes | None


class Call(Struct, gc=False):
    """The fields of an execution or creation line."""

    runtime: str
    device: str
    cache: str | None  # None for an execution
    kind: str
    impl: str
    propagation: str = ""
    tensors: str = ""
    attributes: str = ""
    auxiliary: str = ""
    problem: str = ""


def locate(line: bytes) -> Located | None:
    """Find the last record of a line: applications print without a newline, and lines get torn."""
    at = line.rfind(MARKER_END)
    for marker in _MARKER_STARTS if at > 0 else ():
        if line.endswith(marker, 0, at):
            prefix = _VERSION_AND_TIMESTAMP.match(line, at + len(MARKER_END))
            assert prefix  # every part is optional
            return Located(marker, at - len(marker), prefix.end(), prefix[1])
    return None


def parse(marker: bytes, body: str) -> Call | RuntimeInfo | None:
    """Read a line's body. None is for diagnostics, and for times that another line includes."""
    fields = body.split(",")
    component = fields.pop(0) if fields[0] in _COMPONENTS and len(fields) > 1 else ""
    runtime = "onednn_graph" if component == "graph" or marker == b"onednn_graph" else "onednn"
    operation = fields.pop(0)
    cache = None
    if operation != "exec":
        if operation == "info":
            return _banner(runtime, ",".join(fields))
        verb, _, state = operation.partition(":")
        if verb not in ("create", "compile") or (cache := _CACHE_STATES.get(state)) is None:
            return None
    engine = fields.pop(0) if fields and (fields[0] == "cpu" or _ENGINE.fullmatch(fields[0])) else "cpu"
    device = "gpu" if "gpu" in engine else "cpu"
    if runtime == "onednn_graph":
        return _partition(device, cache, fields[:-1])
    if marker == b"mkldnn" and len(fields) == 7:
        fields.insert(4, "")  # attributes were not printed yet
    if len(fields) < 8 or not fields[0]:
        raise TornLine
    kind, impl, propagation, tensors, attributes = fields[:5]
    return Call(
        runtime,
        device,
        cache,
        kind.removesuffix("_v2"),
        impl,
        propagation,
        tensors,
        attributes,
        *fields[-3:-1],
    )


def _partition(device: str, cache: str | None, fields: list[str]) -> Call:
    """Op names may hold commas, so the fields after them are found from `fpm:`."""
    if len(fields) > 2 and not fields[0].isdigit():
        return Call("onednn_graph", device, cache, fields[0].partition("(")[0], "")
    mode = max((index for index, field in enumerate(fields) if field.startswith("fpm:")), default=0)
    if mode < 4 or mode == len(fields) - 1:
        raise TornLine
    after = [field for field in fields[mode + 1 :] if not field.startswith("scratchpad:")]
    scratchpad = fields[mode + 1] if fields[mode + 1].startswith("scratchpad:") else ""
    impl = after[0] if len(after) > 1 else ""
    names = ",".join(fields[2 : mode - 2])
    return Call("onednn_graph", device, cache, fields[1], impl, "", fields[mode - 1], scratchpad, names)


def _banner(runtime: str, text: str) -> RuntimeInfo | None:
    if match := re.match(r"[\w() -]{0,30}DNNL?(?: Graph)? v(\d[\w.]*) \([^)]*\)(?:,(.*))?", text):
        return RuntimeInfo(runtime, version=match[1], isa=match[2] or "")
    if match := re.match(r"(?:cpu,isa:|Detected ISA is )(.+)", text):
        return RuntimeInfo(runtime, isa=match[1])
    if match := re.match(r"cpu,runtime:[^,]*,nthr:(\d+)", text):
        return RuntimeInfo(runtime, threads=match[1])
    return None
