"""A real ONNX Runtime session that writes one profile. Without pre-packed weights it is really slower."""

import argparse
import os
import random

import numpy
import onnxruntime
import turns
from onnx import TensorProto, helper, numpy_helper

parser = argparse.ArgumentParser()
parser.add_argument("profile")
parser.add_argument("--batches", type=int, nargs="+", default=[2, 4])
parser.add_argument("--requests", type=int, default=300)
parser.add_argument("--no-prepacking", action="store_true")
arguments = parser.parse_args()

WIDTH, LAYERS = 384, 3
rng = numpy.random.default_rng(0)
weights = [
    numpy_helper.from_array(rng.random((WIDTH, WIDTH), "float32") / WIDTH, f"w{n}") for n in range(LAYERS)
]
nodes = [
    helper.make_node("Gemm", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"dense{n}", transB=1) for n in range(LAYERS)
]
ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", WIDTH])] for n in (0, LAYERS)]
graph = helper.make_graph(nodes, "dense", *ends, weights)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.enable_profiling, options.profile_file_prefix = True, arguments.profile
options.add_session_config_entry("session.disable_prepacking", str(int(arguments.no_prepacking)))
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
for _ in turns.requests(arguments.requests):
    session.run(None, {"x0": rng.random((random.choice(arguments.batches), WIDTH), "float32")})
os.rename(session.end_profiling(), arguments.profile)
