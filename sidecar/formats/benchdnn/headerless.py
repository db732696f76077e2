"""Perf lines whose template was not seen: all of 0.x, and later defaults in a log that lost its start."""

import re

from sidecar.formats.benchdnn.drivers import DRIVER_FLAG
from sidecar.formats.benchdnn.templates import Row, Template

_RATES = "%-time%,%-Gflops%,%0time%,%0Gflops%"
_TIMES = "%-time%,%0time%"
_DIRECTION = r"(?:FWD|BWD)_\w+"
_CONVOLUTION = r"^[^,]*ic\d+_?i[dhw]\d"
_CELL = r"(?:VANILLA|LBR|GRU)_"

# The driver where the line does not name it, the template, and what its %prb% must contain.
_LAYOUTS = [
    (driver, Template(f"perf,{template}"), re.compile(problem))
    for driver, template, problem in [
        ("", f"%engine%,%impl%,%name%,%prb%,%Gops%,%ctime%,{_RATES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%name%,%prb%,%Gops%,{_RATES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%name%,%prb%,{_TIMES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%prb%,{_TIMES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%prb%,{_TIMES}", DRIVER_FLAG.pattern),
        ("conv", f"%engine%,%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", _CONVOLUTION),
        ("rnn", "%prb%,time(ms):min=%-time%,max=%+time%,avg=%0time%", ""),
        ("rnn", f"%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", rf"^[^,]{{0,200}}{_CELL}"),
        ("conv", f"%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", _CONVOLUTION),
        ("ip", f"%prb%,{_RATES}", rf"^(?:\d+,){{5,6}}[^,]*,{_DIRECTION},\w+$"),
        ("reorder", "%prb%,%-time%,%-bw%,%0time%,%0bw%", r"^\d+,[a-z]+\d+,[a-z]+\d+,"),
        ("shuffle", f"%prb%,{_TIMES}", rf"^{_DIRECTION},[a-z]+\d+,"),
        ("bnorm", f"%prb%,{_TIMES}", rf"^[^,]*,{_DIRECTION},\w*,[a-z]+\d+,"),
    ]
]


def read(line: str) -> Row | None:
    for driver, template, problem in _LAYOUTS:
        if (row := template.read(line)) and problem.search(row.texts["prb"]):
            row.texts["driver"] = driver
            _move_name_out_of_impl(row.texts)
            return row
    return None


def _move_name_out_of_impl(texts: dict[str, str]) -> None:
    """Before 1.7 a problem's name stood where the implementation does now. The problem ends in it too."""
    name = texts.get("impl", "").strip('"')
    if name and "name" not in texts and texts["prb"].rstrip('"').endswith((f"n{name}", f'n"{name}')):
        texts["name"] = texts.pop("impl")
