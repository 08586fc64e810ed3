"""PyTorch's views and in-place ops, on values that never change."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from tandem.pytorch.values import Value


@dataclass
class View:
    parent: Traced
    # The same view of a value, and of a real tensor.
    of_value: Callable[[Value], Value]
    of_tensor: Callable[[torch.Tensor], torch.Tensor]


class Traced:
    """One of PyTorch's tensors. A write to it reaches its base, and from there the other views."""

    def __init__(
        self, value: Value | None, fake: torch.Tensor, made_by: int, view: View | None = None
    ) -> None:
        self._value, self.fake, self.view = value, fake, view
        self.strides = fake.stride()
        # The places in the graph of the node that made it, and of the first that wrote to it.
        self.made_by = made_by
        self.first_write: int | None = None
        self.base: Traced = view.parent.base if view else self
        self._writes: int = self.base._writes if view else 0

    @property
    def is_missing(self) -> bool:
        return self._value is None

    def read(self) -> Value:
        if self.view and self._writes != self.base._writes:
            self._value, self._writes = (
                self.view.of_value(self.view.parent.read()),
                self.base._writes,
            )
        if self._value is None:
            raise MissingResult(self.made_by)
        return self._value

    def write(self, value: Value, position: int) -> None:
        base = self.base
        if base is not self:
            # These nodes are dropped unless something reads the base again.
            old = base.read()
            size = math.prod(old.shape)
            places = self._of_base(old.network.counting(size).reshape(old.shape))
            whole = old.reshape([size]).op(
                "ScatterElements", places.reshape([-1]), value.reshape([-1])
            )
            base._value = replace(
                whole.reshape(old.shape), has_gradient=old.has_gradient or value.has_gradient
            )
        base._writes += 1
        self._value, self._writes = value, base._writes
        if base.first_write is None:
            base.first_write = position

    def stop_gradient(self) -> None:
        if self._value is not None and self._value.has_gradient:
            self._value = self._value.detach()

    def _of_base(self, value: Value) -> Value:
        return self.view.of_value(self.view.parent._of_base(value)) if self.view else value


class MissingResult(Exception):
    """Something needs a result of an op that Tandem does not compute, such as a saved statistic."""

    def __init__(self, made_by: int) -> None:
        self.made_by = made_by
