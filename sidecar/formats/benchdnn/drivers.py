"""Names the op and the problem that a perf line is about."""

import re

UNKNOWN_OP = "unknown"
# Drivers whose primitive has another name in oneDNN's verbose output.
VERBOSE_NAMES = {
    "conv": "convolution",
    "deconv": "deconvolution",
    "ip": "inner_product",
    "pool": "pooling",
    "bnorm": "batch_normalization",
    "lnorm": "layer_normalization",
    "gnorm": "group_normalization",
}
# Every other option has a value.
DRIVER_FLAG = re.compile(r"(?<!\S)--(?!reset\b)([a-z][a-z\d]{1,20})(?!\S)")
# How a problem is run, not what it computes: these may differ between two runs that are compared.
_RUN_OPTION = re.compile(
    r"--(?:mode|mode-modifier|engine|max-ms-per-prb|fix-times-per-prb|repeats-per-prb|perf-template|verbose"
    r"|summary|canonical|fast-ref|fast-ref-gpu|mem-check|allow-enum-tags-only|allow-unimpl|cpu-isa-hints"
    r"|impl|skip-impl|global-impl|global-skip-impl)="
)
_NOT_OPTIONS = frozenset({"engine", "impl", "driver", "idx", "name", "attr", "desc", "DESC"})

# CSV lines name no driver. The first row wins whose columns are all there and match.
_CLUES = (
    ("rnn", {"direction": ""}),
    ("rnn", {"desc": r"^l\d+t\d+"}),
    ("lnorm", {"stat_tag": ""}),
    ("shuffle", {"group": ""}),
    ("softmax", {"axis": "", "dir": ""}),
    ("concat", {"axis": ""}),
    ("gnorm", {"flags": "", "desc": r"^g\d"}),
    ("bnorm", {"flags": "", "dir": ""}),
    ("reorder", {"flags": ""}),
    ("deconv", {"impl": "deconv|^conv:"}),
    ("conv", {"alg": "^(?:direct|wino|auto)"}),
    ("conv", {"desc": r"oc\d+o[dhw]\d"}),
    ("lrn", {"alg": "^(?:across|within)"}),
    ("resampling", {"alg": "^(?:nearest|linear)", "ddt": ""}),
    ("pool", {"alg": "^(?:max|avg|pooling)", "dir": ""}),
    ("eltwise", {"alg": "", "dir": ""}),
    ("binary", {"alg": "", "sdt": ":"}),
    ("reduction", {"alg": "", "sdt": ""}),
    ("ip", {"desc": r"^(?:mb\d+)?ic\d+(?:i[dhw]\d+)*oc\d"}),
    ("ip", {"dir": "", "wtag": ""}),
    ("ip", {"dir": "", "cfg": ""}),
    ("matmul", {"wtag": ""}),
    ("matmul", {"cfg": ""}),
    ("matmul", {"impl": "matmul"}),
    ("prelu", {"dir": "", "sdt": ":", "stag": ""}),
    ("sum", {"sdt": ":", "ddt": ""}),
)


def driver_in(arguments: str) -> str:
    flag = DRIVER_FLAG.search(arguments)
    return flag[1] if flag else ""


def op_of(texts: dict[str, str], driver_of_run: str) -> str:
    driver = texts.get("driver") or driver_in(texts.get("prb", "")) or driver_of_run or _guess_driver(texts)
    return VERBOSE_NAMES.get(driver, driver)


def problem_of(texts: dict[str, str]) -> str:
    """The problem with its arguments, much as it would be typed."""
    if "prb" in texts:
        arguments = texts["prb"]
        if flag := re.search(r"(?<!\S)--", arguments):
            arguments = arguments[flag.start() :]  # what stands before is a log prefix
        words = DRIVER_FLAG.sub("", arguments).split()
        return " ".join(word for word in words if not _RUN_OPTION.match(word))
    options = [f"--{name}={value}" for name, value in texts.items() if value and name not in _NOT_OPTIONS]
    descriptor, name = texts.get("desc") or texts.get("DESC", ""), texts.get("name", "")
    words = [*options, texts.get("attr", ""), descriptor, "" if descriptor.endswith(name) else name]
    return " ".join(filter(None, words)) or texts.get("idx", "")


def _guess_driver(texts: dict[str, str]) -> str:
    for driver, clues in _CLUES:
        if all(name in texts and re.search(clue, texts[name].lower()) for name, clue in clues.items()):
            return driver
    return UNKNOWN_OP
