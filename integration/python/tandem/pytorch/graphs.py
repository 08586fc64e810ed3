"""Dynamo's graph as a list, and what can be known of a node without running it."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.amp import autocast_mode

from tandem.pytorch.numbers import numbers_of

ENTER_AUTOCAST, EXIT_AUTOCAST = autocast_mode._enter_autocast, autocast_mode._exit_autocast
SWITCHES = (torch._C._set_grad_enabled, ENTER_AUTOCAST, EXIT_AUTOCAST)

# What these do shows in no op.
EFFECTS = {
    "backward",
    "data_ptr",
    "detach_",
    "item",
    "numpy",
    "register_hook",
    "requires_grad_",
    "retain_grad",
    "setattr",
    "tolist",
    "untyped_storage",
    "print",
    "_set_data_attr",
}
PLAIN_MODULES = re.compile(
    r"(_operator|operator|builtins|math|torch|torch\.(_C\._(nn|linalg|special|fft)|_ops\.aten|_tensor|functional|nn\.functional|nn\.modules\.\w+))"
)
# They change what the nodes after them mean.
MODES = re.compile(
    r"_functorch|forward_ad|_dual_|inference_mode|_python_dispatch|sdpa_kernel|saved_tensors_hooks"
)


def name_of(node: fx.Node) -> str:
    return (
        str(node.target)
        if isinstance(node.target, str | torch._ops.OpOverload)
        else node.target.__name__
    )


def module_of(node: fx.Node) -> str:
    return getattr(node.target, "__module__", None) or "torch"


def layer_of(node: fx.Node) -> str:
    """Such as "layer1.0.conv1", from a path such as "L['self']._modules['layer1'][0].conv1"."""
    stack = node.meta.get("nn_module_stack")
    path = list(stack.values())[-1][0] if stack else ""
    words = re.findall(r"[^.\[\]'(), ]+", path.partition("]")[2])
    return ".".join(word for word in words if word not in ("_modules", "_orig_mod"))


def obstacle_in(node: fx.Node) -> str | None:
    """Why running it on fake tensors would not show all that it does."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it holds a graph of its own, as an autograd.Function or a checkpoint does"
    is_plain = node.op == "call_method" or PLAIN_MODULES.fullmatch(module_of(node))
    if node.op == "call_module" or not is_plain:
        return "it is not one of PyTorch's own ops"
    return "it does more than compute a tensor" if name_of(node) in EFFECTS else None


class Graph:
    """The values of a run are a list with a place for each node, and the inputs come first."""

    def __init__(self, module: fx.GraphModule, inputs: list[Any]) -> None:
        inputs_and_attributes = [
            n for op in ("placeholder", "get_attr") for n in module.graph.find_nodes(op=op)
        ]
        self.numbers = numbers_of(module.graph)
        given = [*inputs_and_attributes, *self.numbers]
        self.module = module
        working = [
            node for node in module.graph.nodes if node.target is not torch._C._log_api_usage_once
        ]
        self.nodes: list[fx.Node] = list(dict.fromkeys(given + working))
        self.places = {node: place for place, node in enumerate(self.nodes)}
        self.attributes = [
            fx.graph_module._get_attr(module, n.target)
            for n in inputs_and_attributes[len(inputs) :]
        ]
        self.first, self.end = len(given), len(self.nodes) - 1
        self.last_reader = [
            max((self.places[user] for user in node.users), default=0) for node in self.nodes
        ]
        # Dynamo's own guards fix the inputs, unless it has left some sizes open.
        examples = [node.meta.get("example_value") for node in given[: len(inputs)]]
        is_static = all(
            isinstance(x, torch.Tensor) and not x._has_symbolic_sizes_strides for x in examples
        )
        self.fixed = len(inputs) if is_static else 0
        self.mode = next(
            (
                n
                for n in self.nodes
                if n.op == "call_function" and MODES.search(f"{module_of(n)}.{name_of(n)}")
            ),
            None,
        )

    def starting_values(self, inputs: tuple[Any, ...]) -> list[Any]:
        values = [*inputs, *self.attributes]
        for node, device in self.numbers.items():
            tensor = inputs[self.places[node.all_input_nodes[0]]]
            values.append(tensor.item() if device is None else tensor.to(device))
        return values + [None] * (self.end - self.first)

    def arguments(self, node: fx.Node, read: Callable[[int], Any]) -> Any:
        return fx.node.map_arg((node.args, node.kwargs), lambda n: read(self.places[n]))

    def evaluate(self, node: fx.Node, read: Callable[[int], Any]) -> Any:
        args, kwargs = self.arguments(node, read)
        if node.op == "output":
            return args[0]
        if callable(node.target):
            return node.target(*args, **kwargs)
        if node.op == "call_method":
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return self.module.get_submodule(node.target)(*args, **kwargs)
