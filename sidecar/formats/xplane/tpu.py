"""XLA ops on a TPU. They nest, and their metadata states what one execution costs."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from sidecar.formats.xplane import op_types
from sidecar.formats.xplane.columns import Columns
from sidecar.formats.xplane.device import Device, Work
from sidecar.formats.xplane.plane import BadEvent, Plane
from sidecar.formats.xplane.sites import MAX_DURATION_PS, Site, Window, check_span

_OP_LINES = (b"XLA Ops", b"Framework Ops", b"Sparse Core Ops")
_STEP_LINE = b"Steps"
_MISSING = -1 << 64  # no stat can hold it
_EVENT_STATS = {
    "device_offset_ps": _MISSING,
    "device_duration_ps": _MISSING,
    "dma_stall_duration_ps": 0,
    "flops": 0,
    "bytes_accessed": 0,
}


class _Op(NamedTuple):
    site_id: int
    work: Work
    flops: float
    bytes: float
    is_custom_call: bool

    def add_work(self, runs: int, flops: int = 0, size: int = 0) -> None:
        self.work.flops += flops or self.flops * runs
        self.work.bytes += size or self.bytes * runs


class Tpu(Device):
    def __init__(self) -> None:
        super().__init__("tpu")

    def read_events(self, plane: Plane, window: Window) -> None:
        columns = Columns(plane, _EVENT_STATS)
        describe = cache(partial(self._describe, plane))
        for line in plane.lines():
            if line.name not in (*_OP_LINES, _STEP_LINE):
                continue
            line_start, has_ops = self.spans.line_start(line.timestamp_ns), line.name != _STEP_LINE
            for block in line.blocks:
                ids, counts, starts, durations, *extras = columns.of(block)
                is_plain = has_ops and not any(map(any, (counts, *extras)))
                if is_plain and self._add_all(describe, ids, starts, durations):
                    continue
                rows = zip(block.events, ids, counts, starts, durations, *extras, strict=True)
                for event, id, count, start, duration, stall_ps, flops, size in rows:
                    if start < 0 or duration == _MISSING:
                        start, duration = line_start + event.offset_ps, event.duration_ps
                    try:
                        if has_ops and (op := describe(id)):
                            self._add(op, start, duration, count or 1, stall_ps, flops, size)
                        else:
                            window.include(start, duration)
                    except BadEvent:
                        plane.bad_events += 1
            self.spans.nest(self.spans.end_batch(), "sibling")

    def _add_all(
        self, describe: Callable[[int], _Op | None], ids: list[int], starts: list[int], durations: list[int]
    ) -> bool:
        """Add a whole block at once if, as is usual, every event is a sound run of an op."""
        runs = Counter(ids)
        try:
            ops = {id: op for id in runs if (op := describe(id))}
            if len(ops) < len(runs):
                return False
            self.spans.extend([ops[id].site_id for id in ids], starts, durations)
        except BadEvent:
            return False
        for id, op in ops.items():
            op.add_work(runs[id])
        return True

    def _add(
        self, op: _Op, start: int, duration: int, count: int, stall_ps: int, flops: int, size: int
    ) -> None:
        if not op.is_custom_call:  # only their work differs from run to run
            flops = size = 0
        elif min(flops, size) < 0:
            raise BadEvent
        if not (0 <= stall_ps <= MAX_DURATION_PS and 0 < count < 1 << 32):
            raise BadEvent
        if count == 1:
            self.spans.add(op.site_id, start, duration)
        else:
            check_span(start, duration)
            op.work.summed_count += count
            op.work.summed_ps += duration
        op.add_work(count, flops, size)
        op.work.stall_ps += stall_ps

    def _describe(self, plane: Plane, metadata_id: int) -> _Op | None:
        metadata = plane.metadata(metadata_id)
        stats = plane.decode(metadata.stats)
        if not stats.get("symbol_id"):
            return None
        name, origin = metadata.display_name or metadata.name, stats.text("tf_op")
        op, node = op_types.op_or_unknown(origin) if origin else (op_types.UNKNOWN, name)
        site = Site(op, node, stats.text("shape_with_layout"), part=f"{stats.program_id()}/{name}")
        flops, size = stats.amount("flops"), stats.amount("bytes_accessed")
        site_id = self.spans.site_id(site)
        return _Op(site_id, self.work[site_id], flops, size, stats.text("hlo_category") == "custom-call")
