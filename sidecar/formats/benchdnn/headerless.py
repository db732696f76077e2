"""Perf lines whose template was not seen: all of 0.x, and later defaults in a log that lost its start."""

import re

from sidecar.formats.benchdnn.drivers import DRIVER_FLAG
from sidecar.formats.benchdnn.templates import Row, Template

_RATES = "%-time%,%-Gflops%,%0time%,%0Gflops%"
_TIMES = "%-time%,%0time%"
_DIRECTION = r"(?:FWD|BWD)_\w+"
_CELL = r"(?:VANILLA|LBR|GRU)_"

# The driver where the line does not name it, the template, and what its %prb% must contain.
_LAYOUTS = [
    (driver, Template(f"perf,{template}"), re.compile(problem))
    for driver, template, problem in [
        ("", f"%engine%,%impl%,%name%,%prb%,%Gops%,%ctime%,{_RATES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%name%,%prb%,%Gops%,{_RATES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%name%,%prb%,{_TIMES}", DRIVER_FLAG.pattern),
        ("", f"%engine%,%impl%,%prb%,{_TIMES}", DRIVER_FLAG.pattern),
        ("rnn", "%prb%,time(ms):min=%-time%,max=%+time%,avg=%0time%", ""),
        ("rnn", f"%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", rf"^[^,]{{0,200}}{_CELL}"),
        ("conv", f"%name%,%prb%,%Gops%,%Gfreq%,{_RATES}", r"^[^,]*ic\d+_?i[dhw]\d"),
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
            return row
    return None
