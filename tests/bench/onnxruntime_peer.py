"""Times a model's inference in ONNX Runtime, with all of its graph optimisations."""

import sys
import tempfile
from pathlib import Path

import torch

# isort: split
# Imported first, it would load the system's C++ library, which is too old for PyTorch.
import onnxruntime

from peer import parse_options, print_report, take_turns
from pytorch_peer import classes_of, make_model, time_on_cpu


def main() -> None:
    options = parse_options(__doc__)
    images = torch.randn(options.batch_size, 3, options.image_size, options.image_size)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        model = make_model(options.model).eval()
        torch.onnx.export(model, (images,), path, input_names=["images"], dynamo=False)
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    inputs = {"images": images.numpy()}

    def step() -> torch.Tensor:
        return torch.from_numpy(session.run(None, inputs)[0])

    if not all(step().isfinite().all() for _ in range(options.warm_up_iter)):
        sys.exit("ONNX Runtime's output is not finite")
    seconds = take_turns(options, lambda count: time_on_cpu(step, count))
    threads = session.get_session_options().intra_op_num_threads
    print_report(options, seconds, threads, classes_of(model))


if __name__ == "__main__":
    main()
