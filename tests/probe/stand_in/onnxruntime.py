"""As much of ONNX Runtime as the probe touches, for interpreters that have nothing installed."""

import json
import os
import sys
import time
import types

__version__ = "0.0"


class ndarray:
    __module__ = "numpy"
    dtype, shape = "float32", (1, 8)


sys.modules["numpy"] = types.SimpleNamespace(ndarray=ndarray)


class SessionOptions:
    enable_profiling, intra_op_num_threads, log_severity_level = False, 1, 2
    profile_file_prefix = optimized_model_filepath = ""


class InferenceSession:
    def __init__(self, path, options=None, **settings):
        if options and options.enable_profiling and os.environ.get("PROFILING_FAILS"):
            raise RuntimeError("no profiler here")
        self._path, self._events = options and options.profile_file_prefix, []
        self._sess = types.SimpleNamespace(run=self._run)

    def _run(self, *arguments):
        at, node = len(self._events), {"op_name": "MatMul", "provider": "CPU"}
        self._events.append({"cat": "Session", "name": "model_run", "ts": at, "dur": 1000, "args": {}})
        self._events.append({"cat": "Node", "name": "head_kernel_time", "ts": at, "dur": 900, "args": node})
        time.sleep(0.002)

    def run(self, outputs, input_feed):
        return self._run()

    run_with_iobinding = run_with_ort_values = run

    def get_providers(self):
        return ["CPUExecutionProvider"]

    def get_outputs(self):
        return []

    def end_profiling(self):
        with open(self._path, "w") as file:
            json.dump(self._events, file)
        return self._path
