"""Times an ordinary PyTorch loop with backend="tandem", taking turns with its peers.

The peers are eager PyTorch and Inductor. All three have channels_last and tcmalloc.
"""

import argparse
import copy
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import tandem
from ten_models import TASKS, Task
from versus_pytorch import TCMALLOC


def stepping(task: Task, backend: str | None, narrows: bool = False) -> Callable[[], None]:
    task = replace(task, model=copy.deepcopy(task.model))
    model: Any = torch.compile(task.model, backend=backend) if backend else task.model
    optimizer = torch.optim.SGD(task.model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=narrows):
            loss = task.loss(model)
        loss.backward()
        optimizer.step()

    return step


def channels_last(task: Task) -> Task:
    if task.inputs.dim() == 4:
        for tensor in [task.inputs, *(p for p in task.model.parameters() if p.dim() == 4)]:
            tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
    return task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(TASKS))
    parser.add_argument("--peers", default="eager,inductor")
    parser.add_argument("--bf16", action="store_true", help="under autocast")
    parser.add_argument("--seconds", type=float, default=20, help="for each pair")
    options = parser.parse_args()
    if "LD_PRELOAD" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": str(TCMALLOC)})
    for name in options.models.split(","):
        torch.compiler.reset()
        make = partial(stepping, channels_last(TASKS[name](False)), narrows=options.bf16)
        ours = make("tandem")
        for peer in options.peers.split(","):
            found = tandem.compare(make(None if peer == "eager" else peer), ours, options.seconds)
            print(
                f"{name:16} {peer:9} {found.speed_up:.2f} ({found.low:.2f} to {found.high:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
