"""The losses, what validation reports of each, and the labels that they take."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from command import TINY, refusal, tandem, tandem_json, write_image_folders, write_samples
from onnx_models import oracle
from recipes import export

ONE_STEP = "--warm-up=no --run-iter 1 --shuffle=no --lr 1 --momentum 0 --weight-decay 0 --save end"
FILES = "--model m.onnx --data data.safetensors"


def store(model: nn.Module, x: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    export(model, x, "m.onnx", dynamo=False)
    save_file({"x": x, "labels": labels}, "data.safetensors")
    return model


def assert_one_step(model: nn.Module, loss: torch.Tensor, flags: str) -> None:
    report = tandem_json(f"{FILES} {ONE_STEP} {flags}")
    assert report["loss"] == pytest.approx([loss.item()], rel=1e-5)
    loss.backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(load_file("end")[name], parameter - parameter.grad)


def scores(flags: str) -> dict[str, float]:
    metrics = tandem_json(f"{FILES} --only-inference {flags}")["metrics"]
    return {
        key.removeprefix("val."): values[0] for key, values in metrics.items() if "ips" not in key
    }


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        ("bce", functional.binary_cross_entropy_with_logits),
        ("mse", functional.mse_loss),
        ("l1", functional.l1_loss),
    ],
)
def test_losses_of_numbers(kind: str, loss) -> None:
    x, labels = 20 * torch.randn(7, 4), torch.rand(7, 3)
    model = store(nn.Linear(4, 3), x, labels)
    assert_one_step(model, loss(model(x), labels), f"--loss {kind} -b 7")
    expected = {"loss": loss(model(x), labels).item(), "images": 7, "labels": 21}
    if kind == "bce":
        expected["accuracy"] = ((model(x) > 0) == (labels > 0.5)).double().mean().item()
    assert scores(f"--loss {kind} -b 2 -n 2 --save-logits out") == pytest.approx(expected)
    torch.testing.assert_close(load_file("out"), {"logits": model(x), "labels": labels})


def test_a_final_sigmoid_is_not_taken_twice_and_is_saved() -> None:
    x, labels = torch.randn(5, 4), torch.tensor([0, 1, 1, 0, 1])
    model = store(nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()), x, labels)
    loss = functional.binary_cross_entropy(model(x)[:, 0], labels.float())
    assert_one_step(model, loss, "--loss bce")
    tandem(f"{FILES} --loss bce --run-iter 1 --lr 0 --save end.onnx")
    onnx.checker.check_model("end.onnx", full_check=True)
    (saved,) = oracle(Path("end.onnx"), {"x": x.numpy()}).values()
    np.testing.assert_allclose(saved, model(x).detach(), rtol=1e-5)
    store(nn.Sequential(nn.Linear(4, 1), nn.Tanh()), x, labels)
    assert "gives no logits" in refusal(f"{FILES} --loss bce")


@pytest.mark.parametrize("axis", [1, -1])
def test_a_class_axis_in_doubt_must_be_named(axis: int) -> None:
    x, labels = torch.randn(5, 6, 4), torch.randint(6, (5, 6))
    labels[0], labels[1, 2:] = -100, -100
    model = store(nn.Linear(4, 6), x, labels)
    assert "axis 1 or 2" in refusal(FILES)
    logits = model(x).movedim(axis, 1)
    loss = functional.cross_entropy(logits, labels, label_smoothing=0.1)
    assert_one_step(model, loss, f"--class-axis {axis} --label-smoothing 0.1")
    hits = logits.topk(5, 1).indices == labels[:, None]
    assert scores(f"--class-axis {axis} -b 2") == pytest.approx(
        {
            "loss": functional.cross_entropy(logits, labels).item(),
            "images": 5,
            "labels": 20,
            "top1": hits[:, 0].sum().item() / 20,
            "top5": hits.sum().item() / 20,
        }
    )


def test_a_softmax_over_the_other_axis_is_refused() -> None:
    store(
        nn.Sequential(nn.Linear(4, 6), nn.Softmax(2)),
        torch.randn(5, 6, 4),
        torch.randint(6, (5, 6)),
    )
    assert "does not run over the 6 classes" in refusal(f"{FILES} --class-axis 1")


def test_a_batch_of_ignored_labels_changes_nothing() -> None:
    model = store(nn.Linear(4, 3), torch.randn(2, 5, 4), torch.full((2, 5), -100))
    assert tandem_json(f"{FILES} {ONE_STEP}")["loss"] == [0]
    torch.testing.assert_close(load_file("end"), dict(model.state_dict()), rtol=0, atol=0)


class WithLoss(nn.Linear):
    def forward(self, x, labels):
        logits = super().forward(x)
        return logits, functional.cross_entropy(logits, labels) + 0.1 * logits.square().mean()


def test_a_model_computes_its_own_loss() -> None:
    model, x, labels = WithLoss(4, 3), torch.randn(7, 4), torch.randint(3, (7,))
    names = {"input_names": ["x", "labels"], "output_names": ["logits", "loss"]}
    axes = {"x": {0: "n"}, "labels": {0: "n"}}
    torch.onnx.export(model, (x, labels), "m.onnx", dynamo=False, dynamic_axes=axes, **names)
    save_file({"x": x, "labels": labels}, "data.safetensors")
    loss = model(x, labels)[1]
    assert_one_step(model, loss, "--loss output:loss")
    # The last batch leaves one rank a row of padding.
    assert scores("--loss output:loss -b 2 -n 2")["loss"] == pytest.approx(loss.item())
    model.zero_grad()
    assert_one_step(
        model, functional.cross_entropy(model(x, labels)[0], labels), "--loss cross-entropy:logits"
    )
    assert "--loss cross-entropy:NAME" in refusal(FILES)
    assert 'no output "los"' in refusal(f"{FILES} --loss output:los")
    assert tandem_json("--model m.onnx --run-iter 1")["config"]["loss"] == "stand-in"


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        (torch.zeros(4, dtype=torch.int64), "", "every axis except that of the classes"),
        (torch.zeros(4, 5), "", "choose a --loss"),
        (torch.full((4, 5), 3), "", "the label 3"),
        (torch.full((4, 5), -1), "", "the label -1"),
        (torch.zeros(4, 3), "--loss mse", "needs labels [N,5,3]"),
        (torch.full((4, 5, 3), 2.0), "--loss bce", "from 0 to 1"),
        (torch.full((4, 5, 3), torch.nan), "--loss l1", "finite"),
        (torch.zeros(4, 5, 3), "--loss mse --label-smoothing 0.1", "for cross-entropy"),
    ],
)
def test_labels_that_do_not_suit_are_refused(labels: torch.Tensor, flags: str, cause: str) -> None:
    store(nn.Linear(2, 3), torch.randn(4, 5, 2), labels)
    assert cause in refusal(f"{FILES} {flags}")


def test_a_built_in_model_regresses_and_is_saved_as_onnx() -> None:
    images = torch.randn(6, 3, 8, 8)
    save_file({"images": images, "labels": torch.randn(6, 2)}, "data.safetensors")
    data = "--data data.safetensors --val-data data.safetensors"
    report = tandem_json(f"{TINY} {data} --loss l1 -e 1 --save end.onnx --save-logits out")
    assert "val.top1" not in report["metrics"]
    saved = oracle(Path("end.onnx"), {"images": images.numpy()})["logits"]
    np.testing.assert_allclose(saved, load_file("out")["logits"], rtol=1e-4, atol=1e-5)


def test_validation_data_takes_the_training_datas_classes() -> None:
    write_image_folders("photos", 4, 3)
    flags = f"{TINY} -e 1 --save-logits"
    tandem(f"{flags} whole --data photos")
    Path("photos/val").rename("held")
    Path("held/blue").rename("blue")
    tandem(f"{flags} red --data photos --val-data held --save end.onnx")
    torch.testing.assert_close(load_file("red"), {k: v[3:] for k, v in load_file("whole").items()})
    tandem("--model end.onnx --image-size 8 --only-inference --val-data held --save-logits again")
    torch.testing.assert_close(load_file("again"), load_file("red"))
    Path("blue").rename("held/green")
    assert '"green"' in refusal(f"{TINY} --data photos --val-data held")
    write_samples("other.safetensors", 3, (9, 9), 2)
    assert "8x8" in refusal(f"{TINY} --data photos --val-data other.safetensors")


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_a_frozen_trunk_saves_nothing(mode: str) -> None:
    flags = f"{TINY} --image-size 32 --mode {mode} --run-iter 1"
    whole = tandem_json(flags)
    head = tandem_json(f"{flags} --freeze * --learn fc.* --dump-prof head.json")
    assert head["memory"]["saved_activation_bytes"] < 8 << 10
    assert head["memory"]["peak_bytes"] < 0.4 * whole["memory"]["peak_bytes"]
    assert "conv2d_grad" not in Path("head.json").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--optimizer adamw --momentum 0.5", "SGD's"),
        ("--betas 0.9,0.99", "AdamW's"),
        ("--optimizer adamw --betas 0.9,1", "below 1"),
        ("--nesterov --momentum 0", "--momentum above 0"),
        ("--no-decay *.bais", '"*.bais"'),
        ("--clip-norm 0", "--clip-norm 0"),
        ("--accumulate 2 --run-step=no", "--accumulate"),
        ("--val-data x", "needs --data"),
        ("--loss output", "no loss of its own"),
    ],
)
def test_flags_that_cannot_apply_are_refused(flags: str, cause: str) -> None:
    assert cause in refusal(f"{TINY} {flags}")


def test_an_epochs_last_step_takes_the_batches_that_are_left() -> None:
    x, labels = torch.randn(9, 4), torch.randn(9, 3)
    model = store(nn.Linear(4, 3), x, labels)
    flags = "--loss mse -b 2 --accumulate 3 -e 2 --warm-up=no --shuffle=no --save end"
    assert tandem_json(f"{FILES} {flags}")["step_images"] == [6, 3, 6, 3]
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4)
    for rows in 2 * [slice(6), slice(6, 9)]:
        optimizer.zero_grad()
        batches = zip(x[rows].split(2), labels[rows].split(2), strict=True)
        torch.stack([functional.mse_loss(model(a), b) for a, b in batches]).mean().backward()
        optimizer.step()
    torch.testing.assert_close(load_file("end"), dict(model.state_dict()))
