"""A graph of ONNX's operators in the making, with arithmetic on its values."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tandem import _native

# How `struct` packs a constant of each type. The 16-bit floats compute in f32.
CODES = {
    torch.float32: "f",
    torch.bfloat16: "f",
    torch.float16: "f",
    torch.float64: "d",
    torch.bool: "?",
    torch.int8: "b",
    torch.int16: "h",
    torch.int32: "i",
    torch.int64: "q",
    torch.uint8: "B",
}
ONNX_NUMBERS = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
Number = bool | int | float


class Unsupported(Exception):
    """Tandem cannot do this, so PyTorch is to. The text says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def native_type(dtype: torch.dtype) -> _native.DType:
    require(dtype in CODES, f"Tandem has no {dtype}")
    return _native.DType[str(dtype).removeprefix("torch.")]


def opmath(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if CODES[dtype] == "f" else dtype


class Network:
    def __init__(self) -> None:
        self.builder = _native.Builder()
        self.is_random = False
        # For the next attention, which takes it.
        self.dropout = 0.0
        # The nodes that are added get these.
        self.name = self.layer = ""
        self._scalars: dict[tuple[torch.dtype, bytes], Value] = {}

    def input(self, like: torch.Tensor) -> Value:
        number = self.builder.input(native_type(like.dtype))
        return Value(self, number, like.dtype, tuple(like.shape), like.requires_grad)

    def table(self, values: Sequence[Number], dtype: torch.dtype, shape: Sequence[int]) -> Value:
        try:
            data = struct.pack(f"{len(values)}{CODES[dtype]}", *values)
        except (struct.error, OverflowError) as error:
            raise Unsupported(f"a constant does not fit {dtype}") from error
        if not shape and (dtype, data) in self._scalars:
            return self._scalars[dtype, data]
        number = self.builder.constant(native_type(opmath(dtype)), shape, data)
        value = Value(self, number, dtype, tuple(shape))
        return value if shape else self._scalars.setdefault((dtype, data), value)

    def scalar(self, value: Number, dtype: torch.dtype) -> Value:
        require(isinstance(value, Number), f"Tandem has no {type(value).__name__}")
        is_integer = not dtype.is_floating_point and dtype != torch.bool
        require(not is_integer or abs(value) < 2**63 + 1, f"a constant does not fit {dtype}")
        return self.table([int(value) if is_integer else value], dtype, ())

    def full(self, value: Number, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        return self.scalar(value, dtype).expand(shape)

    def counting(self, count: int) -> Value:
        return self.op("Range", *(self.scalar(n, torch.int64) for n in (0, count, 1)))

    def ops(self, op: str, outputs: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """The results have the first input's type, and no known shape."""
        numbers = [-1 if value is None else value.number for value in inputs]
        given = {
            name: int(v) if isinstance(v, bool) else v
            for name, v in attributes.items()
            if v is not None
        }
        dtype = inputs[0].dtype if inputs and inputs[0] else torch.float32
        made = self.builder.call(op, numbers, given, outputs, self.name, self.layer)
        return [Value(self, number, dtype) for number in made]

    def op(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def noise(self, op: str, shape: Sequence[int]) -> Value:
        self.is_random = True
        return self.op(op, shape=list(shape))


@dataclass(frozen=True, eq=False)
class Value:
    network: Network
    number: int
    dtype: torch.dtype
    # It is known for the operands and results of PyTorch's ops, and not for the values between.
    shape: tuple[int, ...] = ()
    has_gradient: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """From the front. As in PyTorch, a tensor with no axis counts as having one."""
        return dim % max(self.rank, 1)

    def op(self, op: str, *others: Value | Number | None, **attributes: Any) -> Value:
        """Numbers among the operands take this value's type."""
        inputs = [self.like(other) if isinstance(other, Number) else other for other in others]
        return self.network.op(op, self, *inputs, **attributes)

    def like(self, other: Value | Number) -> Value:
        return (
            other.to(self.dtype)
            if isinstance(other, Value)
            else self.network.scalar(other, self.dtype)
        )

    def typed(self, dtype: torch.dtype) -> Value:
        """For the result of an operator that gives another type than it takes."""
        return replace(self, dtype=dtype)

    def converted(self, dtype: torch.dtype, layout: str | None = None) -> Value:
        number = self.op("tandem.Convert", to=ONNX_NUMBERS[dtype], layout=layout).number
        return replace(self, number=number, dtype=dtype)

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.converted(dtype)

    def detach(self) -> Value:
        number = self.op("Identity", **{"tandem.detaches": 1}).number
        return replace(self, number=number, has_gradient=False)

    def reshape(self, shape: Sequence[int]) -> Value:
        return replace(
            self, number=self.op("Reshape", shape=list(shape)).number, shape=tuple(shape)
        )

    def with_axis(self) -> Value:
        return self if self.shape else self.reshape([1])

    def expand(self, shape: Sequence[int]) -> Value:
        return replace(self, number=self.op("Expand", shape=list(shape)).number, shape=tuple(shape))

    def permute(self, order: Sequence[int]) -> Value:
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, number=self.op("Transpose", perm=list(order)).number, shape=shape)

    def slice(self, axis: int, start: int, end: int, step: int = 1) -> Value:
        return self.op("Slice", starts=[start], ends=[end], axes=[axis], steps=[step])

    def test(self, op: str, *others: Value | Number) -> Value:
        return self.op(op, *others).typed(torch.bool)

    def where(self, condition: Value, other: Value | Number) -> Value:
        """This where the condition holds, and otherwise the other."""
        return condition.op("Where", self, self.like(other)).typed(self.dtype)

    def unless(self, condition: Value, other: Value | Number) -> Value:
        return self.like(other).where(condition, self)

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __add__(self, other: Value | Number) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Value | Number) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Value | Number) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Value | Number) -> Value:
        return self.op("Div", other)

    def __lt__(self, other: Value | Number) -> Value:
        return self.test("Less", other)

    def __gt__(self, other: Value | Number) -> Value:
        return self.test("Greater", other)
