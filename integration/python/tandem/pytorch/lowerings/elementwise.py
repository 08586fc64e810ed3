import math
from collections.abc import Callable
from functools import partial

import torch

from tandem.pytorch.lowerings.table import LOWERINGS, Operand, Result, lowers, with_no_slope
from tandem.pytorch.values import Number, Value, opmath, require


def unary(op: str, out: Result, x: Value) -> Value:
    return out.of(x).op(op)


def binary(op: str, out: Result, a: Operand, b: Operand) -> Value:
    return out.of(a).op(op, out.of(b))


def stepping(op: str, out: Result, x: Value) -> Value:
    return with_no_slope(x.op(op), x) if x.dtype.is_floating_point else x


def comparing(op: str, out: Result, a: Value, b: Operand) -> Value:
    def sample(x: Operand) -> torch.Tensor | Number:
        return torch.empty([1] * min(x.rank, 1), dtype=x.dtype) if isinstance(x, Value) else x

    a = a.to(torch.result_type(sample(a), sample(b)))
    return a.test(op, a.like(b).converted(a.dtype))


def logical(op: str, out: Result, *operands: Value) -> Value:
    return out.network.op(op, *(x.to(torch.bool) for x in operands))


def bitwise(op: str, out: Result, *operands: Operand) -> Value:
    return out.network.op(op if out.dtype == torch.bool else f"Bitwise{op}", *map(out.of, operands))


def register(lowering: Callable[..., Value], names: str, prefix: str = "", **others: str) -> None:
    """Each of the names is ONNX's too, but for its capital."""
    for name, op in ({name: name.capitalize() for name in names.split()} | others).items():
        LOWERINGS[prefix + name] = partial(lowering, op)


register(
    unary, "abs acos acosh asin asinh atan atanh cos cosh erf exp log mish neg reciprocal relu"
)
register(unary, "sigmoid sin sinh sqrt tan tanh")
register(binary, "mul", maximum="Max", minimum="Min")
register(stepping, "ceil floor round")
register(comparing, "", eq="Equal", gt="Greater", ge="GreaterOrEqual", lt="Less", le="LessOrEqual")
register(logical, "and not or xor", "logical_")
register(bitwise, "and not or xor", "bitwise_")


@lowers("ne")
def differ(out: Result, a: Value, b: Operand) -> Value:
    return comparing("Equal", out, a, b).op("Not")


@lowers("isnan")
def is_nan(out: Result, x: Value) -> Value:
    return x.test("IsNaN")


@lowers("isinf")
def is_infinite(out: Result, x: Value) -> Value:
    return x.test("IsInf")


@lowers("sign")
def sign(out: Result, x: Value) -> Value:
    return with_no_slope((x > 0).to(x.dtype).unless(x < 0, -1 if x.dtype.is_signed else 0), x)


def scaled(x: Value, factor: Number) -> Value:
    return x if factor == 1 else x * factor


@lowers("add")
def add(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return out.of(a) + scaled(out.of(b), alpha)


@lowers("sub")
def subtract(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return out.of(a) - scaled(out.of(b), alpha)


@lowers("rsub")
def subtract_from(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return subtract(out, b, a, alpha)


@lowers("div")
def divide(out: Result, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        require(not out.dtype.is_floating_point, "Tandem rounds only the quotients of integers")
    a, b = out.of(a), out.of(b)
    return (a - a.op("Mod", b) if rounding_mode == "floor" else a) / b


@lowers("floor_divide")
def divide_down(out: Result, a: Operand, b: Operand) -> Value:
    return divide(out, a, b, "floor")


@lowers("remainder")
def remainder(out: Result, a: Operand, b: Operand) -> Value:
    return out.of(a).op("Mod", out.of(b))


@lowers("fmod")
def truncated_remainder(out: Result, a: Operand, b: Operand) -> Value:
    return out.of(a).op("Mod", out.of(b), fmod=1)


@lowers("pow")
def power(out: Result, base: Operand, exponent: Operand) -> Value:
    return out.of(base).op("Pow", out.of(exponent))


@lowers("rsqrt")
def inverse_root(out: Result, x: Value) -> Value:
    return x.to(opmath(out.dtype)).op("Sqrt").op("Reciprocal")


@lowers("where")
def where(out: Result, condition: Value, a: Value, b: Value) -> Value:
    return out.of(a).where(condition.to(torch.bool), b)


@lowers("masked_fill")
def masked_fill(out: Result, x: Value, mask: Value, value: Operand) -> Value:
    return x.unless(mask, value)


@lowers("clamp", "clamp_min")
def clamp(out: Result, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    """Unlike Clip, it passes the gradient at a bound."""
    x = out.of(x)
    for bound, is_past in [(low, "Less"), (high, "Greater")]:
        if isinstance(bound, Value):
            x = x.unless(x.test(is_past, x.like(bound)).op("Or", bound.test("IsNaN")), bound)
        elif bound is not None:
            require(bound == bound, "a bound is NaN")
            x = x.unless(x.test(is_past, bound), bound)
    return x


@lowers("clamp_max")
def clamp_above(out: Result, x: Value, high: Operand) -> Value:
    return clamp(out, x, None, high)


@lowers("hardtanh")
def hard_tanh(out: Result, x: Value, low: Number, high: Number) -> Value:
    return x.op("Clip", low, high)


@lowers("hardsigmoid")
def hard_sigmoid(out: Result, x: Value) -> Value:
    return (x.to(opmath(x.dtype)) + 3).op("Clip", 0, 6) / 6


@lowers("hardswish")
def hard_swish(out: Result, x: Value) -> Value:
    return x.to(opmath(x.dtype)) * hard_sigmoid(out, x)


@lowers("silu")
def silu(out: Result, x: Value) -> Value:
    x = x.to(opmath(x.dtype))
    return x * x.op("Sigmoid")


@lowers("gelu")
def gelu(out: Result, x: Value, approximate: str) -> Value:
    return x.to(opmath(x.dtype)).op("Gelu", approximate=approximate)


@lowers("leaky_relu")
def leaky_relu(out: Result, x: Value, slope: Number) -> Value:
    return x.where(x > 0, x * slope)


@lowers("_prelu_kernel")
def parametric_relu(out: Result, x: Value, slope: Value) -> Value:
    return x.op("PRelu", slope)


@lowers("elu", "celu")
def elu(
    out: Result, x: Value, alpha: Number, scale: Number = 1, input_scale: Number | None = None
) -> Value:
    x = x.to(opmath(x.dtype))
    # The unused side must not overflow, or its gradient would be 0 times infinity.
    exponent = x.unless(x > 0, 0) * (1 / alpha if input_scale is None else input_scale)
    return scaled(x.where(x > 0, (exponent.op("Exp") - 1) * alpha), scale)


@lowers("softplus")
def softplus(out: Result, x: Value, beta: Number, threshold: Number) -> Value:
    x = x.to(opmath(x.dtype))
    return x.where(x * beta > threshold, (x * beta).op("Softplus") / beta)


@lowers("log_sigmoid_forward")
def log_sigmoid(out: Result, x: Value) -> Value:
    return -(-x).op("Softplus")


def near_zero(out: Result, x: Value, function: Callable[[Value], Value]) -> Value:
    """For a function that is x near 0, where f32 would lose the digits."""
    require(out.dtype != torch.float64, "Tandem has it only up to f32")
    x = x.to(torch.float64)
    return x.where(x.op("Abs") < 1e-8, function(x))


@lowers("log1p")
def log_of_one_plus(out: Result, x: Value) -> Value:
    return near_zero(out, x, lambda x: (x + 1).op("Log"))


@lowers("expm1")
def exp_less_one(out: Result, x: Value) -> Value:
    return near_zero(out, x, lambda x: x.op("Exp") - 1)


@lowers("log2")
def binary_log(out: Result, x: Value) -> Value:
    return x.to(opmath(out.dtype)).op("Log") / math.log(2)


@lowers("log10")
def decimal_log(out: Result, x: Value) -> Value:
    return x.to(opmath(out.dtype)).op("Log") / math.log(10)


@lowers("trunc")
def truncate(out: Result, x: Value) -> Value:
    return stepping("Ceil", out, x).where(x < 0, stepping("Floor", out, x))


@lowers("xlogy")
def times_log(out: Result, x: Operand, y: Operand) -> Value:
    x, y = out.of(x), out.of(y)
    return x * y.unless(x.test("Equal", 0).op("And", y.test("LessOrEqual", 0)), 1).op("Log")
