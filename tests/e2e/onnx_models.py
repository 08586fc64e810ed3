"""Builds small ONNX models, and runs them in Tandem and in ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch  # noqa: F401

# isort: split
# Imported before PyTorch, it would load the system's C++ library, which is too old for that.
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

from command import tandem

Arrays = dict[str, np.ndarray]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def node(op: str, inputs: str, outputs: str = "y", **attributes: object) -> onnx.NodeProto:
    """The names are separated by commas."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Arrays,
    weights: dict[str, object] | None = None,
    outputs: str = "y",
    opset: int = 18,
    open_batch: bool = False,
) -> onnx.ModelProto:
    ports = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            ["N", *x.shape[1:]] if open_batch else x.shape,
        )
        for name, x in inputs.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split(",")]
    graph = helper.make_graph(nodes, "test", ports, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def save(model: onnx.ModelProto, inputs: Arrays) -> str:
    """Returns the flags that run it."""
    Path("m.onnx").write_bytes(model.SerializeToString())
    save_file({name: np.asarray(x, order="C") for name, x in inputs.items()}, "in.safetensors")
    return "run m.onnx --input in.safetensors --output out.safetensors"


def run(model: onnx.ModelProto, inputs: Arrays, flags: str = "") -> Arrays:
    tandem(f"{save(model, inputs)} {flags}")
    return load_file("out.safetensors")


def oracle(model: onnx.ModelProto | Path, inputs: Arrays) -> Arrays:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model if isinstance(model, Path) else model.SerializeToString(), settings
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(actual: Arrays, expected: Arrays, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (values.dtype, values.shape), name
        np.testing.assert_allclose(actual[name], values, rtol, atol, err_msg=name)
