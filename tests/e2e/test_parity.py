"""Whole training steps against live PyTorch, through weights and data in safetensors files."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn

from command import MODES, tandem, tandem_json, write_samples
from preact import preact_resnet

State = dict[str, torch.Tensor]
CLASSES = 10


@functools.cache
def initial_model(name: str) -> nn.Module:
    torch.manual_seed(0)
    if name.startswith("preact"):
        model = preact_resnet(name)
    else:
        model = torchvision.models.get_model(name, num_classes=CLASSES)
    # From the usual first weights, rounding alone moves the gradients by 2%.
    for key, parameter in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.1)
    return model


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    size: tuple[int, int]
    images: int
    lr: float = 0.01
    smoothing: float = 0.0
    schedule: str = "constant"
    dtype: str = "fp32"

    @property
    def steps(self) -> int:
        return math.ceil(self.images / self.batch)


def make_scheduler(case: Case, optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    schedulers = torch.optim.lr_scheduler
    if case.schedule == "cosine":
        return schedulers.CosineAnnealingLR(optimizer, case.steps).step
    if case.schedule == "step":
        return schedulers.StepLR(optimizer, case.steps // 3).step
    return lambda: None


@functools.cache
def train_in_pytorch(case: Case) -> tuple[list[float], State]:
    """Unless it is held to bf16, the oracle computes in doubles, so that each error is Tandem's."""
    dtype = torch.float32 if case.dtype == "bf16" else torch.float64
    model = copy.deepcopy(initial_model(case.model)).to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), case.lr, momentum=0.9, weight_decay=1e-2)
    advance_schedule = make_scheduler(case, optimizer)
    data = load_file("data.safetensors")
    losses = []
    for images, labels in zip(
        data["images"].split(case.batch), data["labels"].split(case.batch), strict=True
    ):
        with torch.autocast("cpu", torch.bfloat16, enabled=case.dtype == "bf16"):
            logits = model(images.to(dtype))
        loss = nn.functional.cross_entropy(logits.to(dtype), labels, label_smoothing=case.smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        advance_schedule()
        losses.append(loss.item())
    return losses, model.state_dict()


def train_in_tandem(case: Case, mode: str) -> tuple[list[float], State]:
    report = tandem_json(
        f"--model {case.model} --mode {mode} -b {case.batch} --dtype {case.dtype} --lr {case.lr}"
        f" --weight-decay 1e-2 --label-smoothing {case.smoothing} --lr-schedule {case.schedule}"
        f" --warm-up=no --run-iter {case.steps} --shuffle=no"
        " --weights start.safetensors --data data.safetensors --save end.safetensors"
    )
    return report["loss"], load_file("end.safetensors")


def write_inputs(case: Case) -> State:
    start = initial_model(case.model).state_dict()
    save_file(start, "start.safetensors")
    write_samples("data.safetensors", case.images, case.size)
    return start


def error_of_change(start: State, actual: State, expected: State, names: list[str]) -> float:
    """The relative L2 error of the change in these tensors, taken together."""
    error = sum((actual[name] - expected[name]).square().sum().item() for name in names)
    change = sum((expected[name] - start[name]).square().sum().item() for name in names)
    return math.sqrt(error / change)


def check_against_pytorch(case: Case, mode: str) -> None:
    start = write_inputs(case)
    expected_losses, expected = train_in_pytorch(case)
    losses, actual = train_in_tandem(case, mode)

    assert losses == pytest.approx(expected_losses, rel=1e-3)
    assert {name: value.shape for name, value in actual.items()} == {
        name: value.shape for name, value in expected.items()
    }
    weights = [name for name, _ in initial_model(case.model).named_parameters()]
    assert error_of_change(start, actual, expected, weights) < 1e-2
    for name in expected:
        if name.endswith("num_batches_tracked"):
            assert actual[name].item() == case.steps
        else:
            # One flipped ReLU can move a small tensor by a few percent. A lost term is far more.
            limit = 0.1 if name in weights else 2e-3
            assert error_of_change(start, actual, expected, [name]) < limit, name


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("batch", "size"), [(8, (64, 64)), (5, (67, 75))], ids=["even", "odd"])
def test_resnet50_step(mode: str, batch: int, size: tuple[int, int]) -> None:
    check_against_pytorch(Case("resnet50", batch, size, images=batch), mode)


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("schedule", ["cosine", "step"])
def test_momentum_smoothing_schedule_and_short_last_batch(mode: str, schedule: str) -> None:
    case = Case("preact_resnet20", 7, (17, 17), 19, lr=0.002, smoothing=0.2, schedule=schedule)
    check_against_pytorch(case, mode)


@pytest.mark.parametrize("model", ["resnet18", "preact_resnet164"])
def test_other_kinds_of_block(model: str) -> None:
    size = 64 if model == "resnet18" else 16
    check_against_pytorch(Case(model, 6, (size, size), images=6), "static")


@pytest.mark.parametrize("mode", ["eager", "static", "jit"])
def test_bf16_is_as_close_to_fp32_as_pytorchs_is(mode: str) -> None:
    exact_case = Case("preact_resnet20", 16, (16, 16), images=16)
    case = Case("preact_resnet20", 16, (16, 16), images=16, dtype="bf16")
    start = write_inputs(case)
    exact_losses, exact = train_in_pytorch(exact_case)
    _, peer = train_in_pytorch(case)
    losses, actual = train_in_tandem(case, mode)

    assert losses == pytest.approx(exact_losses, rel=1e-2)
    assert actual["conv1.weight"].dtype == torch.float32
    weights = [name for name, _ in initial_model(case.model).named_parameters()]
    peer_error = error_of_change(start, peer, exact, weights)
    # The lower bound shows that bf16 was really used.
    assert 0.1 * peer_error < error_of_change(start, actual, exact, weights) < 1.5 * peer_error


@pytest.mark.parametrize("name", ["resnet34", "resnet50"])
def test_first_weights_load_into_torchvision_and_are_drawn_like_its_own(name: str) -> None:
    tandem(
        f"--model {name} --eager -b 1 --image-size 32 --only-inference --run-iter 1 --warm-up=no"
        " --save first.safetensors"
    )
    ours = load_file("first.safetensors")
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    for key, theirs in model.state_dict().items():
        if theirs.min() == theirs.max():
            assert torch.equal(ours[key], theirs), key
        else:
            assert ours[key].std() == pytest.approx(theirs.std(), rel=0.08), key
            assert ours[key].abs().mean() == pytest.approx(theirs.abs().mean(), rel=0.08), key
    model.load_state_dict(ours, strict=True)
