"""Memory and CPU time of the inference processes, from /proc. Their arguments never leave this module."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sidecar.relay.usage import resident_and_peak_bytes, stat_fields

_OURS = re.compile(r"(opwatch|-m sidecar) (serve|run) |sidecar.pipeline.profile_child|/opt/opwatch-relay/")


class ProcessMemory(NamedTuple):
    processes: int
    resident_bytes: int
    peak_bytes: int
    cpu_seconds: dict[str, float]  # by process ID


def measure(pattern: re.Pattern[str]) -> ProcessMemory:
    """Sums over the processes whose command line holds the pattern."""
    ours = _command_line(Path("/proc/self"))
    processes = resident = peak = 0
    cpu_seconds = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            command = _command_line(folder)
            # We name the pattern ourselves, and so does any shell or wrapper that started us.
            if not pattern.search(command) or _is_ours(command, ours) or folder.name == str(os.getpid()):
                continue
        except OSError:
            continue  # it has just ended
        (now, highest), ticks = resident_and_peak_bytes(folder.name), stat_fields(folder.name)[11:13]
        if highest and ticks:
            processes, resident, peak = processes + 1, resident + now, peak + highest
            cpu_seconds[folder.name] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return ProcessMemory(processes, resident, peak, cpu_seconds)


def _command_line(folder: Path) -> str:
    return (folder / "cmdline").read_text(errors="replace").replace("\0", " ")


def _is_ours(command: str, ours: str) -> bool:
    return command == ours or _OURS.search(command) is not None
