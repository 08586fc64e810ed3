"""Dynamo passes a float that changes between calls as a tensor, and reads it with `item`."""

import operator

import torch
from torch import fx

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def reads_input(node: fx.Node) -> bool:
    if node.op != "call_method" or node.target != "item":
        return False
    (source,) = node.all_input_nodes
    return source.op == "placeholder" and len(source.users) == 1


def devices_of_uses(node: fx.Node) -> set[torch.device | None]:
    """With None for a use where a tensor with no axes might not do as the number does."""
    devices: set[torch.device | None] = set()
    for user in node.users:
        kinds = [each.meta.get("example_value") for each in user.all_input_nodes]
        tensor = next((x for x in kinds if isinstance(x, torch.Tensor)), None)
        if user.target not in ARITHMETIC:
            devices.add(None)
        elif tensor is None:
            devices |= devices_of_uses(user)
        else:
            devices.add(tensor.device if tensor.is_floating_point() and tensor.dim() > 0 else None)
    return devices


def numbers_of(graph: fx.Graph) -> dict[fx.Node, torch.device | None]:
    """The nodes that read one. With a device it stays a tensor, so new values compile nothing."""
    found = {}
    for node in filter(reads_input, graph.nodes):
        is_float = isinstance(node.meta.get("example_value"), torch.SymFloat)
        devices = devices_of_uses(node) if is_float else set()
        found[node] = devices.pop() if len(devices) == 1 else None
    return found
