"""Times an ONNX file's inference in ONNX Runtime or OpenVINO, with all of their optimisations."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from peer import parse_options, print_report, take_turns, time_on_cpu

# A step, and the threads that the engine says it has.
Engine = tuple[Callable[[], Any], int]


def sample(shape: list[int], holds_tokens: bool) -> Any:
    random = np.random.default_rng(0)
    return random.integers(1000, size=shape) if holds_tokens else random.random(shape, np.float32)


def in_onnxruntime(options: argparse.Namespace) -> Engine:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(options.model, settings, ["CPUExecutionProvider"])
    inputs = {x.name: sample(x.shape, "int" in x.type) for x in session.get_inputs()}
    return lambda: session.run(None, inputs)[0], session.get_session_options().intra_op_num_threads


def in_openvino(options: argparse.Namespace) -> Engine:
    # Otherwise it reports its use to its makers.
    os.environ["CI"] = "true"
    import openvino

    precision = {"fp32": "f32", "bf16": "bf16"}[options.dtype]
    config = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": options.threads}
    model = openvino.Core().compile_model(options.model, "CPU", config)
    if model.get_property("INFERENCE_PRECISION_HINT").get_type_name() != precision:
        sys.exit(f"OpenVINO does not compute in {precision} on this CPU")
    inputs = [sample(list(x.shape), x.element_type.is_integral()) for x in model.inputs]
    infer = partial(model.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return lambda: infer(inputs)[0], model.get_property("INFERENCE_NUM_THREADS")


def main() -> None:
    options = parse_options(__doc__)
    step, threads = (in_openvino if options.engine == "openvino" else in_onnxruntime)(options)
    if not all(np.isfinite(step()).all() for _ in range(options.warm_up_iter)):
        sys.exit("the peer's output is not finite")
    seconds = take_turns(options, partial(time_on_cpu, step))
    print_report(options, seconds, threads, step().shape[-1])


if __name__ == "__main__":
    main()
