"""The ten models run whole, and match PyTorch in fp64."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch

from oracle import compiled, distance
from ten_models import TASKS


def small_task(name):
    task = TASKS[name](True)
    for key, p in task.model.named_parameters():
        if key.endswith("bn3.weight"):  # At 1, ResNet50 amplifies rounding enough to hide a fault.
            p.data.fill_(0.1)
    return task


def outcome(task, runner):
    loss = task.loss(runner)
    loss.backward()
    return [loss], [p.grad for p in task.model.parameters()], [loss, *task.model.buffers()]


def exact_outcome(task, noise):
    model = copy.deepcopy(task.model).double()
    for p in model.parameters():
        p.data *= 1 + noise * torch.randn_like(p)
    inputs = task.inputs.double() if task.inputs.is_floating_point() else task.inputs
    return outcome(replace(task, model=model, inputs=inputs), model)


@pytest.mark.parametrize("name", TASKS)
def test_loss_gradients_and_statistics_match(name):
    """Rounding may flip a ReLU, so the bound is what a change of the weights' fifth digit does."""
    task, counts = small_task(name), torch._dynamo.utils.counters["stats"]
    exact, shaken, before = (
        exact_outcome(task, 0),
        exact_outcome(task, 2e-5),
        counts["unique_graphs"],
    )
    ours = outcome(task, compiled(task.model, mode="jit", conv_fastrun=name == "unet"))
    assert counts["unique_graphs"] == before + 1
    for own, right, near in zip(ours, exact, shaken, strict=True):
        assert distance(own, right) < max(distance(near, right), 1e-5)


@pytest.mark.parametrize("name", ["resnet50", "convnext_tiny", "vit", "bert"])
def test_bf16_gradients_are_about_as_close_as_autocasts(name):
    task = small_task(name)
    exact = exact_outcome(task, 0)[1]

    def error(make_runner):
        own = replace(task, model=copy.deepcopy(task.model))
        with torch.autocast("cpu"):
            loss = own.loss(make_runner(own.model))
        loss.backward()
        return distance([p.grad for p in own.model.parameters()], exact)

    assert error(partial(compiled, mode="jit")) < 1.5 * error(lambda model: model)
