"""The back end of `torch.compile`. A graph runs as Tandem's stages, with PyTorch's ops between."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import fx

from tandem import _native
from tandem.options import Options
from tandem.pytorch.fallbacks import Fallback
from tandem.pytorch.graphs import Graph
from tandem.pytorch.stage import Stage
from tandem.pytorch.tracing import trace_stage

# A stage is compiled for each list of shapes. Past so many, compiling costs more than it gains.
MOST_VARIANTS = 64


@dataclass
class Findings:
    """What the runs of some graphs have met."""

    is_dry: bool = False
    plans: list[_native.StepPlan] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)


class Program:
    def __init__(self, graph: Graph, options: Options, findings: Findings | None = None) -> None:
        self.graph, self.options, self.findings = graph, options, findings
        self.stages: dict[int, list[Stage]] = {}

    def __call__(self, *inputs: Any) -> Any:
        graph = self.graph
        if graph.mode is not None:
            fallback = Fallback.of(graph.mode, "it changes what the whole graph means")
            return self.allow(fallback).run(partial(graph.module, *inputs))
        values = graph.starting_values(inputs)
        position = graph.first
        while True:
            stage = self.stage_at(position, values)
            if stage is None:
                return self.finish_in_pytorch(position, values)
            if self.findings and stage.step:
                self.findings.plans.append(
                    stage.step.plan(stage.stand_ins(stage.gather(values)), stage.sources)
                )
            stage.run(values, self.findings is not None and self.findings.is_dry)
            for place in stage.switches:
                values[place] = graph.evaluate(graph.nodes[place], values.__getitem__)
            if stage.end == graph.end:
                return graph.evaluate(graph.nodes[-1], values.__getitem__)
            work = partial(self.run_in_pytorch, stage.end, values)
            if stage.fallback:
                self.allow(stage.fallback).run(work)
            else:
                work()
            position = stage.end + 1

    def stage_at(self, position: int, values: list[Any]) -> Stage | None:
        known = self.stages.setdefault(position, [])
        for stage in known:
            if stage.suits(values):
                return stage
        if len(known) >= MOST_VARIANTS:
            return None
        known.append(trace_stage(self.graph, values, position, self.options))
        return known[-1]

    def run_in_pytorch(self, position: int, values: list[Any]) -> Any:
        graph, node = self.graph, self.graph.nodes[position]
        values[position] = graph.evaluate(node, values.__getitem__)
        for source in node.all_input_nodes:
            if graph.last_reader[graph.places[source]] == position:
                values[graph.places[source]] = None
        return values[position]

    def finish_in_pytorch(self, start: int, values: list[Any]) -> Any:
        reason = f"the graph has been compiled for {MOST_VARIANTS} other shapes or numbers already"
        fallback = self.allow(Fallback("the rest of the graph", "", reason))
        warnings.warn(f"Tandem leaves this call to PyTorch: {reason}", RuntimeWarning, stacklevel=1)

        def work() -> Any:
            for position in range(start, self.graph.end):
                self.run_in_pytorch(position, values)
            return self.graph.evaluate(self.graph.nodes[-1], values.__getitem__)

        return fallback.run(work)

    def allow(self, fallback: Fallback) -> Fallback:
        if not self.options.may_fall_back:
            where = f" in {fallback.layer}" if fallback.layer else ""
            raise _native.InputError(
                f"{fallback.op}{where} would run in PyTorch, and fallback is off: {fallback.reason}"
            )
        if self.findings:
            self.findings.fallbacks.append(fallback)
        return fallback


def compile_graph(
    module: fx.GraphModule,
    inputs: list[Any],
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
    findings: Findings | None = None,
) -> Callable[..., Any]:
    """Each stage is traced by its first run, which has the real shapes."""
    settings = Options({"mode": mode, **(options or {})})
    return torch._dynamo.disable(Program(Graph(module, inputs), settings, findings).__call__)  # type: ignore[no-any-return]
