"""The first process of the model's container. The bundle's `start` script runs it.

Arguments: the folder for timings, the most bytes that they may take, and the command.
"""

import sys
from collections.abc import Sequence

from sidecar.probe.spool import Spool
from sidecar.relay import child, supervisor
from sidecar.relay.pump import Pump

ENVIRONMENT_DESCRIPTOR = 9


def main(report_markers: Sequence[bytes]) -> None:
    folder, max_bytes, *command = sys.argv[1:]
    if not command:
        sys.exit("opwatch: the container has no command of its own after opwatch's")
    with open(ENVIRONMENT_DESCRIPTOR, "rb") as hexadecimal:
        environment = supervisor.original_environment(bytes.fromhex(hexadecimal.read().decode()))
    spool = Spool(folder, "relay", int(max_bytes))
    pump = Pump(spool, report_markers)
    status = supervisor.supervise(command, environment, spool, pump, chore=lambda: supervisor.share(folder))
    child.exit_like(status)
