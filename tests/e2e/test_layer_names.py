"""Profiles and --algorithm, under the names that a user's modules have in PyTorch."""

from pathlib import Path

import pytest
import torch
from torch import nn

from command import MODES, TINY, refusal, tandem, tandem_json
from torch_models import Model, export


def export_blocks(exporter: str) -> None:
    def block() -> nn.Module:
        return Model(lambda m, x: m.conv1(x).relu(), conv1=nn.Conv2d(16, 16, 3, padding=1))

    model = Model(
        lambda m, x: m.fc(m.layer2(m.layer1(x)).mean((2, 3))),
        layer1=nn.Sequential(block(), block()),
        layer2=nn.Sequential(block()),
        fc=nn.Linear(16, 3),
    )
    export(model, torch.randn(6, 16, 8, 8), exporter)


def convolutions(flags: str) -> list[dict]:
    tandem(f"{flags} --run-iter 1 --dump-prof p.json")
    return tandem_json("profile p.json -t 0 --type ConvolutionForward")["device"]


@pytest.mark.parametrize("exporter", ["older", "newer"])
@pytest.mark.parametrize("suffix", ["onnx", "tdm"])
def test_grouping_follows_the_modules(exporter: str, suffix: str) -> None:
    export_blocks(exporter)
    tandem("compile m.onnx -o m.tdm")
    tandem(f"--model m.{suffix} -b 6 --mode static --run-iter 1 --dump-prof p.json")

    def layers(depth: int) -> set[str]:
        rows = tandem_json(f"profile p.json -t 0 --aggregate-by layer --depth {depth}")["device"]
        return {row["name"] for row in rows if "layer" in row["name"]}

    assert layers(1) == {"layer1", "layer2"}
    assert layers(2) == {"layer1.0", "layer1.1", "layer2.0"}
    assert {"layer1.0.conv1", "layer1.1.conv1", "layer2.0.conv1"} <= layers(3)
    pinned = convolutions(f"--model m.{suffix} -b 6 --algorithm layer1.1.*=direct")
    assert sorted(row["algorithm"] == "direct" for row in pinned) == [False, False, True]


@pytest.mark.parametrize("mode", MODES)
def test_a_pin_holds_in_every_mode_and_the_last_match_wins(mode: str) -> None:
    rows = convolutions(
        f"{TINY} --mode {mode} --algorithm layer1.*=direct --algorithm layer1.1.conv2=winograd"
    )
    chosen = {row["name"].split("+")[0]: row["algorithm"].removeprefix("fused:") for row in rows}
    assert chosen.pop("layer1.1.conv2").startswith("winograd:")
    assert [name for layer, name in chosen.items() if layer.startswith("layer1.")] == ["direct"] * 5


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_a_pin_that_can_change_nothing_is_refused(mode: str) -> None:
    flags = f"{TINY} --mode {mode} --run-iter 1 --algorithm"
    assert "matches no convolution" in refusal(f"{flags} layer9.*=direct")
    assert "direct" in refusal(f"{flags} conv1=quick")
    assert "expected layers and an algorithm" in refusal(f"{flags} direct")


def test_what_is_no_image_is_a_sample() -> None:
    model = Model(
        lambda m, x: m.fc(m.table(x).mean(1)), table=nn.Embedding(9, 4), fc=nn.Linear(4, 3)
    )
    export(model, torch.randint(9, (6, 5), dtype=torch.int32), "newer")
    flags = "--model m.onnx -b 6 --data data.safetensors --run-iter 2"
    for command in [
        f"{flags} --report r.json --dump-prof p.json",
        "diff r.json r.json",
        f"compare {flags} --repeats 1",
        f"sweep {flags} --modes static --repeats 1 -o out",
    ]:
        text = tandem(command).stdout
        assert "samples/s" in text
        assert "img/s" not in text
    assert '"Int32"' in Path("p.json").read_text()
