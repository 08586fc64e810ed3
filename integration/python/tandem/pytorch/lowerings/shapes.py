"""Views, and the ops that join, pad and repeat."""

import math
from collections.abc import Sequence

from tandem.pytorch.lowerings.table import Result, lowers
from tandem.pytorch.values import Number, Value

Sizes = Sequence[int]


@lowers("alias", "as_strided", "detach", "squeeze", "unsqueeze", "view")
def same_order(out: Result, x: Value, *shown_by_result: object) -> Value:
    return x


@lowers("expand")
def expand(out: Result, x: Value, size: Sizes, implicit: bool = False) -> Value:
    return x if x.shape == out.shape else x.expand(out.shape)


@lowers("permute")
def permute(out: Result, x: Value, order: Sizes) -> Value:
    return x.permute([x.axis(dim) for dim in order])


@lowers("t", "transpose")
def transpose(out: Result, x: Value, first: int = 0, second: int = -1) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute([swapped.get(axis, axis) for axis in range(x.rank)])


@lowers("slice")
def cut(out: Result, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return x.slice(dim, *slice(start, end, step).indices(x.shape[dim]))


@lowers("select")
def select(out: Result, x: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return x.slice(dim, start, start + 1)


@lowers("unbind")
def unbind(out: Result, x: Value, dim: int, piece: int) -> Value:
    return x.slice(dim, piece, piece + 1)


@lowers("split", "split_with_sizes")
def split(out: Result, x: Value, sizes: int | Sizes, dim: int, piece: int) -> Value:
    start = piece * sizes if isinstance(sizes, int) else sum(sizes[:piece])
    return x.slice(dim, start, start + out.shape[dim])


@lowers("cat")
def join(out: Result, pieces: list[Value], dim: int) -> Value:
    return out.network.op("Concat", *map(out.of, pieces), axis=dim)


@lowers("stack")
def stack(out: Result, pieces: list[Value], dim: int) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return join(out, [piece.reshape(shape) for piece in pieces], dim)


def padded(x: Value, pads: Sizes, mode: str, value: Number = 0) -> Value:
    axes = [-1 - pair for pair in range(len(pads) // 2)]
    return x.op("Pad", None, value, pads=[*pads[::2], *pads[1::2]], axes=axes, mode=mode)


@lowers("constant_pad_nd")
def pad_with_constant(out: Result, x: Value, pads: Sizes, value: Number) -> Value:
    return padded(x, pads, "constant", value)


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def pad_by_reflection(out: Result, x: Value, pads: Sizes) -> Value:
    return padded(x, pads, "reflect")


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d")
def pad_with_edge(out: Result, x: Value, pads: Sizes) -> Value:
    return padded(x, pads, "edge")


@lowers("repeat")
def repeat(out: Result, x: Value, counts: Sizes) -> Value:
    return x.reshape([1] * (len(counts) - x.rank) + list(x.shape)).op("Tile", repeats=list(counts))


@lowers("flip")
def flip(out: Result, x: Value, dims: Sizes) -> Value:
    flipped = x.with_axis()
    for dim in dims:
        flipped = flipped.slice(dim, -1, -(1 << 62), -1)
    return flipped


@lowers("roll")
def roll(out: Result, x: Value, shifts: Sizes, dims: Sizes) -> Value:
    if not dims or not x.shape:
        x, dims = x.reshape([math.prod(x.shape)]), [0] * len(shifts)
    rolled = x
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if kept := -shift % size:
            rolled = rolled.slice(dim, kept, size).op(
                "Concat", rolled.slice(dim, 0, kept), axis=dim
            )
    return rolled


@lowers("tril")
def lower_triangle(out: Result, x: Value, diagonal: int) -> Value:
    return x.op("Trilu", k=diagonal, upper=0)


@lowers("triu")
def upper_triangle(out: Result, x: Value, diagonal: int) -> Value:
    return x.op("Trilu", k=diagonal, upper=1)
