"""Serves a small ONNX model, and profiles windows of its requests into the folder given."""

import sys

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

WINDOWS, REQUESTS, TRIPS = 2, 40, 3


def value(name, type=TensorProto.FLOAT, shape=("batch", 64)):
    return helper.make_tensor_value_info(name, type, shape)


def branch(op):
    return helper.make_graph([helper.make_node(op, ["product"], [op], name=op)], op, [], [value(op)])


def model():
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["go_on"], name="go_on"),
            helper.make_node("MatMul", ["state", "weights"], ["product"], name="project"),
            helper.make_node("Less", ["trip", "one"], ["first"], name="first"),
            helper.make_node(
                "If", ["first"], ["next"], name="pick", then_branch=branch("Relu"), else_branch=branch("Tanh")
            ),
        ],
        "body",
        [value("trip", TensorProto.INT64, ()), value("go", TensorProto.BOOL, ()), value("state")],
        [value("go_on", TensorProto.BOOL, ()), value("next")],
    )
    constants = {
        "weights": np.eye(64, dtype="f4"),
        "trips": np.array(TRIPS),
        "one": np.array(1),
        "yes": np.array(True),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Loop", ["trips", "yes", "x"], ["looped"], name="loop", body=body),
            helper.make_node("Softmax", ["looped"], ["y"], name="softmax"),
        ],
        "model",
        [value("x")],
        [value("y")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(
        graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def profiled_session(model, folder):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = f"{folder}/model"
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    for _ in range(WINDOWS):
        session = profiled_session(model(), sys.argv[1])
        for request in range(REQUESTS):
            session.run(None, {"x": np.ones((8 if request % 2 else 32, 64), "f4")})
        session.end_profiling()
