"""What backend="tandem" adds to a call and to a start, and what a memory budget saves."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torchvision

BUDGET_MIB = 1536
BATCH = 56


def microseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(200):
        work()
    return (time.perf_counter() - start) / 200 * 1e6


def show_cost_of_a_call() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    x = torch.randn(4, 8)
    sides: list[Any] = [torch.compile(model, backend=name) for name in ("eager", "tandem")]
    uses: dict[str, Callable[[Any], object]] = {
        "without gradients": torch.no_grad()(lambda side: side(x)),
        "forward": lambda side: side(x),
        "forward and backward": lambda side: side(x).sum().backward(),
    }
    for name, use in uses.items():
        laps = [[microseconds(partial(use, side)) for side in sides] for _ in range(30)]
        print(f"a tiny call, {name}: {median(ours - theirs for theirs, ours in laps):+.0f} us")


def resident_mib(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(key + ":")[1].split()[0]) / 1024


def take_steps(backend: str, batch: int, budget: str, path: str) -> None:
    """Saves how much longer the first step took than the second, their memory and gradients."""
    torch.manual_seed(0)
    model, x = torchvision.models.resnet50(), torch.randn(batch, 3, 224, 224)
    for name, p in model.named_parameters():
        if name.endswith("bn3.weight"):  # At 1, the model amplifies rounding.
            p.data.fill_(0.1)
    options: Any = {"memory_budget": budget} if budget else None
    before, start = resident_mib("VmRSS") - 100, time.perf_counter()  # It counts the weights.
    runner: Any = torch.compile(model, backend=backend, options=options) if backend else model
    seconds: list[float] = []
    for _ in range(2):
        model.zero_grad()
        runner(x).logsumexp(1).mean().backward()
        seconds.append(time.perf_counter() - start - sum(seconds))
    gradients = torch.cat([p.grad.flatten() for p in model.parameters()])
    torch.save([seconds[0] - seconds[1], resident_mib("VmHWM") - before, gradients], path)


def in_new_process(backend: str, batch: int, budget: str = "") -> Any:
    with tempfile.NamedTemporaryFile() as file:
        subprocess.check_call([sys.executable, __file__, backend, str(batch), budget, file.name])
        return torch.load(file.name)


def main() -> None:
    if sys.argv[1:]:
        return take_steps(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4])
    show_cost_of_a_call()
    first, second, dynamo = (in_new_process(name, 8)[0] for name in ("tandem", "tandem", "eager"))
    print(f"the start: {first:.1f} s, in a second process {second:.1f} s, Dynamo's {dynamo:.1f} s")
    in_new_process("tandem", BATCH, f"{BUDGET_MIB}M")
    (_, ours, gradients), (_, theirs, expected) = (
        in_new_process("tandem", BATCH, f"{BUDGET_MIB}M"),
        in_new_process("", BATCH),
    )
    print(f"batch {BATCH} within {BUDGET_MIB} MiB: {ours:.0f} MiB of RSS, in PyTorch {theirs:.0f}")
    print(f"the gradients differ by {(gradients - expected).norm() / expected.norm():.1e}")


if __name__ == "__main__":
    main()
