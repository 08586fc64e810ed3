"""Attention is found in what either exporter writes, and changes no result."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from command import tandem, tandem_json

MASK = torch.rand(2, 1, 1, 20, generator=torch.Generator().manual_seed(0)) > 0.3

FORMS = {
    "plain": functional.scaled_dot_product_attention,
    "causal": lambda *x: functional.scaled_dot_product_attention(*x, is_causal=True),
    "masked": lambda *x: functional.scaled_dot_product_attention(*x, MASK),
    "by hand": lambda q, k, v: (q @ k.transpose(2, 3) / 3 + MASK.float().log()).softmax(-1) @ v,
}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(32, 96) for _ in FORMS)

    def forward(self, x):
        for project, attend in zip(self.projections, FORMS.values(), strict=True):
            heads = project(x).reshape(2, 20, 3, 4, 8).permute(2, 0, 3, 1, 4)
            x = x + attend(*heads.unbind()).transpose(1, 2).flatten(2)
        return x


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 17), (True, 18), (True, 23)])
def test_each_form_is_one_kernel(dynamo, opset):
    torch.manual_seed(0)
    model, x = Block().eval(), torch.randn(2, 20, 32)
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(model, (x,), "m.onnx", dynamo=dynamo, opset_version=opset, **names)
    save_file({"x": x}, "in.safetensors")
    for mode in ["eager", "jit"]:
        files = f"--input in.safetensors --output {mode}.safetensors --dump-prof {mode}.json"
        tandem(f"run m.onnx --mode {mode} --run-iter 1 {files}")
        torch.testing.assert_close(load_file(f"{mode}.safetensors")["y"], model(x).detach())
        kernels = tandem_json(f"profile {mode}.json -t 0")["device"]
        assert sum(row["op"].startswith("attention") for row in kernels) == len(FORMS)
