"""XLA ops on a TPU. They nest, and their metadata states what one execution costs."""

from functools import cache, partial
from typing import NamedTuple

from sidecar.formats.xplane import op_types
from sidecar.formats.xplane.device import Device, Work
from sidecar.formats.xplane.plane import BadEvent, Plane, Stats, pick
from sidecar.formats.xplane.sites import MAX_DURATION_PS, Site, Window, check_span

_OP_LINES = (b"XLA Ops", b"Framework Ops", b"Sparse Core Ops")
_STEP_LINE = b"Steps"
_EVENT_STATS = ("device_offset_ps", "device_duration_ps", "dma_stall_duration_ps", "flops", "bytes_accessed")


class _Op(NamedTuple):
    site_id: int
    work: Work
    flops: float
    bytes: float
    is_custom_call: bool


def _device_times(stats: Stats) -> tuple[int, int] | None:
    """The start and duration by the device's own clock, which is finer."""
    start = stats.get("device_offset_ps")
    if isinstance(start, int) and start >= 0 and "device_duration_ps" in stats:
        return start, int(stats.amount("device_duration_ps"))
    return None


class Tpu(Device):
    def __init__(self) -> None:
        super().__init__("tpu")

    def read_events(self, plane: Plane, window: Window) -> None:
        prefixes = plane.prefixes(*_EVENT_STATS)
        describe = cache(partial(self._describe, plane))
        for line in plane.lines():
            if line.name not in (*_OP_LINES, _STEP_LINE):
                continue
            line_start, has_ops = self.spans.line_start(line.timestamp_ns), line.name != _STEP_LINE
            for event in line.events():
                try:
                    stats = plane.decode(pick(event.stats[:], prefixes))
                    start, duration = _device_times(stats) or (
                        line_start + event.offset_ps,
                        event.duration_ps,
                    )
                    if has_ops and (op := describe(event.metadata_id)):
                        self._add(op, start, duration, event.num_occurrences or 1, stats)
                    else:
                        window.include(start, duration)
                except BadEvent:
                    plane.bad_events += 1
            self.spans.nest(self.spans.end_batch(), "sibling")

    def _add(self, op: _Op, start: int, duration: int, count: int, stats: Stats) -> None:
        own = stats if op.is_custom_call else Stats()  # only their work differs from run to run
        flops, size = (
            own.amount("flops") or op.flops * count,
            own.amount("bytes_accessed") or op.bytes * count,
        )
        stall_ps = stats.amount("dma_stall_duration_ps")
        if stall_ps > MAX_DURATION_PS or not 0 < count < 1 << 32:
            raise BadEvent
        if count == 1:
            self.spans.add(op.site_id, start, duration)
        else:
            check_span(start, duration)
            op.work.summed_count += count
            op.work.summed_ps += duration
        op.work.flops += flops
        op.work.bytes += size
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
