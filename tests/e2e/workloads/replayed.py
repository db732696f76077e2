"""Serves a small model under ONNX Runtime or OpenVINO, and prints its calls and a digest of its outputs."""

import hashlib
import sys
import time

sys.modules["openvino_telemetry"] = None

import numpy  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

runtime, path = sys.argv[1:]
rng = numpy.random.default_rng(0)
weights = [numpy_helper.from_array(rng.random((512, 512), "float32") / 512, f"w{n}") for n in range(3)]
nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"/block.{n}/dense") for n in range(3)]
ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", 512])] for n in (0, 3)]
model = helper.make_model(
    helper.make_graph(nodes, "dense", *ends, weights),
    opset_imports=[helper.make_opsetid("", 17)],
    ir_version=9,
)
with open(path, "wb") as file:
    file.write(model.SerializeToString())

if runtime == "openvino":
    import openvino

    run = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1})
else:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def run(inputs):
        return session.run(None, inputs)


digest = hashlib.md5()
for call in range(150):
    digest.update(run({"x0": rng.random((64 + call % 3, 512), "float32")})[0].tobytes())
    time.sleep(0.005)
print(digest.hexdigest(), runtime == "openvino" or options.enable_profiling)
