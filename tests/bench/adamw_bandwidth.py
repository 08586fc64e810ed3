"""Sets AdamW's update of BERT-base against the bandwidth that `tandem doctor` measures.

The two take turns. An update reads a weight, its gradient and two averages, and writes three of
them. Its time is that of every kernel of a real step that has any part in it.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import BertConfig, BertModel

BYTES_FOR_A_WEIGHT = 7 * 4


def result_of(tandem: Path, flags: str) -> Any:
    done = subprocess.run([tandem, *flags.split(), "--json"], check=True, capture_output=True)
    return json.loads(done.stdout)


def update_seconds(tandem: Path, mode: str) -> float:
    step = "--model bert.onnx -b 1 --optimizer adamw --lr 1e-5 --run-iter 5 --dump-prof step.json"
    result_of(tandem, f"{step} --mode {mode} --device cpu")
    profile = json.loads(Path("step.json").read_text())
    times = profile["profiler"]["device"]
    return float(
        sum(
            stream["end"] - stream["start"]
            for key, kernel in profile["graph_exec"]["operator"].items()
            if any(source["phase"] == "update" for source in kernel["extra"]["sources"])
            for stream in times[key].values()
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, required=True)
    parser.add_argument("--modes", nargs="+", default=["eager", "static", "jit"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tandem, model = options.tandem.absolute(), BertModel(BertConfig(use_cache=False))
    moved = BYTES_FOR_A_WEIGHT * sum(parameter.numel() for parameter in model.parameters())
    shares: dict[str, list[float]] = {mode: [] for mode in options.modes}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tokens = torch.zeros(1, 32, dtype=torch.int64)
        torch.onnx.export(model.eval(), (tokens,), "bert.onnx", optimize=False, verbose=False)
        for _ in range(options.rounds):
            bandwidth = result_of(tandem, "doctor")["devices"][0]["bytes_per_second"]
            print(f"doctor   {bandwidth / 1e9:.1f} GB/s")
            for mode in options.modes:
                seconds = update_seconds(tandem, mode)
                shares[mode].append(moved / seconds / bandwidth)
                print(f"{mode:9}{moved / seconds / 1e9:.1f} GB/s, {1000 * seconds:.0f} ms")
    for mode, values in shares.items():
        print(f"{mode}: {statistics.median(values):.0%} ({min(values):.0%} to {max(values):.0%})")


if __name__ == "__main__":
    main()
