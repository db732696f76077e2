"""Reads an XSpace: checks that it is whole, then gives each plane to the reader of its device."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from sidecar.formats.base import ProfileCutOff, ProfileTooLarge
from sidecar.formats.xplane import programs, wire
from sidecar.formats.xplane.device import Device
from sidecar.formats.xplane.gpu import Gpu
from sidecar.formats.xplane.host import Host
from sidecar.formats.xplane.plane import Plane, plane_name
from sidecar.formats.xplane.tpu import Tpu
from sidecar.model.records import Entry, Rejected

MAX_PLANES = 256

_PLANES, _HOSTNAMES = 1, 4
_PROGRAM_PLANE = "/host:metadata"
_OP_PLANE = re.compile(r"/(?:host|device):(CPU|GPU|TPU)(?::[0-9]+)?")
_READERS: dict[str, type[Host | Gpu | Tpu]] = {"CPU": Host, "GPU": Gpu, "TPU": Tpu}


def read(file: BinaryIO, settled: bool) -> Iterator[Entry]:
    planes = [(plane_name(file, extent), extent) for extent in _whole_planes(file, settled)]
    readers: dict[str, Host | Device] = {}
    bad_events = 0
    for name, extent in planes:
        if match := _OP_PLANE.fullmatch(name):
            if (kind := match[1]) not in readers:
                readers[kind] = _READERS[kind]()
            plane = Plane(file, extent)
            yield from readers[kind].read(plane)
            bad_events += plane.bad_events

    ran = {site.instruction for reader in readers.values() for site in reader.spans.sites if site.instruction}
    instructions = programs.look_up(file, [extent for name, extent in planes if name == _PROGRAM_PLANE], ran)
    for reader in readers.values():
        yield from reader.entries(instructions)
    if bad_events:
        yield Rejected("bad_event", bad_events)


def _whole_planes(file: BinaryIO, settled: bool) -> list[wire.Extent]:
    """The format has no end marker, but most writers finish with the host's name."""
    planes, has_hostname = [], False
    try:
        for number, content in wire.fields(file, wire.Extent(0, file.seek(0, os.SEEK_END))):
            has_hostname |= number == _HOSTNAMES
            if number == _PLANES:
                planes.append(content)
            if len(planes) > MAX_PLANES:
                raise ProfileTooLarge(f"it has more than {MAX_PLANES} planes")
    except wire.Overrun:
        raise ProfileCutOff("the xplane file ends in the middle of a field") from None
    if not planes or not (has_hostname or settled):
        raise ProfileCutOff("the xplane file ends before its last field")
    return planes
