"""What the events of one trace say about an allocator."""

from collections.abc import Iterator

from msgspec import Struct

from sidecar.model.records import Figure

MAX_ALLOCATORS = 64


class _Allocator(Struct, gc=False):
    time: float
    in_use: int
    peak: int
    reserved: int


class Allocators:
    """Bytes in use as of the latest event; the peak and the reserve at their highest."""

    def __init__(self) -> None:
        self._states: dict[str, _Allocator] = {}

    def note(self, name: str, time: float, in_use: int, peak: int, reserved: int) -> None:
        if (state := self._states.get(name)) is None:
            if len(self._states) < MAX_ALLOCATORS:
                self._states[name] = _Allocator(time, in_use, peak, reserved)
            return
        if time >= state.time:
            state.time, state.in_use = time, in_use
        if peak > state.peak:
            state.peak = peak
        if reserved > state.reserved:
            state.reserved = reserved

    def figures(self, runtime: str) -> Iterator[Figure]:
        for name, state in self._states.items():
            for kind, size in (("in_use", state.in_use), ("peak", state.peak), ("reserved", state.reserved)):
                # An allocator that keeps no reserve says 0.
                if 0 <= size < 1 << 63 and (size or kind != "reserved"):
                    yield Figure("allocator_bytes", runtime, size, {"allocator": name, "kind": kind})
