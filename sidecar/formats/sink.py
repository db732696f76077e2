"""Where readers leave their records, and the kernel cache that makes the hot path cheap.

A model runs the same few hundred kernels for ever. A reader cuts each line into the kernel's text and
the time's text, and appends the time to that kernel's buffer. Times become numbers later, in bulk.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Annotated

import msgspec

from sidecar.model.records import (
    MAX_EXECUTION_SECONDS,
    Compiles,
    Executions,
    Kernel,
    Reason,
    Record,
    Rejected,
)

MAX_MILLISECONDS = MAX_EXECUTION_SECONDS * 1000
CACHE_ENTRY_BYTES = 700  # measured cost of one entry beyond its text
MAX_CACHE_BYTES = 10 << 20  # over all sources: some 12,000 kernels
LINES_PER_TURN = 25_000
MAX_BYTES_PER_TURN = 12 << 20
LINES_PER_KERNEL = 80  # what a buffer should hold, on average, before it is emptied
DEAL_BYTES = 40
INTERLEAVED_TIMES = 1000
MAX_VARIANTS = 16
BATCH_BYTES = 2048  # the store sorts each batch, and short lists sort fastest

_TIME = re.compile(rb"\s*(\d{1,30}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,3})?)\.?\s*")
_decode_times = msgspec.json.Decoder(list[Annotated[float, msgspec.Meta(ge=0, le=MAX_MILLISECONDS)]]).decode


def parse_milliseconds(text: bytes | bytearray) -> float | None:
    """One time, or None for what `float` would let through: nan, inf, negatives, 1_0."""
    if (match := _TIME.fullmatch(text)) and (value := float(match[1])) <= MAX_MILLISECONDS:
        return value
    return None


class _Variant(msgspec.Struct, gc=False):
    """One implementation and layout of a kernel."""

    buffer: bytearray
    kernel: Kernel
    cache: str | None
    taken: int = 0  # kept on a kernel's first variant: how many of its times were interleaved


class Sink:
    def __init__(self) -> None:
        # Kernel text -> milliseconds as text, each ending in a newline.
        self.buffers: dict[Hashable, bytearray] = {}
        self.cache_bytes = 0
        self.rejected_so_far = 0
        self.lines_waiting = 0
        self._bytes_waiting = 0
        self._turn = 0
        self._kernels: dict[Hashable, tuple[_Variant, ...]] = {}  # by shape
        self._records: list[Record] = []
        self._rejected: Counter[Reason] = Counter()

    def emit(self, record: Record) -> None:
        self._records.append(record)

    def reject(self, reason: Reason, count: int = 1) -> None:
        self._rejected[reason] += count
        self.rejected_so_far += count

    def remember(self, key: Hashable, key_bytes: int, kernel: Kernel, cache: str | None = None) -> bytearray:
        """Give a kernel a buffer for its execution times or, with `cache`, for its creation times."""
        group: Hashable = kernel.name
        variants = self._kernels.get(group, ())
        if cache is not None or not group or len(variants) == MAX_VARIANTS:
            group, variants = key, ()
        elif variants:
            self._records += self._interleaved(variants)  # they ran before this one existed
        buffer = self.buffers[key] = bytearray()
        self._kernels[group] = (*variants, _Variant(buffer, kernel, cache))
        self.cache_bytes += key_bytes + CACHE_ENTRY_BYTES
        return buffer

    def forget(self) -> None:
        """Empty the cache. Call `drain` first."""
        self.buffers.clear()
        self._kernels.clear()
        self.cache_bytes = 0

    def collect(self, input_bytes: int) -> Iterator[Record]:
        """What is worth handing over after a block of lines. Buffers take turns, so few are full at once."""
        self._bytes_waiting += input_bytes
        long_lines = self._bytes_waiting > MAX_BYTES_PER_TURN  # their "times" may be any junk
        if self.lines_waiting < LINES_PER_TURN and not long_lines:
            return self._hand_over(())
        self.lines_waiting, self._bytes_waiting, self._turn = 0, 0, self._turn + 1
        turns = 1 if long_lines else len(self._kernels) * LINES_PER_KERNEL // LINES_PER_TURN + 1
        return self._hand_over(islice(self._kernels.values(), self._turn % turns, None, turns))

    def drain(self) -> Iterator[Record]:
        """Everything."""
        return self._hand_over(self._kernels.values())

    def _hand_over(self, kernels: Iterable[tuple[_Variant, ...]]) -> Iterator[Record]:
        records, self._records = self._records, []
        yield from records
        for variants in kernels:
            if len(variants) > 1 and variants[0].taken < INTERLEAVED_TIMES:
                yield from self._interleaved(variants)
                continue
            for variant in variants:
                while variant.buffer:
                    if not (times := self._take(variant.buffer, BATCH_BYTES)):
                        continue
                    if variant.cache is None:
                        yield Executions(variant.kernel, times, 1000)
                    else:
                        yield Compiles(variant.kernel, variant.cache, len(times), sum(times) / 1000)
        rejected, self._rejected = self._rejected, Counter()
        yield from (Rejected(reason, count) for reason, count in rejected.items())

    def _interleaved(self, variants: tuple[_Variant, ...]) -> Iterator[Executions]:
        """Deal the variants' times out in turns, roughly as they ran.

        A baseline is learned from a kernel's first executions. Taken one buffer after the other, those
        would all be of one variant, and two layouts of one reorder can differ tenfold.
        """
        rounds = max(len(variant.buffer) for variant in variants) // DEAL_BYTES + 1
        while rounds:
            step = 1 if variants[0].taken < INTERLEAVED_TIMES else min(rounds, BATCH_BYTES // DEAL_BYTES)
            for variant in variants:
                size = len(variant.buffer) * step // rounds
                if size and (times := self._take(variant.buffer, size - 1)):
                    variants[0].taken += len(times)
                    yield Executions(variant.kernel, times, 1000)
            rounds -= step

    def _take(self, buffer: bytearray, size: int) -> list[float]:
        """The times that start within the buffer's first `size` bytes, or just after them."""
        end = buffer.find(b"\n", size) + 1 or len(buffer)
        times = self._decode(buffer[: end - 1])
        del buffer[:end]
        return times

    def _decode(self, text: bytearray) -> list[float]:
        try:
            if times := _decode_times(b"[" + text.replace(b"\n", b",") + b"]"):
                return times
        except msgspec.DecodeError:
            pass
        parsed = [parse_milliseconds(time) for time in text.split(b"\n")]
        if bad := parsed.count(None):
            self.reject("bad_time", bad)
        return [time for time in parsed if time is not None]
