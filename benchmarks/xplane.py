"""`opwatch report` against xprof's framework_op_stats, on real recordings repeated to 50 MB.

Run as `python -m benchmarks.xplane`. XPROF_PYTHON names an interpreter that has xprof, if this one has not.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

from benchmarks import processes
from sidecar.formats.xplane import schema, wire
from sidecar.formats.xplane.plane import Plane, plane_name
from tests.support import DATA, OPWATCH

WORKLOADS = {
    "TensorFlow SavedModel": "tf-savedmodel-cnn",
    "TensorFlow, every allocation traced": "tf-bfc-memory",
    "JAX on CPU": "jax-cpu",
}
FILE_BYTES = 50_000_000
PLANES_FIELD, LINES_FIELD = 1, 3
# They tie events together, so each repeat needs its own.
ID_STATS = ("_p", "_c", "id", "step_num", "run_id")
XPROF = """
import sys
from xprof.convert import raw_to_tool_data
table, _ = raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], "framework_op_stats", {})
assert table
"""


def field(number: int, content: bytes) -> bytes:
    return wire.varint(number << 3 | 2) + wire.varint(len(content)) + content


def repeat_line(data: bytes, repeats: int, period_ps: int, id_prefixes: tuple[bytes, ...]) -> bytes:
    line = schema.Line.FromString(data)
    events = list(line.events)
    ids = [
        (event.stats, position, schema.Stat.FromString(raw))
        for event in events
        for position, raw in enumerate(event.stats)
        if raw.startswith(id_prefixes)
    ]
    for name in ("id", "name", "timestamp_ns"):
        line.ClearField(name)
    line.DiscardUnknownFields()
    parts = [data]
    for _ in range(repeats - 1):
        for event in events:
            event.offset_ps += period_ps
        for stats, position, stat in ids:
            value = "uint64_value" if stat.HasField("uint64_value") else "int64_value"
            setattr(stat, value, getattr(stat, value) + 10_000)
            stats[position] = stat.SerializeToString()
        parts.append(line.SerializeToString())
    return b"".join(parts)


def repeat_host_plane(file: BinaryIO, extent: wire.Extent, size: int) -> bytes:
    plane = Plane(file, extent)
    period_ps = max(event.offset_ps + event.duration_ps for line in plane.lines() for event in line.events())
    repeats = size // sum(line.size for line in wire.descend(file, extent, LINES_FIELD)) + 1
    parts, position = [], extent.start
    for number, content in wire.fields(file, extent):
        if number == LINES_FIELD:
            line = repeat_line(content.read(file), repeats, period_ps, plane.prefixes(*ID_STATS))
            parts.append(field(number, line))
        else:
            parts.append(wire.Extent(position, content.end).read(file))
        position = content.end
    return b"".join(parts)


def build(recording: Path, path: Path, size: int = FILE_BYTES) -> None:
    with recording.open("rb") as file, path.open("wb") as out:
        for number, content in wire.fields(file, wire.Extent(0, recording.stat().st_size)):
            is_host = number == PLANES_FIELD and plane_name(file, content) == "/host:CPU"
            out.write(
                field(number, repeat_host_plane(file, content, size) if is_host else content.read(file))
            )


def main() -> None:
    row = processes.table("Profile of 50 MB", "opwatch", "xprof", "Faster", "Memory")
    for title, name in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:  # a fresh one, since xprof leaves a cache in it
            build(DATA / f"xplane/{name}.xplane.pb", path := Path(folder) / "host.xplane.pb")
            ours = processes.cost(*OPWATCH, "report", path)
            theirs = processes.cost(os.environ.get("XPROF_PYTHON", sys.executable), "-c", XPROF, path)
            row(title, ours, theirs, *ours.against(theirs))


if __name__ == "__main__":
    main()
