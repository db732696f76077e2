"""`opwatch report` on large outputs of TensorRT, OpenVINO, LiteRT, nsys, rocprof and ZenDNN.

Run as `python -m benchmarks.gpu_and_edge`. Each input is read at one size and at ten times that size.
"""

import json
import random
import tempfile
from pathlib import Path

from benchmarks import processes
from tests.formats import run_support as made
from tests.support import OPWATCH

NODES = 2000
rng = random.Random(0)


def layers(count):
    return {f"/model/layers.{n}/mlp/MatMul + Add_{n}": rng.uniform(1, 500) for n in range(count)}


def times(count):
    return [rng.randrange(1, 5000) / 1000 for _ in range(count)]


def launches(count):
    names = [f"void kernel_{n}<__half, (int)8>(T1 *, const T1 *, float, int)" for n in range(100)]
    return [(rng.choice(names), rng.randrange(1, 20), rng.randrange(1000, 900_000)) for _ in range(count)]


def profile_and_layers(count):
    named = layers(count)
    return {"profile.json": made.trtexec_profile(named), "layers.json": made.trtexec_layers(named)}


def exported_times(count):
    rows = (f'{{ "startComputeMs" : {n}, "computeMs" : {time} }}' for n, time in enumerate(times(count)))
    return ("[\n  " + "\n, ".join(rows) + "\n]\n").encode()


def openvino_json(count):
    facts = {"node_type": "Convolution", "status": "Status.EXECUTED", "exec_type": "jit_avx2_f32"}
    nodes = [{"name": f"conv{n}", "real_time": str(time), **facts} for n, time in enumerate(times(count))]
    return json.dumps({"detailed_performance": [{"nodes": nodes}]}, indent=4).encode()


def openvino_graph(count):
    port = '<input><port precision="FP32"><dim>1</dim><dim>3</dim><dim>96</dim><dim>96</dim></port></input>'
    nodes = (
        f'<layer name="conv{n}" type="Convolution"><data execTimeMcs="{n + 1}"/>{port}</layer>\n'
        for n in range(count)
    )
    return f"<net><layers>{''.join(nodes)}</layers></net>".encode()


def litert_table(count):
    return made.litert_benchmark(
        [("CONV_2D", f"[out{n}]:{n}", time, 1, 1) for n, time in enumerate(times(count))]
    )


def many_tables(count):
    return b"".join(made.trtexec_table(layers(20)) for _ in range(count))


def zendnn_log(count):
    return b"".join(made.zendnn_line(time, rows=rng.randrange(1, 200)) for time in times(count))


# The title, the smaller size with its unit, and what makes a file or several.
CASES = [
    ("trtexec text", NODES, "layers", lambda count: made.trtexec_table(layers(count))),
    ("trtexec text", 500, "tables", many_tables),
    ("trtexec JSON and layer file", NODES, "layers", profile_and_layers),
    ("trtexec times", 30_000, "inferences", exported_times),
    ("OpenVINO text", NODES, "nodes", lambda count: made.openvino_log(*[times(count)] * 4)),
    ("OpenVINO CSV", NODES, "nodes", lambda count: made.openvino_csv(*[times(count)] * 4)),
    ("OpenVINO JSON", NODES, "nodes", openvino_json),
    ("OpenVINO graph", NODES, "nodes", openvino_graph),
    ("LiteRT", NODES, "nodes", litert_table),
    ("nsys trace", 100_000, "launches", lambda count: made.nsys_trace(launches(count))),
    ("rocprof trace", 100_000, "launches", lambda count: made.rocprof_trace(launches(count))),
    ("ZenDNN", 100_000, "lines", zendnn_log),
]


def cost(content):
    files = content if isinstance(content, dict) else {"input": content}
    with tempfile.TemporaryDirectory() as folder:
        spent = processes.cost(*OPWATCH, "report", made.write(Path(folder), files))
    return f"{sum(map(len, files.values())) / 1e6:.1f} MB", spent


def main():
    row = processes.table("Input", "Size", "File", "Cost", "Ten times: file", "Cost")
    row("Start-up alone", "1 line", *cost(made.zendnn_line()), "", "")
    for title, count, unit, make in CASES:
        row(title, f"{count:,} {unit}", *cost(make(count)), *cost(make(10 * count)))


if __name__ == "__main__":
    main()
