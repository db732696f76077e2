"""Prints recorded timing lines at a steady rate, with a log of its own, and calls a small PyTorch model.

Arguments: a file of timing lines, lines a second, and seconds. What it did goes to stderr as JSON.
"""

import hashlib
import json
import os
import sys
import time
from itertools import cycle

import torch

WRITES_PER_SECOND = 100

torch.set_num_threads(1)
model, x = torch.nn.Sequential(torch.nn.LayerNorm(64), torch.nn.Softmax(1)), torch.ones(8, 64)
with open(sys.argv[1], "rb") as file:
    lines = file.readlines()
size = int(sys.argv[2]) // WRITES_PER_SECOND
blocks = [lines[start : start + size] for start in range(0, len(lines) - size + 1, size)]
blocks = [(b"".join(block), sum(float(text.rpartition(b",")[2]) for text in block)) for block in blocks]
writes, seconds, own_log, started = (
    int(sys.argv[3]) * WRITES_PER_SECOND,
    0.0,
    hashlib.sha256(),
    time.monotonic(),
)
for number, (text, milliseconds) in zip(range(writes), cycle(blocks)):
    model(x)
    own_log.update(message := b"served request %d\n" % number)
    os.write(1, text + message)
    seconds += milliseconds / 1000
    time.sleep(max(0, started + number / WRITES_PER_SECOND - time.monotonic()))
done = {"lines": writes * size, "seconds": seconds, "calls": writes, "log": own_log.hexdigest()}
print(json.dumps(done), file=sys.stderr)
