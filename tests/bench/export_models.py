"""Exports eight well-known models as NAME.onnx, each with a sample NAME.input.safetensors.

A model gets its pretrained weights if the Hugging Face Hub can be reached for them, and otherwise
random ones. YOLOv3's are always random. The batch size is open.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from yolov3 import YoloV3

CLASSES_OF_SMALL = 10


@dataclass(frozen=True)
class Sample:
    model: nn.Module
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    is_pretrained: bool = False


def first_available(
    pretrained: Callable[[], nn.Module], random: Callable[[], nn.Module]
) -> tuple[nn.Module, bool]:
    try:
        return pretrained(), True
    except (OSError, RuntimeError) as error:
        print(f"no pretrained weights: {str(error).splitlines()[0]}", file=sys.stderr)
        return random(), False


def calibrated(model: nn.Module, size: int) -> nn.Module:
    """With fresh statistics the activations would fade or explode, and any two runtimes agree."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.3, 0.6)
            nn.init.uniform_(layer.bias, -0.2, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(4 if size > 100 else 16, 3, size, size))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0.1
    return model


def small_vgg(size: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in [(3, 8), (8, 16), (16, 24)]:
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Linear(24 * (size // 8) ** 2, 32), nn.ReLU(), nn.Linear(32, CLASSES_OF_SMALL)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def classifier(name: str, size: int, small_options: dict[str, Any], small: bool) -> Sample:
    import timm

    is_pretrained = False
    if small:
        size = size // 6
        options = {"num_classes": CLASSES_OF_SMALL, **small_options}
        model = calibrated(
            small_vgg(size) if name.startswith("vgg") else timm.create_model(name, **options), size
        )
    else:
        model, is_pretrained = first_available(
            lambda: timm.create_model(name, pretrained=True),
            lambda: calibrated(timm.create_model(name), size),
        )
    return Sample(model, {"images": torch.randn(1, 3, size, size)}, ["logits"], is_pretrained)


def yolov3(small: bool) -> Sample:
    model, size = (YoloV3(4, (1, 1, 2, 1, 1), 2), 64) if small else (YoloV3(), 416)
    return Sample(
        calibrated(model, size),
        {"images": torch.randn(1, 3, size, size)},
        ["coarse", "middle", "fine"],
    )


class Text(nn.Module):
    """Takes tensors by position, and gives only tensors."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def token_inputs(
    vocabulary: int, tokens: int, has_types: bool, batch: int = 1
) -> dict[str, torch.Tensor]:
    places = torch.arange(tokens).repeat(batch, 1)
    inputs = {
        "input_ids": torch.randint(vocabulary, (batch, tokens)),
        "attention_mask": (places < tokens - 3).long(),
    }
    return inputs | ({"token_type_ids": (places >= tokens // 2).long()} if has_types else {})


def text_model(kind: Any, name: str, config: Any, outputs: list[str], small: bool) -> Sample:
    model, is_pretrained = (
        (kind(config), False)
        if small
        else first_available(
            lambda: kind.from_pretrained(name, use_cache=False), lambda: kind(config)
        )
    )
    inputs = token_inputs(
        config.vocab_size, 12 if small else 128, hasattr(config, "type_vocab_size")
    )
    return Sample(Text(model, list(inputs), outputs), inputs, outputs, is_pretrained)


SMALL_TEXT: dict[str, Any] = {
    "vocab_size": 101,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}


def gpt2(small: bool) -> Sample:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = SMALL_TEXT | {"bos_token_id": 0, "eos_token_id": 0} if small else {}
    return text_model(
        GPT2LMHeadModel,
        "openai-community/gpt2",
        GPT2Config(use_cache=False, **sizes),
        ["logits"],
        small,
    )


def bert(small: bool) -> Sample:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        **(SMALL_TEXT | {"intermediate_size": 48} if small else {"vocab_size": 28996})
    )
    return text_model(
        BertModel,
        "google-bert/bert-base-cased",
        config,
        ["last_hidden_state", "pooler_output"],
        small,
    )


NARROW = {"channels": (8, 16, 16, 24)}
MODELS: dict[str, Callable[[bool], Sample]] = {
    "resnet18": partial(classifier, "resnet18.a1_in1k", 224, NARROW),
    "resnet50": partial(classifier, "resnet50.a1_in1k", 224, NARROW | {"layers": (1, 2, 1, 1)}),
    "vgg16": partial(classifier, "vgg16.tv_in1k", 224, {}),
    "mobilenet_v2": partial(classifier, "mobilenetv2_100.ra_in1k", 224, {}),
    "efficientnet_lite4": partial(classifier, "tf_efficientnet_lite4.in1k", 300, {}),
    "yolov3": yolov3,
    "gpt2": gpt2,
    "bert_base_cased": bert,
}


def export(
    sample: Sample,
    path: Path,
    dynamo: bool = False,
    training: bool = False,
    open_batch: bool = True,
) -> None:
    """With `training`, batch norm and dropout stay in the model, and each weight keeps its name."""
    names = list(sample.inputs)
    # The newer exporter takes a size of 1 for a constant.
    tensors = tuple(torch.cat([x, x]) if open_batch else x for x in sample.inputs.values())
    options: dict[str, Any] = {
        "input_names": names,
        "output_names": sample.outputs,
        "dynamo": dynamo,
    }
    if dynamo:
        axes = tuple({0: "batch"} for _ in tensors)
        shapes = (axes,) if isinstance(sample.model, Text) else axes
        options |= {"dynamic_shapes": shapes if open_batch else None, "verbose": False}
    else:
        options["dynamic_axes"] = (
            {name: {0: "batch"} for name in names + sample.outputs} if open_batch else None
        )
        if training:
            options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    state = {name: value.clone() for name, value in sample.model.state_dict().items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(sample.model.train(training), tensors, str(path), **options)
    # Tracing a step of training moves the running statistics.
    sample.model.load_state_dict(state)


def export_model(
    name: str, folder: Path, small: bool = False, dynamo: bool = False, training: bool = False
) -> Sample:
    torch.manual_seed(0)
    sample = MODELS[name](small)
    export(sample, folder / f"{name}.onnx", dynamo, training)
    save_file(sample.inputs, folder / f"{name}.input.safetensors")
    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add(
        "--models",
        nargs="+",
        choices=list(MODELS),
        default=list(MODELS),
        metavar="NAME",
        help=", ".join(MODELS),
    )
    add(
        "--small",
        action="store_true",
        help="small inputs, random weights and, where possible, fewer layers",
    )
    add("--dynamo", action="store_true", help="use PyTorch's newer exporter")
    add("--training", action="store_true", help="keep batch norm and dropout")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        sample = export_model(name, options.folder, options.small, options.dynamo, options.training)
        weights = "pretrained" if sample.is_pretrained else "random"
        print(f"{options.folder / name}.onnx, with {weights} weights")


if __name__ == "__main__":
    main()
