"""Lets a peer stand where `tandem compare` expects a build of Tandem.

It takes the flags of `tandem train`, takes turns, and prints a report.
"""

import argparse
import itertools
import json
import resource
import socket
import statistics
import time
from collections.abc import Callable


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("command", choices=["train"])
    for flag in ["--batch-size", "--threads", "--warm-up-iter", "--run-iter"]:
        parser.add_argument(flag, type=int, required=True)
    for flag in ["--model", "--dtype", "--device"]:
        parser.add_argument(flag, required=True)
    for flag in ["--compile", "--engine", "--only-inference", "--no-metrics", "--json"]:
        parser.add_argument(flag, nargs="?", const="yes")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--num-gpu", type=int, default=1)
    parser.add_argument("--take-turns", type=int)
    return parser.parse_args()


def task_of(options: argparse.Namespace) -> str:
    return "inference" if options.only_inference else "training"


def time_on_cpu(step: Callable[[], object], count: int) -> list[float]:
    marks = [time.perf_counter()]
    for _ in range(count):
        step()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def take_turns(
    options: argparse.Namespace, time_steps: Callable[[int], list[float]]
) -> list[float]:
    """Returns the seconds of every timed step."""
    if options.take_turns is None:
        return time_steps(options.run_iter)
    seconds: list[float] = []
    turn: list[float] = []
    with socket.socket(fileno=options.take_turns) as link:
        while True:
            left = options.run_iter - len(seconds)
            link.send(
                json.dumps({"step_s": turn, "next": task_of(options) if left else None}).encode()
            )
            steps = min(json.loads(link.recv(1024))["steps"], left)
            if steps == 0:
                return seconds
            turn = time_steps(steps)
            seconds += turn


def print_report(
    options: argparse.Namespace, seconds: list[float], threads: int, classes: int
) -> None:
    """It has the keys that Tandem's reader asks for, with 0 for what a peer does not measure."""
    images = options.batch_size * options.num_gpu
    metric = "val.total_ips" if options.only_inference else "train.total_ips"
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report = {
        "format_version": 1,
        "status": "ok",
        "model": options.model,
        "ngpus": options.num_gpu,
        "metrics": {metric: [images / statistics.mean(seconds)]},
        "config": {
            "mode": "peer",
            "device": options.device,
            "threads": threads,
            "dtype": options.dtype,
            "image_size": [options.image_size] * 2,
            "num_classes": classes,
            "only_inference": bool(options.only_inference),
        },
        "machine": {"hardware": options.device},
        "step_s": seconds,
        "step_images": [images] * len(seconds),
        "kernels_per_step": 0,
        "caches": "unused",
        "startup_s": {"total": 0},
        "memory": {"peak_bytes": 0, "saved_activation_bytes": 0, "peak_rss_bytes": resident},
    }
    print(json.dumps(report))
