"""Operators as PyTorch exports them, forward and backward, against PyTorch in fp64."""

import copy
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from command import tandem
from onnx_models import assert_same, oracle


class Learned(nn.Module):
    """Applies a layer to its input plus a parameter, whose gradient is thus the input's."""

    def __init__(self, layer: Callable, shape: tuple[int, ...]):
        super().__init__()
        self.layer, self.offset = layer, nn.Parameter(0.01 * torch.randn(shape))

    def forward(self, x):
        y = self.layer(x + self.offset)
        return y[0] if isinstance(y, tuple) else y


PLACES = torch.tensor([[0, 2, 2], [1, 1, 1], [3, 0, 4]])


def scattering(how: str) -> Callable:
    return lambda x: x[:, :5].scatter_reduce(1, PLACES, x[:, 5:] * torch.tensor([1, 0, 1]), how)


def sampling(mode: str, padding: str, aligns: bool) -> Callable:
    return lambda x: functional.grid_sample(
        x, x[:, : x.dim() - 2].movedim(1, -1), mode, padding, aligns
    )


def written(x):
    y = x.clone()
    y[:, 1:3] = x[:, 4:] * 2
    return y


def circular(x):
    return (
        x.sin()
        + (100 * x).cos() / 100
        + (x / 4).tan()
        + x.atan()
        + (x / 5).asin()
        + 2 * (x / 5).acos()
    )


def hyperbolic(x):
    return x.sinh() + x.cosh() + x.asinh() + (x * x + 1.5).acosh() + (x / 5).atanh()


def attending(x):
    mask = torch.tensor([True, False, True, True, False]).expand(5, 5)
    grouped = functional.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
    )
    return grouped + functional.scaled_dot_product_attention(x, x, x, mask)


def rotating(x):
    angles = torch.arange(10.0).reshape(5, 2).to(x.dtype)
    if x.dtype == torch.float64:  # PyTorch has no gradient for its operator.
        pairs = torch.view_as_complex(x[..., :4].unflatten(-1, (2, 2)).contiguous())
        turned = torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(-2)
        return torch.cat([turned, x[..., 4:]], -1)
    places = torch.arange(5).expand(3, 5)
    return torch.onnx.ops.rotary_embedding(
        x, angles.cos(), angles.sin(), places, interleaved=True, rotary_embedding_dim=4
    )


def weighted_loss(x):
    weights = torch.arange(1.0, 6).to(x.dtype)
    each = functional.cross_entropy(x, PLACES, weights, ignore_index=1, reduction="none")
    return each + functional.nll_loss(x, PLACES, weights, ignore_index=2)


# For the layers' weights. With some, bf16 flips a ReLU, and with it a fifth of a gradient.
torch.manual_seed(0)
# The layer, the shape of a sample, and the opset if it takes the newer exporter.
CASES = {
    "transposed": (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (4, 5, 4), None),
    "transposed_wide": (nn.ConvTranspose2d(16, 32, 4, 2, 1), (16, 9, 8), None),
    "transposed_past_its_reach": (nn.ConvTranspose1d(3, 2, 3, 3, 0, 2, dilation=2), (3, 5), None),
    "transposed_3d": (nn.ConvTranspose3d(4, 2, 3, (2, 1, 2), 1, groups=2), (4, 2, 3, 4), None),
    "conv_3d": (nn.Conv3d(4, 6, (3, 2, 3), (2, 1, 1), 1, (2, 1, 1), 2), (4, 7, 4, 5), None),
    "conv_3d_newer": (nn.Conv3d(2, 3, 2, bias=False), (2, 3, 4, 5), 20),
    "pieces": (
        lambda x: x.chunk(2, 1)[1] * x.split([1, 2], 2)[0][:, :2] + x.unbind(1)[-1][:, None],
        (4, 3),
        20,
    ),
    "lstm": (nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), (6, 4), None),
    "lstm_newer": (nn.LSTM(4, 5, batch_first=True), (6, 4), 20),
    "gru": (nn.GRU(4, 5, 2, batch_first=True, bidirectional=True), (6, 4), None),
    "rnn": (nn.RNN(4, 5, nonlinearity="relu", batch_first=True), (6, 4), None),
    "circular": (circular, (9,), None),
    "hyperbolic": (hyperbolic, (9,), 20),
    "steps": (
        lambda x: x * x.sign() + x * x.round() + functional.selu(x) + functional.celu(x, 2),
        (9,),
        None,
    ),
    "einsum": (lambda x: torch.einsum("...ij,...jk,...kk->...ki", x, x, x), (4, 4), None),
    "top_k": (
        lambda x: x.topk(5, 1)[0] * x.topk(5, 1, largest=False)[0] + x.argmin(1, True),
        (13, 2),
        None,
    ),
    **{f"scatter_{how}": (scattering(how), (8,), 20) for how in ["sum", "prod", "amax", "amin"]},
    "scatter_nd": (written, (6,), None),
    "group_norm": (nn.GroupNorm(2, 6), (6, 3, 4), 21),
    "rms_norm": (nn.RMSNorm((3, 4), 1e-5), (2, 3, 4), 23),
    "attention": (attending, (4, 5, 6), 23),
    "rotary": (rotating, (2, 5, 6), 23),
    "grid_zeros": (sampling("bilinear", "zeros", False), (3, 4, 5), None),
    "grid_border": (sampling("bicubic", "border", True), (3, 4, 5), None),
    "grid_reflection": (sampling("bilinear", "reflection", False), (3, 3, 4, 5), None),
    "pixel_shuffle": (nn.PixelShuffle(2), (8, 2, 3), None),
    "losses": (weighted_loss, (5, 3), None),
    "reductions": (lambda x: x.prod(1) + x.logsumexp(1) + x.norm(1, 1), (5, 3), None),
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name: str) -> None:
    layer, shape, opset = CASES[name]
    torch.manual_seed(0)
    x = torch.randn(3, *shape)
    model = Learned(layer, x.shape)
    newer = {"dynamo": True, "optimize": False, "opset_version": opset, "verbose": False}
    older = {"dynamo": False, "do_constant_folding": False}
    torch.onnx.export(model, (x,), "m.onnx", input_names=["x"], **(newer if opset else older))
    exact = copy.deepcopy(model).double()
    y = exact(x.double())
    labels = torch.randn(y.shape)
    functional.mse_loss(y, labels.double()).backward()
    save_file({"x": x, "labels": labels}, "data.safetensors")

    step = (
        "--model m.onnx --data data.safetensors -b 3 --loss mse --learn offset --shuffle=no"
        " --warm-up=no --run-iter 1 --weight-decay 0 --checkpoint end --overwrite"
    )
    for flags in ["--mode eager", "--mode jit", "--device reference"]:
        tandem(f"{step} {flags} --save end.onnx")
        saved = load_file("end")
        for key, parameter in exact.named_parameters():
            error = (saved[f"optimizer.velocity.{key}"] - parameter.grad).norm()
            assert error <= 1e-4 * parameter.grad.norm(), (flags, key)
    tandem(f"{step} --mode jit --dtype bf16")
    gradient = exact.offset.grad
    assert (load_file("end")["optimizer.velocity.offset"] - gradient).norm() < 0.1 * gradient.norm()

    tandem("run end.onnx --input data.safetensors --output out.safetensors")
    actual = {key: value.numpy() for key, value in load_file("out.safetensors").items()}
    assert_same(actual, oracle(Path("end.onnx"), {"x": x.numpy()}), atol=1e-4)
