"""Fine-tunes timm's ResNet18 on Fashion-MNIST with AdamW and warm-up, in Tandem and in PyTorch.

Both see the same batches in the same order. ONNX Runtime then scores the file that Tandem saved.
"""

import argparse
import contextlib
import copy
import gzip
import json
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

# isort: split
# Imported before PyTorch, it would load the system's C++ library, which is too old for that.
import onnxruntime
from safetensors.torch import save_file
from torch.nn import functional

BATCH, RATE, WARM_UP, SIDE = 64, 1e-3, 20, 64
Split = dict[str, torch.Tensor]


def read_split(folder: Path, part: str, count: int) -> Split:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    grey = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count] / 255
    images = functional.interpolate((grey - 0.286) / 0.353, SIDE, mode="bilinear")
    return {"x": images.repeat(1, 3, 1, 1), "labels": read("labels-idx1", 8)[:count].long()}


def in_tandem(tandem: Path, model: torch.nn.Module, train: Split, test: Split) -> float:
    save_file(train, "train.safetensors")
    save_file(test, "test.safetensors")
    torch.onnx.export(
        copy.deepcopy(model).train(),
        (train["x"][:2],),
        "model.onnx",
        input_names=["x"],
        dynamic_shapes=[{0: "batch"}],
        optimize=False,
        verbose=False,
    )
    flags = (
        "--model model.onnx --data train.safetensors --val-data test.safetensors --shuffle=no -e 1"
        f" -b {BATCH} --optimizer adamw --lr {RATE} --lr-warm-up {WARM_UP} --lr-schedule cosine"
        " --mode jit --save tuned.onnx --json"
    )
    done = subprocess.run([tandem, *flags.split()], check=True, stdout=subprocess.PIPE)
    return float(json.loads(done.stdout)["metrics"]["val.top1"][0])


def in_pytorch(model: torch.nn.Module, train: Split, test: Split) -> float:
    batches = list(zip(train["x"].split(BATCH), train["labels"].split(BATCH), strict=True))
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    for step, (x, labels) in enumerate(batches):
        cosine = (1 + math.cos(math.pi * step / len(batches))) / 2
        optimizer.param_groups[0]["lr"] = RATE * cosine * min((step + 1) / WARM_UP, 1)
        optimizer.zero_grad()
        torch.autograd.backward(functional.cross_entropy(model.train()(x), labels))
        optimizer.step()
    with torch.no_grad():
        return accuracy([model.eval()(x) for x in test["x"].split(BATCH)], test)


def in_onnx_runtime(test: Split) -> float:
    session = onnxruntime.InferenceSession("tuned.onnx")
    return accuracy(
        [torch.from_numpy(session.run(None, {"x": x.numpy()})[0]) for x in test["x"].split(BATCH)],
        test,
    )


def accuracy(logits: list[torch.Tensor], test: Split) -> float:
    return float((torch.cat(logits).argmax(1) == test["labels"]).double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--images", type=int, default=6400, help="how many to train on")
    options = parser.parse_args()
    train, test = (
        read_split(options.data, "train", options.images),
        read_split(options.data, "t10k", 10_000),
    )
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    tandem = options.tandem.absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(f"Tandem        {in_tandem(tandem, model, train, test):.2%}")
        print(f"ONNX Runtime  {in_onnx_runtime(test):.2%}, on Tandem's file")
        print(f"PyTorch       {in_pytorch(model, train, test):.2%}")


if __name__ == "__main__":
    main()
