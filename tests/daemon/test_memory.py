"""The daemon seldom collects garbage, so a round of work must leave none behind."""

import gc
import random
import sys

from tests.support import append, line


def test_rounds_of_reading_judging_and_reclaiming_leave_nothing_behind(harness):
    rng = random.Random(1)
    lines = [line(rng.lognormvariate(0, n % 7 / 10), shape=f"{n % 49 + 1}x32:32x8") for n in range(2500)]

    def blocks_after(rounds):
        for _ in range(rounds):
            append(harness.log, b"".join(lines))
            harness.scrape(seconds=2, only=())
        return sys.getallocatedblocks()

    harness.start(reclaim=True)
    blocks_after(20)
    gc.collect()
    gc.disable()
    try:
        before = blocks_after(10)
        growth, cycles = blocks_after(40) - before, gc.collect()
    finally:
        gc.enable()
    assert cycles == 0
    assert growth < 1500  # the history gains a point in each round
