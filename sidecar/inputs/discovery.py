"""Expands files, folders and globs into the regular files that they name right now."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from sidecar.probe.spool import SEGMENT_NAME

MAX_FOLDER_DEPTH = 16
COPY_SECONDS = 2

FileId = tuple[int, int]

_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".swp", "~")
_ROTATED = re.compile(r"(.+?)[.-]\d[\d._T:-]*")


class Found(NamedTuple):
    path: str
    status: os.stat_result


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def original_of(path: str) -> str | None:
    """`v.log` for `v.log.1` or `v.log-20270102`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, match[1]) if (match := _ROTATED.fullmatch(name)) else None


def rotations(files: Iterable[Found]) -> list[list[Found]]:
    """The parts of each log, oldest first. Numbered names alone may be several workers' logs."""
    groups = defaultdict(list)
    for found in files:
        groups[original_of(found.path) or found.path].append(found)
    logs = []
    for name, parts in groups.items():
        if any(part.path == name or SEGMENT_NAME.fullmatch(os.path.basename(part.path)) for part in parts):
            logs.append(_oldest_first(name, parts) if len(parts) > 1 else parts)
        else:
            logs += [[part] for part in parts]
    return logs


def _oldest_first(name: str, parts: list[Found]) -> list[Found]:
    """Files that were copied together have lost their times, and only their names tell the order."""
    times = [part.status.st_mtime for part in parts if part.path != name]
    has_times = max(times) - min(times) > COPY_SECONDS

    def age(part: Found) -> tuple[bool, float, int, str]:
        suffix = part.path[len(name) + 1 :]
        number = int(suffix) if suffix.isdecimal() and len(suffix) <= 4 else 0  # `v.log.2` precedes `v.log.1`
        return part.path == name, part.status.st_mtime * has_times, -number, suffix

    return sorted(parts, key=age)


def root_of(pattern: str) -> str:
    """The folder in which new matches appear first."""
    while glob.has_magic(pattern) or not os.path.isdir(pattern):
        pattern = os.path.dirname(pattern)
    return os.path.realpath(pattern)


def expand(pattern: str, skip: Container[str] = ()) -> Iterator[Found]:
    """Folders are searched in depth, but for the paths in `skip`, hidden files and temporary files."""
    if not glob.has_magic(pattern) or os.path.lexists(pattern):
        return _visit(pattern, skip, 0)
    paths = sorted(glob.iglob(pattern, recursive=True))
    wanted = (path for path in paths if _is_input(path))
    return (found for path in wanted for found in _visit(path, skip, 0))


def expand_rotated(pattern: str) -> Iterator[Found]:
    """Rotated names of a pattern's files, which may hold lines that we have not reached yet."""
    if os.path.isdir(pattern) or pattern.endswith("*"):
        return
    literal = os.path.lexists(pattern) or not glob.has_magic(pattern)
    for path in glob.glob((glob.escape(pattern) if literal else pattern) + "[.-][0-9]*", recursive=True):
        if original_of(path):
            yield from _visit(path, (), MAX_FOLDER_DEPTH)


def find_by_inode(folder: str, inode: int) -> str | None:
    """Where a file went that was renamed within its folder."""
    try:
        with os.scandir(folder) as entries:
            return next((entry.path for entry in entries if entry.inode() == inode), None)
    except OSError:
        return None


def _is_input(path: str) -> bool:
    return not path.endswith(_TEMPORARY_SUFFIXES)


def _visit(path: str, skip: Container[str], depth: int) -> Iterator[Found]:
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and path not in skip:
            yield Found(path, status)
        elif stat.S_ISDIR(status.st_mode) and depth < MAX_FOLDER_DEPTH:
            if depth and os.path.islink(path):
                return  # links to folders can form loops
            for name in sorted(os.listdir(path)):
                if not name.startswith(".") and _is_input(name):
                    yield from _visit(os.path.join(path, name), skip, depth + 1)
    except OSError:
        return  # gone or out of reach for now; the next scan tries again
