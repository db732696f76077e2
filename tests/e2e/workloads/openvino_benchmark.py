"""Runs OpenVINO's benchmark_app on a small CNN. Arguments: where to save the model, then its options."""

import sys

# OpenVINO falls back to a stub that sends nothing when this package cannot be imported.
sys.modules["openvino_telemetry"] = None

import numpy as np  # noqa: E402
import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.tools.benchmark.main import main  # noqa: E402


def convolution(tensor, channels, name):
    weights = np.random.default_rng(0).random((32, channels, 3, 3), dtype=np.float32)
    node = ops.convolution(tensor, ops.constant(weights), [1, 1], [1, 1], [1, 1], [1, 1])
    node.set_friendly_name(name)
    return ops.relu(node)


image = ops.parameter([1, 3, 64, 64], np.float32, name="image")
features = convolution(convolution(image, 3, "stem; 3x3"), 32, "/backbone/layer1/block0/conv")
ov.save_model(ov.Model([ops.softmax(features, 1)], [image]), sys.argv[1], compress_to_fp16=False)
sys.argv[1:1] = ["-m"]
main()
