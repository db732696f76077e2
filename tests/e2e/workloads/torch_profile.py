"""Profiles cycles of a small model into the folder given, and prints PyTorch's own figures as JSON."""

import json
import sys
from collections import defaultdict

import torch
from torch import nn
from torch.profiler import profile, record_function, schedule, tensorboard_trace_handler
from torch.utils.flop_counter import FlopCounterMode

CYCLES, WAIT, WARM_UP, ACTIVE = 2, 2, 1, 3

torch.set_num_threads(1)
features = nn.Sequential(
    nn.Conv2d(3, 16, 3, stride=2, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3, groups=4, dilation=2),
    nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1, groups=2),
    nn.Flatten(2),
    nn.Conv1d(8, 8, 5, padding=2),
    nn.AdaptiveAvgPool1d(32),
).eval()
head = nn.Linear(32, 10).eval()


@torch.no_grad()
def predict(batch):
    with record_function("predict"):
        hidden = features(torch.ones(batch, 3, 32, 32))
        hidden = (hidden @ hidden.transpose(1, 2)).softmax(-1) @ hidden
        with torch.autocast("cpu", torch.bfloat16):  # nests a product in one of the same name
            return torch.mm(head(hidden).flatten(1), torch.ones(80, 4)).sum()


def main(folder):
    ops = defaultdict(lambda: {"count": 0, "seconds": 0, "self_seconds": 0})
    write = tensorboard_trace_handler(folder, use_gzip=True)

    def on_trace_ready(profiler):
        write(profiler)
        for row in profiler.key_averages():
            if row.key != "[memory]":
                ops[row.key]["count"] += row.count
                ops[row.key]["seconds"] += row.cpu_time_total / 1e6
                ops[row.key]["self_seconds"] += row.self_cpu_time_total / 1e6

    cycles = schedule(wait=WAIT, warmup=WARM_UP, active=ACTIVE, repeat=CYCLES)
    with profile(
        schedule=cycles, on_trace_ready=on_trace_ready, record_shapes=True, profile_memory=True
    ) as profiler:
        for _ in range(CYCLES * (WAIT + WARM_UP + ACTIVE)):
            predict(1)  # small batches take other convolution back ends
            predict(4)
            profiler.step()
    with FlopCounterMode(display=False) as counter:
        predict(1)
        predict(4)
    print(json.dumps({"ops": ops, "files": CYCLES, "flops": counter.get_total_flops() * CYCLES * ACTIVE}))


if __name__ == "__main__":
    main(sys.argv[1])
