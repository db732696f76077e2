"""Kernels on a GPU's streams. They do not nest."""

from collections.abc import Mapping, Sequence
from functools import partial

from sidecar.formats.xplane import op_types
from sidecar.formats.xplane.device import Device
from sidecar.formats.xplane.plane import BadEvent, Plane, pick
from sidecar.formats.xplane.programs import Instruction, InstructionId
from sidecar.formats.xplane.sites import Site, Window
from sidecar.formats.xplane.stat_cache import StatCache

_STATS = ("hlo_op", "program_id", "tf_op", "level 0", "shape", "flops", "bytes_accessed")


class Gpu(Device):
    def __init__(self) -> None:
        super().__init__("gpu")

    def read_events(self, plane: Plane, window: Window) -> None:
        prefixes = plane.prefixes(*_STATS)
        describe = StatCache(prefixes, partial(self._describe, plane, prefixes)).get
        for line in plane.lines():
            line_start = self.spans.line_start(line.timestamp_ns)
            for event in line.events():
                start, duration = line_start + event.offset_ps, event.duration_ps
                try:
                    if kernel := describe(event.metadata_id, event.stats):
                        site_id, flops, size = kernel
                        self.spans.add(site_id, start, duration)
                        if flops or size:
                            self.work[site_id].flops += flops
                            self.work[site_id].bytes += size
                    else:
                        window.include(start, duration)
                except BadEvent:
                    plane.bad_events += 1
            self.spans.end_batch()

    def resolve(self, site: Site, instructions: Mapping[InstructionId, Instruction]) -> Site:
        if not (compiled := site.instruction and instructions.get(site.instruction)):
            return site
        op, node = (
            op_types.op_or_unknown(compiled.origin) if compiled.origin else (op_types.UNKNOWN, site.node)
        )
        return site._replace(op=op, node=node, tensors=compiled.result)

    def _describe(
        self, plane: Plane, prefixes: tuple[bytes, ...], metadata_id: int, raw_stats: Sequence[bytes]
    ) -> tuple[int, float, float] | None:
        """A kernel's site, FLOPs and bytes. None if no op launched it, as with most copies."""
        kernel_name, stats = plane.metadata(metadata_id).name, plane.decode(pick(raw_stats, prefixes))
        if hlo_op := stats.text("hlo_op").rpartition("::")[2]:
            # It keeps these names if its program is not in the file.
            site = Site(op_types.instruction_type(hlo_op), hlo_op, instruction=(stats.program_id(), hlo_op))
        elif tf_op := stats.text("tf_op"):
            site = Site(*op_types.op_or_unknown(tf_op), stats.text("shape"), part=kernel_name)
        elif annotation := stats.text("level 0"):  # TensorFlow of 2020; each kernel counts as a run
            site = Site(*op_types.op_or_unknown(annotation), stats.text("shape"))
        else:
            return None
        return self.spans.site_id(site), stats.amount("flops"), stats.amount("bytes_accessed")
