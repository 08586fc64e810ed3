"""Holds Tandem's inference against ONNX Runtime's, in its results and in its speed.

It takes each NAME.onnx of a folder that has a NAME.input.safetensors, as export_models.py writes
them. The two take turns, each in a fresh process, and a ratio is between two runs of one round. An
error is the largest difference in any output, over that output's largest magnitude.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from versus_pytorch import Spread, default_threads, positive, run

Arrays = dict[str, NDArray[np.generic]]
TOLERANCE = 1e-3


def relative_error(actual: Arrays, expected: Arrays) -> float:
    """Infinite if the names or shapes differ, or for a NaN."""
    if {name: x.shape for name, x in actual.items()} != {
        name: x.shape for name, x in expected.items()
    }:
        return float("inf")
    pairs = [
        (actual[name].astype(np.float64), expected[name].astype(np.float64)) for name in expected
    ]
    errors = [np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in pairs]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def be_the_peer(options: argparse.Namespace) -> None:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(options.path, settings, ["CPUExecutionProvider"])
    inputs = load_file(options.path.with_suffix(".input.safetensors"))
    names = [output.name for output in session.get_outputs()]
    save_file(dict(zip(names, session.run(None, inputs), strict=True)), options.peer_output)
    seconds = []
    for _ in range(options.warm_up + options.steps):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"step_s": seconds[options.warm_up :]}))


def measure(
    runner: str, model: Path, output: Path, options: argparse.Namespace, is_timed: bool = True
) -> float:
    """The median milliseconds of a step."""
    steps, warm_up = (options.steps, options.warm_up) if is_timed else (1, 0)
    if runner == "peer":
        command = [sys.executable, "-B", __file__, str(model), f"--peer-output={output}"]
        command += [f"--steps={steps}", f"--warm-up={warm_up}"]
    else:
        command = [
            str(options.tandem),
            "run",
            str(model),
            f"--mode={runner}",
            "--device=cpu",
            "--json",
        ]
        command += [f"--input={model.with_suffix('.input.safetensors')}", f"--output={output}"]
        command += [f"--run-iter={steps}", f"--warm-up-iter={warm_up}"]
    report = run([*command, f"--threads={options.threads}"])
    return 1000 * float(statistics.median(json.loads(report)["step_s"]))


def compare(model: Path, options: argparse.Namespace) -> bool:
    times: dict[str, list[float]] = {"peer": [], "jit": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # This also tunes, so that no timed run starts with that.
        for mode in ["eager", "jit"]:
            measure(mode, model, folder / mode, options, is_timed=False)
        for index in range(options.rounds):
            for runner in sorted(times, reverse=index % 2 == 0):
                times[runner].append(measure(runner, model, folder / runner, options))
        errors = [
            relative_error(load_file(folder / mode), load_file(folder / "peer"))
            for mode in ["eager", "jit"]
        ]
    ratio = Spread.of(
        [theirs / ours for theirs, ours in zip(times["peer"], times["jit"], strict=True)]
    )
    peer, jit = (statistics.median(times[runner]) for runner in times)
    print(
        f"{model.stem:20} {peer:8.2f} {jit:8.2f} {ratio!s:>21} {errors[0]:11.1e} {errors[1]:9.1e}",
        flush=True,
    )
    return max(errors) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("path", type=Path, help="the folder, or one model in it")
    add("--tandem", type=Path, help="the tandem program")
    add("--rounds", type=positive, default=5, help="turns for each runner")
    add("--warm-up", type=positive, default=3, help="untimed steps in a turn")
    add("--steps", type=positive, default=20, help="timed steps in a turn")
    add("--threads", type=positive, help="for both sides; without it, the CPU quota")
    add("--peer-output", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_output:
        return be_the_peer(options)
    models = sorted(options.path.glob("*.onnx")) if options.path.is_dir() else [options.path]
    models = [model for model in models if model.with_suffix(".input.safetensors").exists()]
    if not models or options.tandem is None:
        parser.error("give --tandem, and a folder that has NAME.onnx and NAME.input.safetensors")
    options.threads = options.threads or default_threads(options.tandem)
    print(
        f"onnxruntime {metadata.version('onnxruntime')}, {options.threads} threads;"
        f" median (range) of {options.rounds} rounds of {options.steps} steps\n\n"
        f"{'':20} {'peer ms':>8} {'jit ms':>8} {'speed over the peer':>21}"
        f" {'eager error':>11} {'jit error':>9}"
    )
    if differing := [model.stem for model in models if not compare(model, options)]:
        sys.exit(f"the outputs differ by more than {TOLERANCE}: {', '.join(differing)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
