"""Times a model's training step in PyTorch, at its best.

It prints the part of Tandem's report that versus_pytorch.py reads.
"""

import argparse
import ctypes
import itertools
import json
import os
import sys
import time
from collections.abc import Callable

import torch
import torchvision

from preact import STAGES, preact_resnet

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
Step = Callable[[], torch.Tensor]


def malloc_is_tcmalloc() -> bool:
    """The loader ignores a library that it cannot preload, so see whose `malloc` is in use."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "tc_malloc"):
        return False
    addresses = {
        ctypes.cast(function, ctypes.c_void_p).value
        for function in (process.malloc, process.tc_malloc)
    }
    return len(addresses) == 1


def make_model(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return preact_resnet(name) if name in STAGES else torchvision.models.get_model(name)


def make_step(options: argparse.Namespace) -> Step:
    device, size = options.device, options.image_size
    model = make_model(options.model)
    classes = len(model.get_parameter("fc.bias"))
    model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    sgd = torch.optim.SGD(model.parameters(), options.lr, 0.9, weight_decay=1e-4, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=options.dtype == "fp16")
    images = torch.randn(options.batch_size, size, size, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(classes, [options.batch_size], device=device)
    if options.num_gpu > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if options.compile:
        model.compile(mode="reduce-overhead" if device == "cuda" else "default")

    def step() -> torch.Tensor:
        with torch.autocast(device, DTYPES[options.dtype], enabled=options.dtype != "fp32"):
            loss: torch.Tensor = torch.nn.CrossEntropyLoss()(model(images), labels)
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(sgd)
        scaler.update()
        sgd.zero_grad()
        return loss

    return step


def time_on_cpu(step: Step, count: int) -> list[float]:
    marks = [time.perf_counter()]
    for _ in range(count):
        step()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def time_on_gpu(step: Step, count: int) -> list[float]:
    """Events let the host run ahead of the GPU, as it does in a real loop."""
    marks = [torch.Event("cuda", enable_timing=True) for _ in range(count + 1)]
    marks[0].record()
    for mark in marks[1:]:
        step()
        mark.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for flag in ["--batch-size", "--image-size", "--threads", "--warm-up-iter", "--run-iter"]:
        parser.add_argument(flag, type=int, required=True)
    for flag in ["--model", "--dtype", "--device"]:
        parser.add_argument(flag, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--num-gpu", type=int, default=1, help="the ranks that torchrun starts")
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__)
    if options.device == "cpu" and not malloc_is_tcmalloc():
        sys.exit("tcmalloc is not loaded, and PyTorch without it would be too easy to beat")
    torch.set_num_threads(max(options.threads // options.num_gpu, 1))
    rank = int(os.environ.get("RANK", "0"))
    if options.num_gpu > 1:
        if options.device == "cuda":
            torch.cuda.set_device(rank)
        torch.distributed.init_process_group("gloo" if options.device == "cpu" else "nccl")
    torch.backends.cudnn.benchmark = True
    # Tandem's fp32 is strict unless it is told otherwise.
    torch.backends.cudnn.allow_tf32 = False

    step = make_step(options)
    for _ in range(options.warm_up_iter - 1):
        step()
    if not step().isfinite():
        sys.exit("PyTorch's loss is not finite")
    seconds = (time_on_cpu if options.device == "cpu" else time_on_gpu)(step, options.run_iter)
    if rank == 0:
        print(json.dumps({"step_s": seconds, "config": {"threads": torch.get_num_threads()}}))
    if options.num_gpu > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
