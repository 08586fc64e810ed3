"""The ops that are left to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from tandem import profiling
from tandem.pytorch import graphs


@dataclass(frozen=True)
class Fallback:
    op: str
    layer: str
    reason: str

    @staticmethod
    def of(node: fx.Node, reason: str) -> Fallback:
        return Fallback(graphs.name_of(node), graphs.layer_of(node), reason)

    def run(self, work: Callable[[], Any]) -> Any:
        """A profile shows it as one kernel, and each part of its backward pass as another."""
        profiler = profiling.current.get()
        if profiler is None:
            return work()
        name, earlier = f"PyTorch:{self.op}", torch._C._autograd._get_sequence_nr()
        profiler.start_foreign(name, self.layer, False)
        try:
            result = work()
        finally:
            profiler.finish_foreign()
        made = range(earlier, torch._C._autograd._get_sequence_nr())
        waiting = [x.grad_fn for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        seen = set()
        while waiting:
            node: Any = waiting.pop()
            if node is not None and node not in seen and node._sequence_nr() in made:
                seen.add(node)
                node.register_prehook(lambda _: profiler.start_foreign(name, self.layer, True))
                node.register_hook(lambda *_: profiler.finish_foreign())
                waiting += (before for before, _ in node.next_functions)
        return result
