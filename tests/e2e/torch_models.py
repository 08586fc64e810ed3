"""Exports small PyTorch models, and holds their training in Tandem against PyTorch's."""

import copy

import onnx
import torch
from onnx import numpy_helper
from safetensors.torch import load_file, save_file
from torch import nn

from command import tandem_json

EXPORTERS = {
    "older": {
        "dynamo": False,
        "do_constant_folding": False,
        "training": torch.onnx.TrainingMode.PRESERVE,
    },
    "older_eval": {"dynamo": False, "do_constant_folding": False},
    "older_folding": {"dynamo": False},
    "newer": {"optimize": False, "verbose": False},
    "newer_optimising": {"verbose": False},
}
TRAIN = "--data data.safetensors -b 6 --warm-up=no --lr 0.1 --weight-decay 0.01 --shuffle=no"


class Model(nn.Module):
    """Takes its forward function, and its parts by name. A plain tensor becomes a buffer."""

    def __init__(self, forward, **parts) -> None:
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(self, x)


def export(model: nn.Module, x: torch.Tensor, exporter: str = "older") -> None:
    """Writes m.onnx, and data.safetensors with three classes."""
    options = EXPORTERS[exporter]
    torch.onnx.export(
        copy.deepcopy(model), (x,), "m.onnx", input_names=["x"], output_names=["y"], **options
    )
    if exporter == "older":
        # Tracing has moved the running statistics.
        stored = onnx.load("m.onnx").graph.initializer
        moved = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in stored}
        model.load_state_dict({k: v for k, v in moved.items() if "running_" in k}, strict=False)
    save_file({"x": x, "labels": torch.arange(len(x)) % 3}, "data.safetensors")


def trained(model: nn.Module, steps: int = 2) -> dict[str, torch.Tensor]:
    model, data = copy.deepcopy(model), load_file("data.safetensors")
    sgd = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    for _ in range(steps):
        sgd.zero_grad()
        nn.functional.cross_entropy(model(data["x"]), data["labels"]).backward()
        sgd.step()
    return model.state_dict()


def assert_state(path: str, expected: dict[str, torch.Tensor], tolerance: float = 1e-4) -> None:
    """The file has just the tensors of the `state_dict`."""
    got = load_file(path)
    assert got.keys() == expected.keys()
    for name, values in expected.items():
        torch.testing.assert_close(got[name], values, rtol=tolerance, atol=tolerance, msg=name)


def assert_trains_alike(model: nn.Module, flags: str = "", file: str = "m.onnx") -> dict:
    report = tandem_json(f"--model {file} {TRAIN} --run-iter 2 --save end {flags}")
    assert_state("end", trained(model))
    return report
