"""What the command and its descendants use and wait for, from /proc and their cgroup, with no privilege."""

import os
import re
import time

from sidecar.probe import cgroups
from sidecar.probe.cgroups import read
from sidecar.probe.spool import MARKER

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SIZES = re.compile(r"^Vm(RSS|HWM):\s+(\d+) kB", re.MULTILINE)
_THROTTLED = re.compile(r"^throttled_(usec|time) (\d+)", re.MULTILINE)


class Usage:
    def __init__(self, pid: int) -> None:
        self._is_ours = {str(pid): True}
        self._cpu_stat = _find_cpu_stat()
        self._waited_ns: dict[str, int] = {}  # by thread
        self._peak_bytes = 0
        self._totals = {"wall_seconds": time.monotonic(), "throttled_seconds": self._throttled_seconds()}

    def note(self) -> bytes:
        """Memory as it is now, and the rest as increases since the last note."""
        times = os.times()
        cpu_seconds, faults, resident, peak = times.children_user + times.children_system, 0, 0, 0
        waited_ns = {}
        for pid in self._processes():
            if fields := stat_fields(pid):  # major faults and CPU times, its own and of its ended children
                faults += int(fields[9]) + int(fields[10])
                cpu_seconds += sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
            now, highest = resident_and_peak_bytes(pid)
            resident, peak = resident + now, peak + highest
            for thread in _threads(pid):
                if schedule := read(f"{thread}/schedstat").split():
                    waited_ns[thread] = int(schedule[1])
        waited = sum(max(0, ns - self._waited_ns.get(thread, 0)) for thread, ns in waited_ns.items())
        self._waited_ns, self._peak_bytes = waited_ns, max(self._peak_bytes, peak)
        figures = {
            "wall_seconds": self._increase("wall_seconds", time.monotonic()),
            "cpu_seconds": self._increase("cpu_seconds", cpu_seconds),
            "major_faults": self._increase("major_faults", faults),
            "resident_bytes": resident,
            "resident_peak_bytes": self._peak_bytes,
        }
        if waited_ns:
            figures["cpu_wait_seconds"] = waited / 1e9
        if self._cpu_stat:
            figures["throttled_seconds"] = self._increase("throttled_seconds", self._throttled_seconds())
        members = ",".join(f'"{name}":{round(value, 6)}' for name, value in figures.items())
        return b'%b{"process":{%b}}\n' % (MARKER, members.encode())

    def _processes(self) -> list[str]:
        """A process is looked up once, and stays the command's when its parent ends."""
        alive = sorted(filter(str.isdigit, _listing("/proc")), key=int)
        parents = {pid: stat_fields(pid)[1:2] for pid in alive if pid not in self._is_ours}
        for pid, parent in parents.items():
            self._is_ours[pid] = any(map(self._is_ours.get, parent))
        self._is_ours = {pid: self._is_ours[pid] for pid in alive}
        return [pid for pid in alive if self._is_ours[pid]]

    def _increase(self, name: str, total: float) -> float:
        before = self._totals.get(name, 0)
        self._totals[name] = max(before, total)
        return max(0, total - before)

    def _throttled_seconds(self) -> float:
        found = _THROTTLED.search(read(self._cpu_stat))
        return int(found[2]) / (1e6 if found[1] == "usec" else 1e9) if found else 0


def resident_and_peak_bytes(pid: str) -> tuple[int, int]:
    """Zeros for a process that has ended."""
    sizes = dict(_SIZES.findall(read(f"/proc/{pid}/status")))
    return 1024 * int(sizes.get("RSS", 0)), 1024 * int(sizes.get("HWM", 0))


def stat_fields(pid: str) -> list[str]:
    """The fields after the name, which may hold spaces."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _threads(pid: str) -> list[str]:
    return [f"/proc/{pid}/task/{name}" for name in _listing(f"/proc/{pid}/task")]


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _find_cpu_stat() -> str:
    """Of the nearest group that has a quota, or else of our own."""
    folders = [folder for folder in cgroups.folders("cpu") if _THROTTLED.search(read(f"{folder}/cpu.stat"))]
    limited = [
        one for one in folders if (read(f"{one}/cpu.max") or read(f"{one}/cpu.cfs_quota_us"))[:1].isdigit()
    ]
    return f"{(limited or folders)[0]}/cpu.stat" if folders else ""
