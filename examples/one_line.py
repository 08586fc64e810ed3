"""Fine-tunes a pretrained ResNet on Fashion-MNIST in an ordinary loop, and says what Tandem gained.

pip install timm tqdm, and then: python one_line.py --data FOLDER
"""

import argparse
import copy
import gzip
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch.nn import functional
from tqdm import tqdm

import tandem
from tandem.command import PROGRAM

Batch = tuple[torch.Tensor, torch.Tensor]


def read_batches(folder: Path, split: str, count: int, size: int = 32) -> list[Batch]:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    images = read("images-idx3", 16).view(-1, 1, 28, 28)[: count * size] / 127.5 - 1
    labels = read("labels-idx1", 8)[: count * size].long()
    images = functional.interpolate(images, 96, mode="bilinear").expand(-1, 3, -1, -1)
    return list(zip(images.split(size), labels.split(size), strict=True))


def trainer(model: Any) -> Callable[[Batch], float]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss: Any = functional.cross_entropy(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def show_gain(model: torch.nn.Module, batch: Batch, seconds: float) -> None:
    """Each mode adds one thing to the one before, and takes turns with it."""
    gains = {
        "eager": "Tandem's kernels",
        "static": "a static graph",
        "fastrun": "fast-run",
        "jit": "fusion",
    }
    before = trainer(copy.deepcopy(model))
    with tempfile.TemporaryDirectory() as folder:
        for mode, gain in gains.items():
            after = trainer(torch.compile(copy.deepcopy(model), backend="tandem", mode=mode))
            found = tandem.compare(partial(before, batch), partial(after, batch), seconds)
            print(f"{gain:17} {found.speed_up:.2f}x ({found.low:.2f} to {found.high:.2f})")
            with tandem.profile(Path(folder, f"{mode}.json")) as recording:
                for _ in range(5):
                    after(batch)
                    recording.step()
            before = after
        print(flush=True)
        subprocess.run([PROGRAM, "diff", "eager.json", "jit.json"], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="one of timm's")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=10, help="for each comparison")
    options = parser.parse_args()

    model = timm.create_model(options.model, pretrained=True, num_classes=10)
    compiled = torch.compile(model, backend="tandem")  # The one line.

    step, batches = trainer(compiled), read_batches(options.data, "train", options.steps)
    for batch in (progress := tqdm(batches)):
        progress.set_postfix(loss=step(batch))
    model.eval()
    with torch.no_grad():
        right = [compiled(x).argmax(1) == y for x, y in read_batches(options.data, "t10k", 32)]
    print(f"accuracy {torch.cat(right).float().mean():.1%}")
    print("\nThe gain over eager PyTorch, part by part:")
    show_gain(model.train(), batches[0], options.seconds)


if __name__ == "__main__":
    main()
