"""Samples a runtime that can profile only from the start of a session: a second copy replays real inputs.

The program's own copy serves every request, so its outputs cannot change. The second lives for one capture.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import wraps
from time import perf_counter
from typing import Any

from . import cgroups
from .recorder import Op, Recorder, tensors_in

REPLAYS = 5  # the first is cold, and requests may hold the others up, so each node's shortest time counts
SPARE_BYTES = 128 << 20
# These touch next to no data, so their shapes and layers would only multiply the kernels.
_BOOKKEEPING = frozenset(
    {"Constant", "Reshape", "Shape", "ShapeOf", "Squeeze", "Unsqueeze", "Input", "Output"}
)

Node = tuple[str, str, str, str]  # op, implementation, layer, shape
Replay = tuple[float, dict[Node, list[float]]]  # the call's seconds, and each node's microseconds


class Model:
    """How the program loaded a model. Each runtime's subclass knows how to load and replay it again."""

    runtime = ""

    def __init__(self, source: Any, loading_bytes: int, recorder: Recorder) -> None:
        is_path = isinstance(source, (str, os.PathLike))
        self.source = os.path.abspath(source) if is_path else source
        if is_path:
            self.name = recorder.name_model(_name_of(self.source), self.source)
        elif isinstance(source, bytes):
            self.name = recorder.name_model("model", len(source))
        else:
            self.name = recorder.name_model(source.get_friendly_name(), len(source.get_ops()))
        self.recorder = recorder
        self._version = _version_of(self.source)
        # Loading takes about twice what stays, and the first calls allocate more.
        self._needed_bytes = 3 * max(loading_bytes, self._version[0]) + SPARE_BYTES

    def obstacle(self) -> str:
        raise NotImplementedError

    def replay(self, inputs: Any) -> tuple[list[Replay], dict[str, int]]:
        """Each of REPLAYS runs, and the allocator's figures."""
        raise NotImplementedError

    def facts(self) -> dict[str, str]:
        raise NotImplementedError

    def note(self, inputs: Any, seconds: float, can_replay: bool) -> None:
        recorder = self.recorder
        try:
            arrays = tensors_in([inputs], getattr(sys.modules.get("numpy"), "ndarray", ()))
            recorder.note_call(
                self.runtime, self.name, tuple([(one.dtype, one.shape) for one in arrays]), seconds
            )
            if recorder.due and recorder.claim():
                if can_replay and arrays and _is_plain(inputs):
                    kept = deepcopy(inputs)  # the program may reuse its arrays
                    recorder.submit(lambda: self._capture(kept), uses_threads=True)
                else:
                    recorder.decline(self.runtime, "its inputs cannot be replayed")
        except Exception as error:
            recorder.fail(error)

    def _capture(self, inputs: Any) -> None:
        self.recorder.tell(self.runtime, **self.facts())
        obstacle = self.obstacle()
        if _version_of(self.source) != self._version:
            obstacle = "its model file has changed"
        if not obstacle and cgroups.free_memory_bytes() < self._needed_bytes:
            obstacle = "no memory for a second copy of the model"
        if obstacle:
            self.recorder.tell(self.runtime, probe=obstacle)
            return
        replays, allocator = self.replay(inputs)
        ops: dict[Node, list[float]] = {}
        for node in replays[-1][1]:
            times = min((nodes[node] for _, nodes in replays[1:] if node in nodes), key=sum)
            ops.setdefault((*node[:2], "", "") if node[0] in _BOOKKEEPING else node, []).extend(times)
        outside = min(seconds - sum(map(sum, nodes.values())) / 1e6 for seconds, nodes in replays[1:])
        seconds = max(0, outside) + sum(map(sum, ops.values())) / 1e6
        rows: list[Op] = [(*node, times) for node, times in ops.items()]
        self.recorder.add_sample(self.runtime, seconds, rows, allocator)


def timed(
    method: Callable[..., Any],
    model_of: Callable[[Any], Model | None],
    position: int,
    name: str,
    can_replay: bool,
) -> Callable[..., Any]:
    """Wrap a method that runs a model. Its inputs are the argument of this position or name."""

    @wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        model = model_of(self)
        if model is None or not model.recorder.is_on:
            return method(self, *args, **kwargs)
        started = perf_counter()
        result = method(self, *args, **kwargs)
        model.note(
            args[position] if len(args) > position else kwargs.get(name), perf_counter() - started, can_replay
        )
        return result

    return run


def _is_plain(inputs: Any) -> bool:
    values: Sequence[Any] = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
    values = inputs if isinstance(inputs, (list, tuple)) else values
    plain_keys = not isinstance(inputs, dict) or all(isinstance(key, (str, int)) for key in inputs)
    return plain_keys and all(type(value).__module__ in ("numpy", "builtins") for value in values)


def _name_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _version_of(source: Any) -> tuple[int, int]:
    try:
        status = os.stat(source) if isinstance(source, str) else None
    except OSError:
        return 0, 0
    return (status.st_size, status.st_mtime_ns) if status else (0, 0)
