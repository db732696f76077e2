"""The highest FLOP rate and memory bandwidth of a device, from its plane's stats."""

from collections.abc import Iterator

from sidecar.formats.xplane.plane import MAX_AMOUNT, Stats
from sidecar.formats.xplane.sites import RUNTIME
from sidecar.model.records import Figure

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


def peaks(stats: Stats, device: str) -> Iterator[Figure]:
    capability = f"{stats.amount('compute_cap_major')}.{stats.amount('compute_cap_minor')}"
    per_core_cycle = _FLOPS_PER_CORE_CYCLE.get((stats.text("device_vendor").lower(), capability), 0)
    core_cycles = stats.amount("core_count") * stats.amount("clock_rate") * 1000
    flops = stats.amount("peak_teraflops_per_second") * 1e12 or core_cycles * per_core_cycle
    bandwidth = stats.amount("peak_hbm_bw_gigabytes_per_second") * 1e9 or stats.amount("memory_bandwidth")
    if 0 < flops <= MAX_AMOUNT:
        yield Figure("device_peak_flops_per_second", RUNTIME, flops, {"device": device})
    if 0 < bandwidth <= MAX_AMOUNT:
        yield Figure("device_peak_bytes_per_second", RUNTIME, bandwidth, {"device": device})
