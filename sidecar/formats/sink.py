"""Where readers leave their records, and the kernel cache that makes the hot path cheap.

A model runs the same few hundred kernels for ever. A reader cuts each line into the kernel's text and
the time's text, and appends the time to that kernel's buffer. Times become numbers later, in bulk.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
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
LINES_PER_KERNEL = 120  # what a buffer should hold, on average, before it is emptied
BATCH_BYTES = 4096  # the store sorts each batch, and short lists sort fastest

_TIME = re.compile(rb"\s*(\d{1,30}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,3})?)\.?\s*")
_decode_times = msgspec.json.Decoder(list[Annotated[float, msgspec.Meta(ge=0, le=MAX_MILLISECONDS)]]).decode


def parse_milliseconds(text: bytes | bytearray) -> float | None:
    """One time, or None for what `float` would let through: nan, inf, negatives, 1_0."""
    if (match := _TIME.fullmatch(text)) and (value := float(match[1])) <= MAX_MILLISECONDS:
        return value
    return None


Convert = Callable[[bytes | bytearray], bytes | bytearray]  # from a format's own times to milliseconds


class _Waiting(msgspec.Struct, gc=False):
    buffer: bytearray
    kernel: Kernel
    cache: str | None  # None for executions
    convert: Convert | None


class Sink:
    def __init__(self) -> None:
        # Kernel text -> milliseconds as text, each ending in a newline.
        self.buffers: dict[Hashable, bytearray] = {}
        self.cache_bytes = 0
        self.rejected_so_far = 0
        self.lines_waiting = 0
        self._bytes_waiting = 0
        self._turn = 0
        self._kernels: list[_Waiting] = []
        self._records: list[Record] = []
        self._rejected: Counter[Reason] = Counter()

    def emit(self, record: Record) -> None:
        self._records.append(record)

    def reject(self, reason: Reason, count: int = 1) -> None:
        self._rejected[reason] += count
        self.rejected_so_far += count

    def remember(
        self,
        key: Hashable,
        key_bytes: int,
        kernel: Kernel,
        cache: str | None = None,
        convert: Convert | None = None,
    ) -> bytearray:
        """Give a kernel a buffer for its execution times or, with `cache`, for its creation times."""
        buffer = self.buffers[key] = bytearray()
        self._kernels.append(_Waiting(buffer, kernel, cache, convert))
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
        return self._hand_over(self._kernels[self._turn % turns :: turns])

    def drain(self) -> Iterator[Record]:
        """Everything."""
        return self._hand_over(self._kernels)

    def _hand_over(self, kernels: Iterable[_Waiting]) -> Iterator[Record]:
        records, self._records = self._records, []
        yield from records
        for waiting in kernels:
            while waiting.buffer:
                if not (times := self._take(waiting)):
                    continue
                if waiting.cache is None:
                    yield Executions(waiting.kernel, times, 1000)
                else:
                    yield Compiles(waiting.kernel, waiting.cache, len(times), sum(times) / 1000)
        rejected, self._rejected = self._rejected, Counter()
        yield from (Rejected(reason, count) for reason, count in rejected.items())

    def _take(self, waiting: _Waiting) -> list[float]:
        buffer = waiting.buffer
        end = buffer.find(b"\n", BATCH_BYTES) + 1 or len(buffer)
        text = buffer[: end - 1]
        del buffer[:end]
        return self._decode(waiting.convert(text) if waiting.convert else text)

    def _decode(self, text: bytes | bytearray) -> list[float]:
        try:
            if times := _decode_times(b"[" + text.replace(b"\n", b",") + b"]"):
                return times
        except msgspec.DecodeError:
            pass
        parsed = [parse_milliseconds(time) for time in text.split(b"\n")]
        if bad := parsed.count(None):
            self.reject("bad_time", bad)
        return [time for time in parsed if time is not None]
