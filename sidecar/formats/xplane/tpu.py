"""XLA ops on a TPU. They nest, and their metadata states what one execution costs."""

from collections import deque
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from sidecar.formats.xplane import names
from sidecar.formats.xplane.columns import Columns
from sidecar.formats.xplane.device import Device, Work
from sidecar.formats.xplane.plane import BadEvent, Plane
from sidecar.formats.xplane.spans import MAX_DURATION_PS, Site, Window, check_span

_OP_LINES = (b"XLA Ops", b"Framework Ops", b"Sparse Core Ops")
_STEP_LINE = b"Steps"
_EVENT_STATS = ("device_offset_ps", "device_duration_ps", "dma_stall_duration_ps", "flops", "bytes_accessed")


class _Op(NamedTuple):
    site_id: int
    work: Work
    flops: float
    bytes: float
    is_custom_call: bool


class Tpu(Device):
    def __init__(self) -> None:
        super().__init__("tpu")

    def read_events(self, plane: Plane, window: Window) -> None:
        columns = Columns(plane, *_EVENT_STATS)
        describe = cache(partial(self._describe, plane))
        for line in plane.lines():
            if line.name not in (*_OP_LINES, _STEP_LINE):
                continue
            line_start, has_ops = self.spans.line_start(line.timestamp_ns), line.name != _STEP_LINE
            rows = chain.from_iterable(
                zip(part.events, *columns.of(part), strict=True) for part in line.blocks
            )
            for event, start, duration, stall_ps, flops, size in rows:
                if start is None or duration is None or start < 0:
                    start, duration = line_start + event.offset_ps, event.duration_ps
                try:
                    if has_ops and (op := describe(event.metadata_id)):
                        self._add(op, start, duration, event.num_occurrences or 1, stall_ps or 0, flops, size)
                    else:
                        window.include(start, duration)
                except BadEvent:
                    plane.bad_events += 1
            deque(self.spans.nest(self.spans.end_line(), drop_overlaps=False), maxlen=0)

    def _add(
        self,
        op: _Op,
        start: int,
        duration: int,
        count: int,
        stall_ps: int,
        flops: int | None,
        size: int | None,
    ) -> None:
        site_id, work, usual_flops, usual_size, is_custom_call = op
        if not is_custom_call:  # only their work differs from run to run
            flops = size = None
        elif min(flops or 0, size or 0) < 0:
            raise BadEvent
        if not (0 <= stall_ps <= MAX_DURATION_PS and 0 < count < 1 << 32):
            raise BadEvent
        if count == 1:
            self.spans.add(site_id, start, duration)
        else:
            check_span(start, duration)
            work.summed_count += count
            work.summed_ps += duration
        work.flops += flops or usual_flops * count
        work.bytes += size or usual_size * count
        work.stall_ps += stall_ps

    def _describe(self, plane: Plane, metadata_id: int) -> _Op | None:
        metadata = plane.metadata(metadata_id)
        stats = plane.decode(metadata.stats)
        if not stats.get("symbol_id"):
            return None
        name, origin = metadata.display_name or metadata.name, stats.text("tf_op")
        op, node = names.op_or_unknown(origin) if origin else (names.UNKNOWN, name)
        site = Site(op, node, stats.text("shape_with_layout"), part=f"{stats.program_id()}/{name}")
        flops, size = stats.amount("flops"), stats.amount("bytes_accessed")
        site_id = self.spans.site_id(site)
        return _Op(site_id, self.work[site_id], flops, size, stats.text("hlo_category") == "custom-call")
