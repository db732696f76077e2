"""A FastAPI server around a small real model. It knows nothing of opwatch.

POST /change/NAME plants a fault. Each request checks that its output is what it was before any capture.
"""

import os
import random
import sys

import torch
from fastapi import FastAPI
from torch import nn

WIDTH = int(os.environ.get("WIDTH", "256"))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(100, WIDTH), nn.Sequential(Block(), Block(), Block())

    def forward(self, tokens):
        return self.blocks(self.embed(tokens))


torch.manual_seed(0)
torch.set_num_threads(1)
app, model, first_outputs = FastAPI(), Encoder().eval(), {}


@app.get("/infer")
def infer(times: int = 1):
    with torch.inference_mode():
        for _ in range(times):
            length = random.randint(16, 48)
            output = model(torch.arange(length)[None])
            assert torch.equal(output, first_outputs.setdefault(length, output))
    return os.getpid()


@app.post("/change/{name}")
def change(name: str):
    layer = model.blocks[1].up
    if name == "slow-layer":
        layer.forward = lambda x: [nn.Linear.forward(layer, x) for _ in range(20)][0]  # noqa: RUF015
    elif name == "bf16":
        model.bfloat16()
    else:
        layer.__dict__.pop("forward", None)
    first_outputs.clear()


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
