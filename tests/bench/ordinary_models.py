"""Exports twenty ordinary models at small sizes, and holds Tandem against ONNX Runtime on each.

Each is exported as the manual says, run in eager and jit mode, and timed for a step of training.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers

# isort: split
# Imported before PyTorch, it would load the system's C++ library, which is too old for that.
import onnxruntime
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4
Inputs = dict[str, torch.Tensor]
Sample = tuple[torch.nn.Module, Inputs]
LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = LAYERS | {"vocab_size": 99}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
BOTH_HALVES = {"d_model": 32} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 48)]
}


class FirstOutput(torch.nn.Module):
    """Takes the inputs in order, and gives the first tensor of whatever the model returns."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        if isinstance(result, dict):
            result = list(result.values())
        first: torch.Tensor = result[0] if isinstance(result, list | tuple) else result
        return first


def vision(name: str, *shape: int, **options: Any) -> Sample:
    return torchvision.models.get_model(name, **options), {"x": torch.randn(2, 3, *shape)}


def shallow(kind: Callable[..., torch.nn.Module], side: int, **options: Any) -> Sample:
    return kind(**options), {"x": torch.randn(2, 3, side, side)}


def raft() -> Sample:
    model = torchvision.models.optical_flow.raft_small()
    model.forward = partial(model.forward, num_flow_updates=2)
    return model, {name: torch.randn(2, 3, 128, 128) for name in ("image1", "image2")}


def hub(name: str, head: str, config: dict[str, Any], **shapes: tuple[int, ...]) -> Sample:
    def drawn(key: str, shape: tuple[int, ...]) -> torch.Tensor:
        if key == "attention_mask":
            return (torch.arange(shape[0]) < torch.tensor([[shape[0]], [5]])).long()
        return torch.randint(3, 99, (2, *shape)) if key.endswith("ids") else torch.randn(2, *shape)

    model = getattr(transformers, name + head)(getattr(transformers, name + "Config")(**config))
    return model, {key: drawn(key, shape) for key, shape in shapes.items()}


def detr() -> Sample:
    trunk = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    config = BOTH_HALVES | {"backbone_config": trunk, "num_queries": 5}
    return hub("Detr", "ForObjectDetection", config, pixel_values=(3, 64, 64))


text = partial(hub, input_ids=(9,), attention_mask=(9,))
models = torchvision.models
MODELS: dict[str, Callable[[], Sample]] = {
    "convnext_tiny": partial(vision, "convnext_tiny", 64, 64),
    "swin_t": partial(vision, "swin_t", 64, 64),
    "maxvit_t": partial(
        shallow,
        models.MaxVit,
        64,
        input_size=(64, 64),
        stem_channels=16,
        partition_size=4,
        block_channels=[16, 32],
        block_layers=[1, 2],
        head_dim=8,
        stochastic_depth_prob=0.2,
    ),
    "shufflenet_v2_x1_0": partial(vision, "shufflenet_v2_x1_0", 64, 64),
    "deeplabv3_resnet50": partial(vision, "deeplabv3_resnet50", 64, 64, weights_backbone=None),
    "r3d_18": partial(vision, "r3d_18", 8, 32, 32),
    "raft_small": raft,
    "RoBERTa": partial(text, "Roberta", "ForMaskedLM", TEXT),
    "DeBERTa-v2": partial(
        text,
        "DebertaV2",
        "Model",
        TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
    ),
    "T5": partial(
        text,
        "T5",
        "ForConditionalGeneration",
        {
            "vocab_size": 99,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 48,
            "num_layers": 2,
            "use_cache": False,
        },
        decoder_input_ids=(6,),
    ),
    "Llama": partial(text, "Llama", "ForCausalLM", DECODER),
    "Qwen2": partial(text, "Qwen2", "ForCausalLM", DECODER),
    "CLIP": partial(
        text,
        "CLIP",
        "Model",
        {"text_config": TEXT | {"eos_token_id": 2}, "vision_config": VISION},
        pixel_values=(3, 32, 32),
    ),
    "DINOv2": partial(hub, "Dinov2", "Model", VISION, pixel_values=(3, 48, 48)),
    "SegFormer": partial(
        hub,
        "Segformer",
        "ForSemanticSegmentation",
        {"depths": [1, 1, 1, 1]},
        pixel_values=(3, 64, 64),
    ),
    "DETR": detr,
    "Whisper": partial(
        hub,
        "Whisper",
        "ForConditionalGeneration",
        BOTH_HALVES | {"max_source_positions": 20, "use_cache": False},
        input_features=(80, 40),
        decoder_input_ids=(6,),
    ),
    "Wav2Vec2": partial(
        hub,
        "Wav2Vec2",
        "ForCTC",
        LAYERS
        | {
            "conv_dim": [16] * 7,
            "num_conv_pos_embeddings": 16,
            "mask_time_prob": 0.0,
            "layerdrop": 0.0,
        },
        input_values=(4000,),
    ),
    "AST": partial(
        hub, "AST", "ForAudioClassification", LAYERS | {"max_length": 64}, input_values=(64, 128)
    ),
    "eva02_tiny_patch14_224": partial(
        shallow, partial(timm.create_model, "eva02_tiny_patch14_224"), 224, depth=2
    ),
}


def export(name: str, dynamo: bool, path: Path) -> None:
    torch.manual_seed(0)
    inner, inputs = MODELS[name]()
    options: dict[str, Any] = (
        {
            "optimize": False,
            "dynamic_shapes": [tuple({0: torch.export.Dim.AUTO} for _ in inputs)],
            "verbose": False,
        }
        if dynamo
        else {"do_constant_folding": False, "dynamic_axes": {key: {0: "batch"} for key in inputs}}
    )
    model = FirstOutput(inner, list(inputs)).eval()
    torch.onnx.export(
        model, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, **options
    )
    save_file(inputs, path.with_suffix(".safetensors"))


def largest_error(tandem: Path, path: Path) -> float:
    """Over the largest magnitude of the output. Raises if a command fails."""
    given, result = path.with_suffix(".safetensors"), path.with_suffix(".out")
    inputs = load_file(given)
    session = onnxruntime.InferenceSession(path)
    expected = torch.from_numpy(session.run(None, {key: x.numpy() for key, x in inputs.items()})[0])
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    errors = []
    for mode in ["--eager", "--opt-level=3"]:
        run([tandem, "run", path, mode, "--input", given, "--output", result])
        (actual,) = load_file(result).values()
        errors.append(float((actual - expected).abs().max() / expected.abs().max()))
    run([tandem, "--model", path, "-b", "2", "--lr", "1e-6", "--warm-up=no", "--run-iter", "2"])
    return float(torch.tensor(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, required=True)
    parser.add_argument(
        "--models", nargs="+", choices=list(MODELS), default=list(MODELS), metavar="NAME"
    )
    parser.add_argument("--dynamo", action="store_true", help="use PyTorch's newer exporter")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the exports, which later runs reuse"
    )
    options = parser.parse_args()
    matches = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.models:
            path = folder / f"{name}.{'newer' if options.dynamo else 'older'}.onnx"
            try:
                if not path.with_suffix(".safetensors").exists():
                    export(name, options.dynamo, path)
                error = largest_error(options.tandem, path)
                matches += error < TOLERANCE
                print(f"{name:24}{error:.0e}", flush=True)
            except subprocess.CalledProcessError as failure:
                print(
                    f"{name:24}{failure.stderr[failure.stderr.find('error:') :].strip()}",
                    flush=True,
                )
            except Exception as failure:  # PyTorch and ONNX Runtime raise many kinds.
                print(f"{name:24}no export that ONNX Runtime runs: {failure!s:.200}", flush=True)
    print(f"{matches} of {len(options.models)} match within {TOLERANCE:.0e}")
    sys.exit(matches < len(options.models))


if __name__ == "__main__":
    main()
