"""A lowering takes its op's result and arguments, and gives a value for each of the op's results.

It serves the op's overloads and its in-place form. The recorder gives each value its result's
type and shape, so a lowering need get only the elements and their order right.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tandem.pytorch.values import Network, Number, Value

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
LOWERINGS: dict[str, Callable[..., Any]] = {}
Operand = Value | Number


@dataclass
class Result:
    """The first of an op's results."""

    network: Network
    dtype: torch.dtype
    shape: tuple[int, ...]
    # For an op that changes one of its other arguments, by the argument's number.
    write: Callable[[int, Value], None] = lambda argument, value: None

    def of(self, operand: Operand) -> Value:
        """In the result's type."""
        return (
            operand.to(self.dtype)
            if isinstance(operand, Value)
            else self.network.scalar(operand, self.dtype)
        )


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def with_no_slope(result: Value, x: Value) -> Value:
    """PyTorch gives such an operand a gradient of zeros, and not None."""
    return result.unless(x.network.scalar(False, torch.bool), x) if x.has_gradient else result
