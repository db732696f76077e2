"""The grammar of one verbose line, the same for every generation.

After the marker come an optional format version, timestamp and component, then the operation, an
optional engine, the fields that describe the kernel, and last the time in milliseconds.

Numbers follow the locale of the process, so a comma may also be the decimal point of any of them.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from sidecar.model.records import RuntimeInfo

MARKER_END = b"_verbose,"
_MARKER_STARTS = (b"onednn", b"dnnl", b"mkldnn", b"onednn_graph")
_VERSION_AND_TIMESTAMP = re.compile(rb"(?:v\d+,)?(?:(\d[\d.e+]*(?:,\d[\de+]*)?),)?")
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
# The lines of a banner that tell nothing that we export.
_REST_OF_BANNER = re.compile(r"(?:prim_)?template:|[cg]pu,(?:runtime|engine)|graph,backend|backend,")

# Attributes and auxiliary fields never begin with a digit, which tells a fraction from the next field.
_WORDS = r"(?!\d)[^,]*+(?:(?<=\d),\d++(?:e[-+]\d++)?(?:[ :+;'][^,]*+)?)*?"
# Of all problems, only that of `lrn` has a fraction. None begins with one.
_PROBLEM = r"(?!\d++(?:\.|(?:e[-+]\d++)? [a-z]))[^,]*+(?:(?<=beta0),\d++)?+"
_TIME = r"(?P<time>\d++,\d++(?:e[-+]\d++)?|[^,]*+)"
_LAST_FIELDS = rf"(?P<auxiliary>{_WORDS}),(?P<problem>{_PROBLEM}),{_TIME}"
_AFTER_TENSORS = re.compile(rf"(?P<attributes>{_WORDS}),{_LAST_FIELDS}")
_AFTER_TENSORS_WITHOUT_ATTRIBUTES = re.compile(rf"(?P<attributes>){_LAST_FIELDS}")
_AFTER_MATH_MODE = re.compile(
    rf"(?:(?P<scratchpad>scratchpad:[^,]*+),)?+(?:(?P<impl>(?!\d)[^,]*+),)?(?!\d)[^,]*+,{_TIME}"
)
_AFTER_GRAPH_KERNEL = re.compile(rf"(?:[^,]*+,)*?(?!\d)[^,]*+,{_TIME}")


class TornLine(ValueError):
    """A timing line whose fields do not fit its layout."""


class Uncounted(Enum):
    REDUNDANT = auto()  # a dull part of the banner, or a time that another line includes
    MESSAGE = auto()  # a diagnostic, or text that only mentions the marker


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
    time: str  # with a decimal point, and not yet checked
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


def parse(marker: bytes, body: str) -> Call | RuntimeInfo | Uncounted:
    """Read a line's body, which comes without its newline."""
    fields = body.split(",")
    component = fields.pop(0) if fields[0] in _COMPONENTS and len(fields) > 1 else ""
    runtime = "onednn_graph" if component == "graph" or marker == b"onednn_graph" else "onednn"
    operation = fields.pop(0)
    cache = None
    if operation != "exec":
        if operation == "info":
            return _banner(runtime, ",".join(fields))
        verb, _, state = operation.partition(":")
        if operation == "exec:external" or (verb == "create_nested" and state in _CACHE_STATES):
            return Uncounted.REDUNDANT
        if verb not in ("create", "compile") or (cache := _CACHE_STATES.get(state)) is None:
            return Uncounted.MESSAGE
    engine = fields.pop(0) if fields and (fields[0] == "cpu" or _ENGINE.fullmatch(fields[0])) else "cpu"
    device = "gpu" if "gpu" in engine else "cpu"
    if len(fields) < 4 or not fields[0]:
        raise TornLine
    if runtime == "onednn_graph":
        return _partition(device, cache, fields)
    return _primitive(marker, device, cache, fields)


def _primitive(marker: bytes, device: str, cache: str | None, fields: list[str]) -> Call:
    kind, impl, propagation, tensors = fields[:4]
    text = ",".join(fields[4:])
    # MKL-DNN printed no attributes, and neither did the first builds that timed the GEMM API.
    match = None if marker == b"mkldnn" else _AFTER_TENSORS.fullmatch(text)
    if not match and (marker == b"mkldnn" or kind == "gemm_api"):
        match = _AFTER_TENSORS_WITHOUT_ATTRIBUTES.fullmatch(text)
    if not match:
        raise TornLine
    attributes, auxiliary, problem, time = match.groups()
    if "." in time and "," in attributes + auxiliary + problem:
        raise TornLine  # the time shows that this comma is no decimal point
    return Call(
        "onednn",
        device,
        cache,
        kind.removesuffix("_v2"),
        impl,
        time.replace(",", "."),
        propagation,
        tensors,
        attributes,
        auxiliary,
        problem.replace(",", "."),
    )


def _partition(device: str, cache: str | None, fields: list[str]) -> Call:
    """Op names may hold commas, so the fields after them are found from `fpm:`."""
    if not fields[0].isdigit():  # one kernel within a partition, which has a name in place of an id
        if not (match := _AFTER_GRAPH_KERNEL.fullmatch(",".join(fields))):
            raise TornLine
        return Call(
            "onednn_graph", device, cache, fields[0].partition("(")[0], "", match["time"].replace(",", ".")
        )
    mode = max((index for index, field in enumerate(fields) if field.startswith("fpm:")), default=0)
    if mode < 4 or not (match := _AFTER_MATH_MODE.fullmatch(",".join(fields[mode + 1 :]))):
        raise TornLine
    scratchpad, impl, time = match.groups("")
    names, tensors = ",".join(fields[2 : mode - 2]), fields[mode - 1]
    return Call(
        "onednn_graph", device, cache, fields[1], impl, time.replace(",", "."), "", tensors, scratchpad, names
    )


def _banner(runtime: str, text: str) -> RuntimeInfo | Uncounted:
    if match := re.match(r"[\w() -]{0,30}DNNL?(?: Graph)? v(\d[\w.]*) \([^)]*\)(?:,(.*))?", text):
        return RuntimeInfo(runtime, version=match[1], isa=match[2] or "")
    if match := re.match(r"(?:cpu,isa:|Detected ISA is )(.+)", text):
        return RuntimeInfo(runtime, isa=match[1])
    if match := re.match(r"cpu,runtime:[^,]*,nthr:(\d+)", text):
        return RuntimeInfo(runtime, threads=match[1])
    return Uncounted.REDUNDANT if _REST_OF_BANNER.match(text) else Uncounted.MESSAGE
