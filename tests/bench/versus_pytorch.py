"""Times training steps in Tandem and in PyTorch (channels_last, fused SGD, tcmalloc on a CPU).

Machines drift, so `tandem compare` has each mode take turns with the peer, step by step. With
--compiled, the peer is the faster of PyTorch's two modes.
With --ranks, PyTorch uses DistributedDataParallel, and "ideal" is the last mode on one such rank,
times the ranks. With --only-inference, the peer is ONNX Runtime.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

PEERS = ["pytorch", "compiled", "onnxruntime", "backend"]
MODES = ["eager", "static", "fastrun", "jit"]
MODELS = [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]
MODELS += [f"preact_resnet{depth}" for depth in (20, 56, 110, 164)]
TCMALLOC = Path(os.environ.get("TCMALLOC", f"{sys.base_prefix}/lib/libtcmalloc_minimal.so.4"))


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: list[float]) -> "Spread":
        return Spread(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Row:
    name: str
    ips: Spread
    # With its 95% interval.
    ratio: Spread
    peak_rss_mib: float
    ips_by_round: list[float]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def mode_list(text: str) -> list[str]:
    modes = list(dict.fromkeys(text.split(",")))
    if not set(modes) <= set(MODES):
        raise argparse.ArgumentTypeError(f"the modes are {', '.join(MODES)}")
    return modes


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--tandem", type=Path, required=True, help="the tandem program")
    add("--model", choices=MODELS, default="resnet50", help="for both sides")
    add("-b", "--batch-size", type=positive, default=32, help="images in a step")
    add("--image-size", type=positive, help="without it, 224, or 32 for a preact_resnet")
    add("--dtype", choices=["fp32", "bf16", "fp16"], default="fp32", help="of the convolutions")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="for both sides")
    add("--compiled", action="store_true", help="time torch.compile too")
    add("--backend", action="store_true", help="the peer is torch.compile(backend='tandem')")
    add("--only-inference", action="store_true", help="in fp32, on one rank of a CPU")
    add("--modes", type=mode_list, default=",".join(MODES), help="Tandem's modes to time")
    add("-n", "--ranks", type=positive, default=1, help="processes, which share the threads")
    add("--rounds", type=positive, default=5, help="processes for each runner")
    add("--warm-up", type=positive, default=2, help="untimed steps of a process")
    add("--steps", type=positive, default=4, help="timed steps of a process")
    add("--threads", type=positive, help="for both sides; without it, the CPU quota")
    add("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()
    options.image_size = options.image_size or (32 if options.model.startswith("preact") else 224)
    setup = (options.dtype, options.device, options.ranks, options.compiled)
    if options.only_inference and setup != ("fp32", "cpu", 1, False):
        parser.error("--only-inference takes no --dtype, --device, --ranks or --compiled")
    return options


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{shlex.join(command)} ended with {result.returncode}:\n{result.stderr}")
    return result.stdout


def default_threads(tandem: Path) -> int:
    """Tandem's own default, which heeds a container's quota."""
    flags = ["--model=preact_resnet20", "--image-size=8", "-b2", "--run-iter=1", "--json"]
    output = run([str(tandem), "--device=cpu", *flags])
    return int(json.loads(output)["config"]["threads"])


def side_of(name: str, options: argparse.Namespace, folder: Path) -> tuple[Path, str]:
    """The program and its own flags."""
    if name == "ideal":
        return options.tandem, f"--mode={options.modes[-1]} -n1 --threads={threads_each(options)}"
    if name not in PEERS:
        return options.tandem, f"--mode={name}"
    script = Path(__file__).with_name(
        "onnxruntime_peer.py" if name == "onnxruntime" else "pytorch_peer.py"
    )
    preloads = name != "onnxruntime" and options.device == "cpu"
    words = [
        "env",
        *([f"LD_PRELOAD={TCMALLOC}"] if preloads else []),
        sys.executable,
        "-B",
        str(script),
    ]
    program = folder / name
    program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    program.chmod(0o700)
    return program, {"compiled": "--compile", "backend": "--compile=tandem"}.get(name, "")


def threads_each(options: argparse.Namespace) -> int:
    return int(max(options.threads // options.ranks, 1))


def compare(first: str, second: str, options: argparse.Namespace) -> Any:
    flags = [
        f"--num-gpu={options.ranks}",
        f"--model={options.model}",
        f"--batch-size={options.batch_size}",
        f"--image-size={options.image_size}",
        f"--dtype={options.dtype}",
        f"--device={options.device}",
        f"--threads={threads_each(options) * options.ranks}",
        f"--warm-up-iter={options.warm_up}",
        f"--run-iter={options.steps}",
        f"--repeats={options.rounds}",
        "--seconds=24h",
        "--lr=0.001",
        *(["--only-inference=yes"] if options.only_inference else []),
    ]
    print(f"{second} against {first}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        for side, name in [("first", first), ("second", second)]:
            program, own = side_of(name, options, Path(folder))
            flags += [f"--{side}-program={program}", f"--{side}={own} "]
        result = json.loads(run([str(options.tandem), "compare", "--json", *flags]))
    for side, name in [("first", first), ("second", second)]:
        if result[side]["threads"] != threads_each(options):
            sys.exit(
                f"{name} ran on {result[side]['threads']} threads, not {threads_each(options)}"
            )
    if not result["took_turns"]:
        print(f"warning: {result['warnings'][-1]}", file=sys.stderr)
    return result


def row_of(name: str, sides: list[Any], ratio: Spread, scale: int = 1) -> Row:
    by_round = [scale * ips for side in sides for ips in side["ips_by_round"]]
    ips = Spread(
        scale * statistics.median(side["ips"] for side in sides), min(by_round), max(by_round)
    )
    return Row(name, ips, ratio, max(side["peak_rss_bytes"] for side in sides) / 2**20, by_round)


def ratio_of(result: Any, scale: float = 1) -> Spread:
    """One round gives no interval."""
    value = result["speed_up"]
    return Spread(*(scale * (end or value) for end in (value, result["low"], result["high"])))


def take_turns(options: argparse.Namespace) -> list[Row]:
    peer = "onnxruntime" if options.only_inference else "backend" if options.backend else "pytorch"
    slower_peer = []
    if options.compiled:
        result = compare("pytorch", "compiled", options)
        ratio = ratio_of(result)
        if ratio.median > 1:
            inverse = Spread(1 / ratio.median, 1 / ratio.high, 1 / ratio.low)
            peer, slower_peer = "compiled", [row_of("pytorch", [result["first"]], inverse)]
        else:
            slower_peer = [row_of("compiled", [result["second"]], ratio)]
    names = [*options.modes, *(["ideal"] if options.ranks > 1 else [])]
    results = {name: compare(peer, name, options) for name in names}
    rows = [
        row_of(peer, [result["first"] for result in results.values()], Spread(1, 1, 1)),
        *slower_peer,
    ]
    for name, result in results.items():
        scale = options.ranks if name == "ideal" else 1
        rows.append(row_of(name, [result["second"]], ratio_of(result, scale), scale))
    return rows


def print_table(rows: list[Row], options: argparse.Namespace) -> None:
    size = options.image_size
    peer = "onnxruntime" if options.only_inference else "torch"
    print(
        f"{options.model}, batch {options.batch_size}, {size}x{size}, {options.dtype},"
        f" {options.device}, {options.threads} threads,"
        f" {options.ranks} ranks, {peer} {metadata.version(peer)};"
        f" {options.rounds} rounds of {options.steps} steps that take turns\n"
    )
    print(
        f"{'':11} {'img/s (range of rounds)':>28} {'ratio (95% interval)':>22} {'peak RSS MiB':>13}"
    )
    for row in rows:
        ratio = "" if row.name in PEERS else str(row.ratio)
        print(f"{row.name:11} {row.ips!s:>28} {ratio:>22} {row.peak_rss_mib:13.0f}")


def main() -> None:
    options = parse_options()
    if options.device == "cpu" and not TCMALLOC.exists():
        sys.exit(f"{TCMALLOC} is missing: install gperftools into this Python's environment")
    if not os.access(options.tandem, os.X_OK):
        sys.exit(f"--tandem {options.tandem} is not a program")
    options.tandem = options.tandem.absolute()
    options.threads = options.threads or default_threads(options.tandem)
    rows = take_turns(options)
    if options.json:
        config = vars(options) | {"torch": metadata.version("torch")}
        if options.only_inference:
            config["onnxruntime"] = metadata.version("onnxruntime")
        result = {"format_version": 1, "config": config, "runners": [asdict(row) for row in rows]}
        print(json.dumps(result, indent=2, default=str))
    else:
        print_table(rows, options)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
