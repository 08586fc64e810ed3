import copy

import torch


def compiled(model, **options):
    """By default it is quick to compile, and leaves nothing to PyTorch."""
    return torch.compile(
        model, backend="tandem", options={"mode": "static", "fallback": False} | options
    )


def assert_trains_alike(model, use, tolerance=1e-4, **options):
    """`use` takes a model and gives any tensors. Gradients and buffers must match too."""

    def outcome(own, runner):
        torch.manual_seed(1)
        results = use(runner)
        return results, {name: p.grad for name, p in own.named_parameters()}, own.state_dict()

    ours, theirs = copy.deepcopy(model), copy.deepcopy(model)
    torch.testing.assert_close(
        outcome(ours, compiled(ours, **options)),
        outcome(theirs, theirs),
        rtol=tolerance,
        atol=tolerance,
    )


def distance(actual, expected):
    """Of two lists of tensors, relative to the second's length."""
    actual, expected = (
        torch.cat([x.detach().double().flatten() for x in each]) for each in (actual, expected)
    )
    return float((actual - expected).norm() / expected.norm())
