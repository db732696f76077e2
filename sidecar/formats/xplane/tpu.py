"""XLA ops on a TPU. They nest, and their metadata states what one execution costs."""

from collections import deque
from functools import cache, partial
from typing import NamedTuple

from sidecar.formats.xplane import names
from sidecar.formats.xplane.device import Device
from sidecar.formats.xplane.plane import BadEvent, Plane, Stats, pick
from sidecar.formats.xplane.spans import MAX_DURATION_PS, Site, Window

_OP_LINES = (b"XLA Ops", b"Framework Ops", b"Sparse Core Ops")
_STEP_LINE = b"Steps"
_EVENT_STATS = ("device_offset_ps", "device_duration_ps", "dma_stall_duration_ps", "flops", "bytes_accessed")


class _Op(NamedTuple):
    site_id: int
    flops: float
    bytes: float
    is_custom_call: bool


class Tpu(Device):
    def __init__(self) -> None:
        super().__init__("tpu")

    def read_events(self, plane: Plane, window: Window) -> None:
        prefixes = plane.prefixes(*_EVENT_STATS)
        describe = cache(partial(self._describe, plane))
        for line in plane.lines():
            if line.name not in (*_OP_LINES, _STEP_LINE):
                continue
            line_start = self.spans.line_start(line.timestamp_ns)
            for event in line.events:
                try:
                    stats = plane.decode(pick(event.stats[:], prefixes))
                    if "device_offset_ps" in stats and "device_duration_ps" in stats:
                        start = int(stats.amount("device_offset_ps"))
                        duration = int(stats.amount("device_duration_ps"))
                    else:
                        start, duration = line_start + event.offset_ps, event.duration_ps
                    op = None if line.name == _STEP_LINE else describe(event.metadata_id)
                    window.include(start, duration)
                    if op:
                        self._add(op, start, duration, event.num_occurrences, stats)
                except BadEvent:
                    plane.bad_events += 1
            deque(self.spans.nest(self.spans.end_line(), drop_overlaps=False), maxlen=0)

    def _add(self, op: _Op, start: int, duration: int, occurrences: int, stats: Stats) -> None:
        count = max(1, occurrences)
        flops, size = op.flops * count, op.bytes * count
        if op.is_custom_call:  # its work can differ from run to run
            flops, size = stats.amount("flops") or flops, stats.amount("bytes_accessed") or size
        stall_ps = stats.amount("dma_stall_duration_ps")
        if stall_ps > MAX_DURATION_PS or count >= 1 << 32:
            raise BadEvent
        work = self.work[op.site_id]
        work.flops += flops
        work.bytes += size
        work.stall_ps += stall_ps
        if count == 1:
            self.spans.add(op.site_id, start, duration)
        else:
            work.summed_count += count
            work.summed_ps += duration

    def _describe(self, plane: Plane, metadata_id: int) -> _Op | None:
        metadata = plane.metadata(metadata_id)
        stats = plane.decode(metadata.stats)
        if not stats.get("symbol_id"):
            return None
        name, origin = metadata.display_name or metadata.name, stats.text("tf_op")
        op, node = names.op_or_unknown(origin) if origin else (names.UNKNOWN, name)
        site = Site(op, node, stats.text("shape_with_layout"), part=f"{stats.program_id()}/{name}")
        work = stats.amount("flops"), stats.amount("bytes_accessed")
        return _Op(self.spans.site_id(site), *work, stats.text("hlo_category") == "custom-call")
