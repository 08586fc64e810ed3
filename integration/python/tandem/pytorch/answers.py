"""What Tandem makes of a model, and what memory that takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch

from tandem.options import Options
from tandem.pytorch.backend import Findings, compile_graph
from tandem.pytorch.fallbacks import Fallback
from tandem.tables import Rows, Table


@dataclass(repr=False)
class Explanation(Table):
    """The counts are for one forward and one backward pass."""

    graphs: int
    kernels: int
    fallbacks: list[Fallback]

    def rows(self) -> Rows:
        listed = [
            (f"{each.op} in {each.layer or 'the model'}", each.reason) for each in self.fallbacks
        ]
        return [
            ("graphs", self.graphs),
            ("kernels", self.kernels),
            ("fallbacks", len(listed)),
            *listed,
        ]


@dataclass(repr=False)
class Plan(Table):
    """As the `memory` of a report. With several graphs it is an upper bound: their sum."""

    planned_bytes: int
    saved_activation_bytes: int
    arena_bytes: int
    arena_lower_bound_bytes: int
    recomputed_flops: int
    quantized_values: int
    swapped_bytes: int

    def rows(self) -> Rows:
        return [(each.name, f"{getattr(self, each.name):,}") for each in fields(self)]


def examine(
    model: Callable[..., Any], inputs: tuple[Any, ...], options: Mapping[str, object], is_dry: bool
) -> Findings:
    """Calls the model once, and puts its buffers and the random state back."""
    Options(options)
    model = getattr(model, "_orig_mod", model)
    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    before = [buffer.clone() for buffer in buffers]
    findings = Findings(is_dry)

    def call(*given: Any) -> Any:
        return model(*given)

    # Dynamo keeps a few compiled versions with each code object, so this one has its own.
    call.__code__ = call.__code__.replace()
    try:
        with torch.random.fork_rng():
            torch.compile(
                call,
                backend=partial(compile_graph, options=options, findings=findings),
                dynamic=False,
            )(*inputs)
    finally:
        for buffer, old in zip(buffers, before, strict=True):
            buffer.data.copy_(old)
    return findings


def explain(model: Callable[..., Any], *inputs: Any, **options: object) -> Explanation:
    """Runs the model's forward pass once, and says what Tandem took and what it left to PyTorch."""
    found = examine(model, inputs, options, is_dry=False)
    return Explanation(len(found.plans), sum(each.kernels for each in found.plans), found.fallbacks)


def plan(model: Callable[..., Any], *inputs: Any, **options: object) -> Plan:
    """The memory of the forward and backward passes, without running Tandem's part of them."""
    plans = examine(model, inputs, options, is_dry=True).plans
    return Plan(*(sum(getattr(each, key.name) for each in plans) for key in fields(Plan)))
