"""Lets several processes serve their requests in turns, so that a noisy machine slows all of them alike."""

import os

REQUESTS_PER_TURN = 4


def requests(count):
    """The request numbers. If stdin is the socket of `in_turns`, each turn waits for it."""
    takes_turns = "TAKES_TURNS" in os.environ
    if takes_turns:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for number in range(count):
        if takes_turns and number % REQUESTS_PER_TURN == 0:
            os.write(0, b".")
            os.read(0, 1)
        yield number
