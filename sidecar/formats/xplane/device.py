"""What GPUs and TPUs share: several timed events may make up one run of a framework op."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sidecar.formats.xplane import op_types
from sidecar.formats.xplane.plane import MAX_AMOUNT, BadEvent, Plane, Stats
from sidecar.formats.xplane.programs import Instruction, InstructionId
from sidecar.formats.xplane.sites import PS_PER_SECOND, RUNTIME, Site, SiteSpans, Window
from sidecar.model.records import Entry, Figure, Kernel, Means

# By vendor and compute capability, as xprof rates the matrix units at 16 bits.
_FLOPS_PER_CORE_CYCLE = {
    ("nvidia", "7.0"): 1024,
    ("nvidia", "7.5"): 1024,
    ("nvidia", "8.0"): 2048,
    ("nvidia", "8.6"): 1024,
    ("nvidia", "8.9"): 1024,
    ("nvidia", "9.0"): 4096,
    ("nvidia", "10.0"): 8192,
    ("amd", "9.4"): 2048,
    ("amd", "9.5"): 4096,
}


@dataclass(slots=True)
class Work:
    """Sums that spans do not hold."""

    flops: float = 0
    bytes: float = 0
    stall_ps: float = 0
    # Executions that the profiler has already added up.
    summed_count: int = 0
    summed_ps: int = 0

    def add(self, other: "Work") -> None:
        self.flops += other.flops
        self.bytes += other.bytes
        self.stall_ps += other.stall_ps
        self.summed_count += other.summed_count
        self.summed_ps += other.summed_ps


class Device:
    """All devices of one kind."""

    def __init__(self, name: str) -> None:
        self.spans = SiteSpans(name)
        self.work: dict[int, Work] = defaultdict(Work)  # by site
        self._windows: list[tuple[int, int]] = []
        self._peaks: list[Figure] = []

    def read_events(self, plane: Plane, window: Window) -> None:
        """Fill `spans` and `work`, and widen `window` by the events that are no spans."""
        raise NotImplementedError

    def resolve(self, site: Site, instructions: Mapping[InstructionId, Instruction]) -> Site:
        return site

    def read(self, plane: Plane) -> Iterator[Entry]:
        first, window = len(self.spans), Window()
        self.read_events(plane, window)
        window.include_spans(self.spans, first)
        if window.length:
            self._windows.append((window.length, sum(self.spans.self_times[first:])))
        if not self._peaks:
            try:
                self._peaks = list(_peaks(plane.decode(plane.raw_stats), self.spans.device))
            except BadEvent:
                plane.bad_events += 1
            yield from self._peaks

    def entries(self, instructions: Mapping[InstructionId, Instruction]) -> Iterator[Entry]:
        spans = self.spans
        sites = [self.resolve(site, instructions) for site in spans.sites]
        by_site = spans.by_kind(len(sites))
        events = list(map(len, by_site))
        for record in spans.executions(self._kernels(sites, events), by_site, PS_PER_SECOND):
            record.count = 0  # _op_totals gives the number of runs, and with it the FLOPs and bytes
            yield record
        yield from self._op_totals(sites, events)
        if self._windows:
            yield spans.idle(self._windows)

    def _kernels(self, sites: list[Site], events: list[int]) -> list[Kernel]:
        """Each site's kernel, with the mean work of one of that kernel's events."""
        keys = [(site.op, *op_types.layer_and_shape(site.node, site.tensors)) for site in sites]
        work: dict[tuple[str, str, str], Work] = defaultdict(Work)
        counts: Counter[tuple[str, str, str]] = Counter()
        for site_id, key in enumerate(keys):
            work[key].add(self.work[site_id])
            counts[key] += events[site_id] + self.work[site_id].summed_count
        tick_seconds = self.spans.tick_seconds()
        return [self._kernel(*key, work[key], counts[key], tick_seconds) for key in keys]

    def _op_totals(self, sites: list[Site], events: list[int]) -> Iterator[Entry]:
        """As in xprof, a node has run as often as the most frequent of its parts."""
        parts: Counter[tuple[str, str, object]] = Counter()
        work: dict[str, Work] = defaultdict(Work)
        for site_id, site in enumerate(sites):
            part = site.instruction or site.part
            parts[site.op, site.node, part] += events[site_id] + self.work[site_id].summed_count
            work[site.op].add(self.work[site_id])
        nodes: Counter[tuple[str, str]] = Counter()
        for (op, node, _), count in parts.items():
            nodes[op, node] = max(nodes[op, node], count)
        runs: Counter[str] = Counter()
        for (op, _), count in nodes.items():
            runs[op] += count
        for op, count in (+runs).items():
            yield Means(self._kernel(op, "", "", work[op], count), count, work[op].summed_ps / PS_PER_SECOND)
            if stall_ps := work[op].stall_ps:
                labels = {"device": self.spans.device, "op": op}
                yield Figure("op_dma_stall_seconds", RUNTIME, stall_ps / PS_PER_SECOND, labels)

    def _kernel(
        self, op: str, layer: str, shape: str, work: Work, count: int, tick_seconds: float = 1e-9
    ) -> Kernel:
        flops, size = work.flops / max(1, count), work.bytes / max(1, count)
        return Kernel(
            RUNTIME, self.spans.device, op, "", shape, flops, size, tick_seconds=tick_seconds, layer=layer
        )


def _peaks(stats: Stats, device: str) -> Iterator[Figure]:
    """The highest FLOP rate and memory bandwidth, from the stats of the device's plane."""
    capability = f"{stats.amount('compute_cap_major')}.{stats.amount('compute_cap_minor')}"
    per_core_cycle = _FLOPS_PER_CORE_CYCLE.get((stats.text("device_vendor").lower(), capability), 0)
    core_cycles = stats.amount("core_count") * stats.amount("clock_rate") * 1000
    flops = stats.amount("peak_teraflops_per_second") * 1e12 or core_cycles * per_core_cycle
    bandwidth = stats.amount("peak_hbm_bw_gigabytes_per_second") * 1e9 or stats.amount("memory_bandwidth")
    if 0 < flops <= MAX_AMOUNT:
        yield Figure("device_peak_flops_per_second", RUNTIME, flops, {"device": device})
    if 0 < bandwidth <= MAX_AMOUNT:
        yield Figure("device_peak_bytes_per_second", RUNTIME, bandwidth, {"device": device})
