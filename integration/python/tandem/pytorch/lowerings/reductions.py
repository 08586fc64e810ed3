import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from tandem.pytorch.lowerings.table import LOWERINGS, Result, lowers
from tandem.pytorch.values import Number, Value, opmath, require

Dims = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """None and an empty list mean all of them."""
    return [
        x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(max(x.rank, 1)))
    ]


def reduce(op: str, out: Result, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return out.of(x).with_axis().op(op, axes=axes_of(x, dims))


for name, op in dict(
    sum="Sum", mean="Mean", amax="Max", amin="Min", prod="Prod", logsumexp="LogSumExp"
).items():
    LOWERINGS[name] = partial(reduce, f"Reduce{op}")


def quantify(op: str, out: Result, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    truths = x.to(torch.bool)
    return truths if dims == [] else truths.with_axis().op(op, axes=axes_of(x, dims))


def place_of_extreme(
    op: str, out: Result, x: Value, dim: int | None, keepdim: bool = False
) -> Value:
    x = x.reshape([-1]) if dim is None else x.with_axis()
    return x.op(f"Arg{op}", axis=dim or 0).typed(torch.int64)


def extreme(
    op: str, out: Result, x: Value, dim: int | None = None, keepdim: bool = False
) -> list[Value]:
    """Along an axis, the whole gradient goes to the place that it gives."""
    if dim is None:
        return [reduce(f"Reduce{op}", out, x)]
    places = place_of_extreme(op, out, x, dim)
    return [x.with_axis().op("GatherElements", places, axis=dim), places]


LOWERINGS.update(
    any=partial(quantify, "ReduceMax"),
    all=partial(quantify, "ReduceMin"),
    argmax=partial(place_of_extreme, "Max"),
    argmin=partial(place_of_extreme, "Min"),
    max=partial(extreme, "Max"),
    min=partial(extreme, "Min"),
)


@lowers("topk")
def top_k(out: Result, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    values, places = out.network.ops("TopK", 2, x.with_axis(), k=k, axis=dim, largest=largest)
    return [values, places.typed(torch.int64)]


@lowers("cumsum")
def cumulative_sum(out: Result, x: Value, dim: int) -> Value:
    return out.of(x).with_axis().op("CumSum", axis=dim)


@lowers("var", "var_mean")
def variance(
    out: Result, x: Value, dims: Dims, correction: Number | None, keepdim: bool
) -> list[Value]:
    axes, x = axes_of(x, dims), x.to(opmath(x.dtype)).with_axis()
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    mean = x.op("ReduceMean", axes=axes)
    return [(x - mean).op("ReduceSumSquare", axes=axes) / freedom, mean]


@lowers("std")
def deviation(out: Result, x: Value, dims: Dims, correction: Number | None, keepdim: bool) -> Value:
    """As in PyTorch, the gradient at 0 is 0."""
    square = variance(out, x, dims, correction, keepdim)[0]
    is_zero = square.test("Equal", 0)
    return square.unless(is_zero, 1).op("Sqrt").unless(is_zero, 0)


@lowers("linalg_vector_norm")
def norm(out: Result, x: Value, order: Number, dims: Dims, keepdim: bool) -> Value:
    if abs(order) == math.inf:
        return reduce(
            "ReduceMax" if order > 0 else "ReduceMin",
            out,
            replace(x, number=x.op("Abs").number),
            dims,
        )
    require(order in (1, 2), f"Tandem has no norm of order {order}")
    return reduce(f"ReduceL{order:.0f}", out, x, dims)


@lowers("_softmax")
def softmax(out: Result, x: Value, dim: int, widens: bool) -> Value:
    return x.with_axis().op("Softmax", axis=dim)


@lowers("_log_softmax")
def log_softmax(out: Result, x: Value, dim: int, widens: bool) -> Value:
    return x.with_axis().op("LogSoftmax", axis=dim)


@lowers("_safe_softmax")
def safe_softmax(out: Result, x: Value, dim: int, dtype: object) -> Value:
    """A row that is masked whole gives zeros."""
    x = out.of(x).with_axis()
    is_masked = x.detach().op("ReduceMax", axes=[dim]).test("Equal", -math.inf)
    return x.unless(is_masked, 0).op("Softmax", axis=dim).unless(is_masked, 0)


@lowers("nll_loss_forward", "nll_loss2d_forward")
def likelihood_loss(
    out: Result, x: Value, labels: Value, weights: Value | None, reduction: int, ignored: int
) -> Value:
    if x.rank == 1:
        x, labels = x.reshape([1, -1]), labels.reshape([1])
    loss = x.op(
        "NegativeLogLikelihoodLoss",
        labels,
        weights,
        reduction=["none", "mean", "sum"][reduction],
        ignore_index=ignored,
    )
    if reduction != 1:
        return loss
    # As in PyTorch, the mean of no labels is a NaN whose gradient is 0.
    return loss + loss.like(math.nan).where(labels.test("Equal", ignored).op("ReduceMin"), 0)
