"""A small real model that serves made-up requests. Verbose output is switched on from outside."""

import argparse
import random
import time
from itertools import pairwise

import torch
import turns
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=["cnn", "encoder"], default="cnn")
parser.add_argument("--batches", type=int, nargs="+", default=[2, 4], help="drawn at random; repeat to weigh")
parser.add_argument("--requests", type=int, default=100)
parser.add_argument("--pause", type=float, default=0)
arguments = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(0)
if arguments.model == "cnn":
    widths = [3, 48, 96, 128, 192]
    convolutions = [nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in pairwise(widths)]
    layers = [layer for convolution in convolutions for layer in (convolution, nn.GELU())]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(192 * 16, 100))
    inputs = {n: torch.randn(n, 3, 64, 64) for n in arguments.batches}
else:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 512, batch_first=True), 2)
    inputs = {n: torch.randn(n, 16, 256) for n in arguments.batches}

with torch.inference_mode():
    model.eval()
    for request in turns.requests(arguments.requests):
        model(inputs[random.choice(arguments.batches)])
        if request % 50 == 0:
            print(f"served {request} ... ", end="", flush=True)
        time.sleep(arguments.pause)
print("done")
