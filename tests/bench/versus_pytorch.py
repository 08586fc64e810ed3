"""Times training steps in Tandem and in PyTorch (channels_last, fused SGD, tcmalloc on a CPU).

Machines drift, so the runners take turns, each in a fresh process, and a ratio is always between
two runs of the same round. With --compiled, it is to the faster of PyTorch's two modes.
With --ranks, PyTorch uses DistributedDataParallel, and "ideal" is the last mode on one such rank,
times the ranks. With --only-inference, the peer is ONNX Runtime.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

PEERS = ["pytorch", "compiled", "onnxruntime"]
MODES = ["eager", "static", "fastrun", "jit"]
MODELS = [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]
MODELS += [f"preact_resnet{depth}" for depth in (20, 56, 110, 164)]
TCMALLOC = Path(os.environ.get("TCMALLOC", f"{sys.prefix}/lib/libtcmalloc_minimal.so.4"))


@dataclass(frozen=True)
class Measurement:
    ips: float
    peak_rss_mib: float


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
    add("--only-inference", action="store_true", help="in fp32, on one rank of a CPU")
    add("--modes", type=mode_list, default=",".join(MODES), help="Tandem's modes to time")
    add("-n", "--ranks", type=positive, default=1, help="processes, which share the threads")
    add("--rounds", type=positive, default=3, help="turns for each runner")
    add("--warm-up", type=positive, default=2, help="untimed steps in a turn")
    add("--steps", type=positive, default=3, help="timed steps in a turn")
    add("--threads", type=positive, help="for both sides; without it, the CPU quota")
    add("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()
    options.image_size = options.image_size or (32 if options.model.startswith("preact") else 224)
    setup = (options.dtype, options.device, options.ranks, options.compiled)
    if options.only_inference and setup != ("fp32", "cpu", 1, False):
        parser.error("--only-inference takes no --dtype, --device, --ranks or --compiled")
    return options


def run(command: list[str], environment: dict[str, str]) -> tuple[str, float]:
    """Returns the command's output and its peak RSS in MiB, as the kernel saw it."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=errors, text=True
        )
        assert process.stdout is not None
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} ended with {process.returncode}:\n{errors.read()}")
    return output, usage.ru_maxrss / 1024


def default_threads(tandem: Path) -> int:
    """Tandem's own default, which heeds a container's quota."""
    flags = ["--model=preact_resnet20", "--image-size=8", "-b2", "--run-iter=1", "--json"]
    output, _ = run([str(tandem), "--device=cpu", *flags], {})
    return int(json.loads(output)["config"]["threads"])


def measure(name: str, options: argparse.Namespace) -> Measurement:
    threads_each = max(options.threads // options.ranks, 1)
    ranks = 1 if name == "ideal" else options.ranks
    flags = [
        f"--num-gpu={ranks}",
        f"--model={options.model}",
        f"--batch-size={options.batch_size}",
        f"--image-size={options.image_size}",
        f"--dtype={options.dtype}",
        f"--device={options.device}",
        f"--threads={threads_each * ranks}",
        f"--warm-up-iter={options.warm_up}",
        f"--run-iter={options.steps}",
        "--lr=0.001",
    ]
    if name == "onnxruntime":
        script = Path(__file__).with_name("onnxruntime_peer.py")
        output, rss = run([sys.executable, "-B", str(script), *flags], {})
    elif name in PEERS:
        script = Path(__file__).with_name("pytorch_peer.py")
        flags += ["--compile"] if name == "compiled" else []
        preload = {"LD_PRELOAD": str(TCMALLOC)} if options.device == "cpu" else {}
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
        launcher = [sys.executable, "-B", *(torchrun if ranks > 1 else [])]
        output, rss = run([*launcher, str(script), *flags], preload)
    else:
        mode = options.modes[-1] if name == "ideal" else name
        flags += ["--only-inference"] if options.only_inference else []
        output, rss = run([str(options.tandem), f"--mode={mode}", "--json", *flags], {})
    report = json.loads(output)
    if report["config"]["threads"] != threads_each:
        sys.exit(f"{name} ran on {report['config']['threads']} threads, not {threads_each}")
    return Measurement(
        options.ranks * options.batch_size / statistics.median(report["step_s"]), rss
    )


def take_turns(options: argparse.Namespace) -> dict[str, list[Measurement]]:
    names = [
        *(["onnxruntime"] if options.only_inference else PEERS[: 1 + options.compiled]),
        *options.modes,
        *(["ideal"] if options.ranks > 1 else []),
    ]
    results: dict[str, list[Measurement]] = {name: [] for name in names}
    for index in range(options.rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(result := measure(name, options))
            print(f"round {index + 1}: {name} {result.ips:.2f} img/s", file=sys.stderr)
    return results


def best_peer_by_round(results: dict[str, list[Measurement]]) -> list[float]:
    peers = [runs for name, runs in results.items() if name in PEERS]
    return [max(result.ips for result in turns) for turns in zip(*peers, strict=True)]


def summarize(name: str, runs: list[Measurement], peer: list[float]) -> Row:
    ips = [result.ips for result in runs]
    ratios = [ours / theirs for ours, theirs in zip(ips, peer, strict=True)]
    rss = max(result.peak_rss_mib for result in runs)
    return Row(name, Spread.of(ips), Spread.of(ratios), rss, ips)


def print_table(rows: list[Row], options: argparse.Namespace) -> None:
    size = options.image_size
    peer = "onnxruntime" if options.only_inference else "torch"
    print(
        f"{options.model}, batch {options.batch_size}, {size}x{size}, {options.dtype},"
        f" {options.device}, {options.threads} threads,"
        f" {options.ranks} ranks, {peer} {metadata.version(peer)};"
        f" median (range) of {options.rounds} rounds of {options.steps} steps\n"
    )
    print(f"{'':11} {'img/s':>28} {'ratio to the peer':>22} {'peak RSS MiB':>13}")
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
    results = take_turns(options)
    rows = [summarize(name, runs, best_peer_by_round(results)) for name, runs in results.items()]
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
