"""Finds the file beside a profile that tells its layers' types and shapes."""

import heapq
import os
import re
from contextlib import suppress
from itertools import groupby

from sidecar.formats import registry
from sidecar.formats.base import ProfileError
from sidecar.formats.same_run import Output
from sidecar.model.records import Entry, Kernel, Means

MAX_LAYER_FILE_CANDIDATES = 32

_WORD = re.compile(r"[^\W_]+")


def with_layer_facts(output: Output) -> list[Entry]:
    layers = [entry.kernel.layer for entry in output.entries if isinstance(entry, Means)]
    format = registry.LAYER_FORMATS.get(output.fingerprint.runtime)
    if not (format and (kernels := _kernels_beside(os.fsdecode(output.path), layers, format))):
        return output.entries
    return [
        Means(kernels[entry.kernel.layer], entry.count, entry.seconds) if isinstance(entry, Means) else entry
        for entry in output.entries
    ]


def _kernels_beside(path: str, layers: list[str], format: registry.LayerFormat) -> dict[str, Kernel]:
    """From a layer file in the same folder that has all of the layers.

    Engines of one model share layer names, so the file that is named most like `path` is taken. If two are
    named equally well and disagree, neither is.
    """
    folder, name = os.path.split(path)
    try:
        others = [other for other in os.listdir(folder or ".") if other.endswith(format.suffix)]
    except OSError:
        return {}
    words = set(_WORD.findall(name))
    likeness = {other: len(words.intersection(_WORD.findall(other))) for other in others if path != "-"}
    candidates = heapq.nlargest(MAX_LAYER_FILE_CANDIDATES, likeness, key=likeness.__getitem__)
    for _, equals in groupby(candidates, likeness.__getitem__):
        chosen: dict[str, Kernel] = {}
        for other in equals:
            kernels = _read_layer_file(os.path.join(folder, other), format)
            if all(layer in kernels for layer in layers):
                if chosen and chosen != kernels:
                    return {}
                chosen = kernels
        if chosen:
            return chosen
    return {}


def _read_layer_file(path: str, format: registry.LayerFormat) -> dict[str, Kernel]:
    if os.path.isfile(path):  # opening a pipe would block
        with suppress(OSError, ProfileError), open(path, "rb") as file:
            if format.head.match(file.peek()):
                return format.load()(file)
    return {}
