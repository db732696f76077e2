"""Prints a recording as the model printed it. The chart's example pod runs this in place of a model."""

import gzip
import math
import signal
import sys
import time
from importlib.resources import files
from itertools import cycle, islice
from typing import BinaryIO

import click

WRITES_PER_SECOND = 10
LINES_PER_SECOND = 1000


def replay(recording: str, output: BinaryIO, seconds: float, lines_per_second: int = LINES_PER_SECOND) -> int:
    """Return the number of executions written."""
    content = gzip.decompress((files("sidecar.commands.demo") / f"{recording}.log.gz").read_bytes())
    lines, executions, writes = cycle(content.splitlines(keepends=True)), 0, 0
    started = time.monotonic()
    while (writes := writes + 1) <= seconds * WRITES_PER_SECOND:
        text = b"".join(islice(lines, lines_per_second // WRITES_PER_SECOND))
        output.write(text)
        output.flush()
        executions += text.count(b",exec,")
        time.sleep(max(0, started + writes / WRITES_PER_SECOND - time.monotonic()))
    return executions


@click.command()
@click.argument("recording", type=click.Choice(["healthy", "avx2"]))
@click.option("--seconds", default=math.inf)
@click.option("--lines-per-second", default=LINES_PER_SECOND)
def main(recording: str, seconds: float, lines_per_second: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a container's first process has no default action
    click.echo(f"replaying the recording '{recording}'; no model is running")
    click.echo(f"replayed {replay(recording, sys.stdout.buffer, seconds, lines_per_second)} executions")


if __name__ == "__main__":
    main()
