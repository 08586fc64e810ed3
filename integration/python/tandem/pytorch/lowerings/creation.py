"""The ops that make tensors, copy them, or draw them at random."""

import torch

from tandem.pytorch.lowerings.table import Operand, Result, lowers, with_no_slope
from tandem.pytorch.values import Number, Value


@lowers("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty")
def zeros(out: Result, *shown_by_result: object) -> Value:
    return out.network.full(0, out.dtype, out.shape)


@lowers("ones", "ones_like", "new_ones")
def ones(out: Result, *shown_by_result: object) -> Value:
    return out.network.full(1, out.dtype, out.shape)


@lowers("full", "full_like", "new_full", "scalar_tensor")
def full(out: Result, *arguments: Number) -> Value:
    return out.network.full(arguments[-1], out.dtype, out.shape)


@lowers("fill", "zero", "copy")
def fill(out: Result, old: Value, new: Operand = 0, non_blocking: bool = False) -> Value:
    return with_no_slope(out.of(new).expand(out.shape), old)


@lowers("arange")
def arange(out: Result, *bounds: Number) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    wide = torch.float64 if out.dtype.is_floating_point else torch.int64
    return out.network.counting(out.shape[0]).to(wide) * step + start


@lowers("clone", "_to_copy", "_unsafe_view", "convert_element_type")
def same_elements(out: Result, x: Value, *shown_by_result: object) -> Value:
    return out.of(x)


@lowers("rand", "rand_like")
def unit_noise(out: Result, *shown_by_result: object) -> Value:
    noise = out.network.noise("RandomUniform", out.shape).to(out.dtype)
    # Rounding to 16 bits may reach 1.
    return noise.where(noise < 1, 0)


@lowers("randn", "randn_like")
def normal_noise(out: Result, *shown_by_result: object) -> Value:
    return out.network.noise("RandomNormal", out.shape)


@lowers("bernoulli")
def bernoulli(out: Result, x: Value, chance: Operand | None = None) -> Value:
    noise = out.network.noise("RandomUniform", out.shape)
    return with_no_slope((noise < noise.like(x if chance is None else chance)).to(out.dtype), x)


@lowers("native_dropout")
def dropout(out: Result, x: Value, rate: float, trains: bool | None) -> list[Value]:
    rate = rate if trains is not False else 0
    keeps = out.network.noise("RandomUniform", out.shape).test("GreaterOrEqual", rate)
    return [(x * (1 / (1 - rate) if rate < 1 else 0)).where(keeps, 0), keeps]
