"""What a process can read about its own container, in cgroup v1 or v2, with no privilege."""

from __future__ import annotations

import re


def read(path: str) -> str:
    """Empty if the file is not there."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def folders(controller: str) -> list[str]:
    """Our group's folder and its parents'. A container sees its own group at the root, whatever its path."""
    found = []
    for line in read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            found += [
                f"/sys/fs/cgroup/{controllers}{'/'.join(parts[:end])}" for end in range(len(parts), 0, -1)
            ]
    return found


def number(text: str, name: str) -> int | None:
    """From a line such as `name 12` or `name: 12 kB`."""
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def free_memory_bytes() -> int:
    free = 1024 * (number(read("/proc/meminfo"), "MemAvailable") or 0)
    for folder in folders("memory"):
        for limit_file, usage_file in [("max", "current"), ("limit_in_bytes", "usage_in_bytes")]:
            limit, usage = (read(f"{folder}/memory.{name}").strip() for name in (limit_file, usage_file))
            if limit.isdigit() and usage.isdigit():
                droppable = number(read(f"{folder}/memory.stat"), "inactive_file") or 0
                free = min(free, int(limit) - int(usage) + droppable)
    return free


def resident_bytes() -> int:
    return 1024 * (number(read("/proc/self/status"), "VmRSS") or 0)
