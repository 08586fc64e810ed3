"""The ops that read and write at indices."""

import torch

from tandem.pytorch.lowerings.table import Operand, Result, lowers
from tandem.pytorch.values import Value, require

Indices = list[Value | None]


def never_wrapping(index: Value, size: int) -> Value:
    """These ops take no negative index. Moving one further out makes it an error here too."""
    return index.unless(index < 0, index - size)


@lowers("embedding")
def embedding(
    out: Result, table: Value, index: Value, padding_row: int, scales: bool, is_sparse: bool
) -> Value:
    require(not scales and not is_sparse, "its gradient is sparse, or scaled by frequency")
    padding = {"tandem.padding_row": padding_row} if padding_row >= 0 else {}
    return table.op("Gather", never_wrapping(index, table.shape[0]), **padding)


@lowers("index_select")
def index_select(out: Result, x: Value, dim: int, index: Value) -> Value:
    x = x.with_axis()
    return x.op("Gather", never_wrapping(index.with_axis(), x.shape[dim]), axis=dim)


@lowers("gather")
def gather(out: Result, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    require(not sparse_grad, "its gradient is sparse")
    x = x.with_axis()
    return x.op("GatherElements", never_wrapping(index.with_axis(), x.shape[dim]), axis=dim)


@lowers("scatter")
def scatter(
    out: Result, x: Value, dim: int, index: Value, source: Operand, *, how: str = "none"
) -> Value:
    x, index, updates = x.with_axis(), index.with_axis(), out.of(source)
    for axis, size in enumerate(index.shape if updates.shape else ()):
        updates = updates.slice(axis, 0, size)
    places = never_wrapping(index, x.shape[dim])
    return x.op("ScatterElements", places, updates.expand(index.shape), axis=dim, reduction=how)


@lowers("scatter_add")
def scatter_add(out: Result, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(out, x, dim, index, source, how="add")


class Advanced:
    """Indexing by tensors, with the indexed axes moved to the front."""

    def __init__(self, x: Value, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(
            all(i.dtype in (torch.int64, torch.int32) for i in given.values()),
            "it indexes by a mask",
        )
        axes = list(given)
        self.order = axes + [axis for axis in range(x.rank) if axis not in given]
        self.table = x.permute(self.order)
        shape = tuple(torch.broadcast_shapes(*(index.shape for index in given.values())))
        columns = [
            index.to(torch.int64).expand(shape).reshape([*shape, 1]) for index in given.values()
        ]
        self.coordinates = x.network.op("Concat", *columns, axis=-1)
        self.picked_shape = shape + self.table.shape[len(axes) :]
        # Where the indexed axes are neighbours, the result has the indices' axes in their place.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        picked = list(range(len(self.picked_shape)))
        self.result_order = (
            picked[len(shape) : len(shape) + before]
            + picked[: len(shape)]
            + picked[len(shape) + before :]
        )


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


@lowers("index", "_unsafe_index")
def index(out: Result, x: Value, indices: Indices) -> Value:
    at = Advanced(x, indices)
    return at.table.op("GatherND", at.coordinates).reshape(at.picked_shape).permute(at.result_order)


@lowers("index_put")
def index_put(out: Result, x: Value, indices: Indices, values: Value, accumulates: bool) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and not values.shape:
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank)])
        return x.unless(mask, x + out.of(values) if accumulates else values)
    at = Advanced(x, indices)
    shape = [at.picked_shape[axis] for axis in at.result_order]
    updates = out.of(values).expand(shape).reshape(shape).permute(inverse(at.result_order))
    written = at.table.op(
        "ScatterND", at.coordinates, updates, reduction="add" if accumulates else "none"
    )
    return written.reshape(at.table.shape).permute(inverse(at.order))
