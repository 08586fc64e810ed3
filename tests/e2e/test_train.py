"""What `tandem train` does with its flags, and what it reports."""

import os
import pty
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from command import (
    TINY,
    command_line,
    parse_json,
    tandem,
    tandem_json,
    tensors_that_differ,
    write_image_folders,
    write_samples,
)

SAMPLE_REPORT = Path(__file__).parents[1] / "integration/samples/report_v1.json"


def test_prints_the_lines_that_scripts_search_for() -> None:
    started = time.monotonic()
    output = tandem(f"{TINY} --run-iter 4 --report report.json").stdout
    elapsed = time.monotonic() - started
    report = parse_json(Path("report.json").read_text())

    step = statistics.median(report["step_s"])
    memory = report["memory"]
    assert output.splitlines()[-2:] == [
        f"Finish with Memory Usage {int(memory['peak_rss_bytes'] / 2**20 + 0.5)}MiB",
        f"Wall time per iter {1000 * step:.0f} ms",
    ]
    assert report["ips"] == pytest.approx(4 / step)
    assert report["metrics"]["train.total_ips"] == pytest.approx([16 / sum(report["step_s"])])
    assert len(report["loss"]) == 4
    assert report["steps_trained"] == 6
    startup = report["startup_s"]
    assert sum(startup.values()) - startup["total"] < startup["total"]
    assert startup["total"] + sum(report["step_s"]) < report["total_duration"] < elapsed


def keys_of(value: Any, prefix: str = "") -> set[str]:
    if not isinstance(value, dict):
        return {prefix}
    return set().union(*(keys_of(item, f"{prefix}/{key}") for key, item in value.items()))


def test_the_report_keeps_every_key_of_version_1() -> None:
    report = tandem_json(f"{TINY} -e 2 --benchmark-iters 3")
    assert keys_of(parse_json(SAMPLE_REPORT.read_text())) <= keys_of(report)
    assert report["format_version"] == 1
    assert {len(values) for values in report["metrics"].values()} == {2}
    assert len(report["step_s"]) == 4


@pytest.mark.parametrize("mode", ["--eager", "--opt-level 2", "--opt-level 3"])
def test_the_plan_foretells_the_measured_peak(mode: str) -> None:
    memory = tandem_json(f"--model preact_resnet20 -b 32 --run-iter 1 {mode}")["memory"]
    assert memory["peak_bytes"] == pytest.approx(memory["planned_bytes"], rel=0.1)
    assert 0 < memory["saved_activation_bytes"] < memory["peak_bytes"] < memory["peak_rss_bytes"]


def test_takes_the_flags_of_other_runners() -> None:
    config = tandem_json(
        "--arch=preact_resnet20 --image-size=8 --batch-size 4 --device=0 --num-gpu 1 --tf32"
        " --scale-batch-size=T --conv-fastrun=N --eager False --dtype float32 --threads 1"
        " --warm-up --warm-up-iter=1 --run-iter 1 --opt-level=1 --workspace-limit",
        "1.5 GB",
    )["config"]
    assert (config["mode"], config["opt_level"], config["threads"]) == ("custom", 1, 1)
    assert (config["workspace_limit"], config["warm_up_iter"]) == (1_500_000_000, 1)


def test_no_metrics_leaves_out_accuracy_but_not_throughput() -> None:
    flags = f"{TINY} -e 1 --benchmark-iters 2"
    metrics = tandem_json(f"{flags} --no-metrics")["metrics"]
    assert "val.top1" not in metrics
    assert metrics["val.total_ips"][0] > 0
    assert set(tandem_json(f"{flags} --no-val")["metrics"]) == {"train.total_ips", "train.loss"}
    inference = tandem_json(f"{flags} --only-inference")["metrics"]
    assert "train.total_ips" not in inference
    assert inference["val.total_ips"][0] > 0


@pytest.mark.parametrize("mode", ["--eager", "--opt-level 3"])
def test_updates_can_be_left_out(mode: str) -> None:
    flags = f"{TINY} {mode} --run-iter 1"
    tandem(f"{flags} --only-inference --save start")
    frozen = tandem_json(f"{flags} --run-step=no --save frozen")
    untracked = tandem_json(f"{flags} --track-bn-stats=no --save untracked")

    statistics = {name for name in load_file("start") if re.search("running_|tracked", name)}
    assert set(tensors_that_differ("start", "frozen")) == statistics
    assert set(tensors_that_differ("start", "untracked")) == load_file("start").keys() - statistics
    # The gradients are still computed, so the forward pass still keeps its activations.
    assert frozen["memory"]["saved_activation_bytes"] == pytest.approx(
        untracked["memory"]["saved_activation_bytes"], rel=0.1
    )


def test_the_seed_fixes_the_bits_and_warm_up_steps_are_real() -> None:
    tandem(f"{TINY} --warm-up-iter 2 --run-iter 1 --save warmed")
    tandem(f"{TINY} --warm-up=no --run-iter 3 --save plain")
    tandem(f"{TINY} --warm-up=no --run-iter 3 --seed 1 --save other")
    assert tensors_that_differ("warmed", "plain") == []
    assert "conv1.weight" in tensors_that_differ("plain", "other")


def test_a_short_batch_costs_one_compile_and_a_changing_rate_none() -> None:
    write_samples("data.safetensors", 11, (8, 8))
    report = tandem_json(f"{TINY} --data data.safetensors -e 2 --lr-schedule cosine --no-val")
    assert report["compiles"] == 2
    assert report["step_images"] == [3, 4, 4, 3]
    assert report["ips"] == pytest.approx(4 / statistics.median(report["step_s"][1:3]))


def test_a_lone_last_image_is_left_out_only_if_batch_norm_cannot_take_it() -> None:
    write_samples("data.safetensors", 5, (8, 8))
    flags = "--data data.safetensors -b 2 -e 1 --warm-up=no --lr 1e-4 --json"
    kept = tandem(f"--model preact_resnet20 {flags}")
    assert parse_json(kept.stdout)["step_images"] == [2, 2, 1]
    dropped = tandem(f"--model resnet18 {flags}")
    assert parse_json(dropped.stdout)["step_images"] == [2, 2]
    assert "leaves out its last image" in dropped.stderr


def test_learns_from_folders_and_counts_each_readable_image_once() -> None:
    write_image_folders("data", train=8, val=3)
    Path("data/train/red/.DS_Store").write_bytes(b"junk")
    for broken in [Path("data/train/red/0.jpg"), Path("data/val/blue/1.jpg")]:
        broken.write_bytes(broken.read_bytes()[:-150])

    result = tandem(f"{TINY} --data data -e 8 --lr 0.02 --save-logits logits --json")
    report = parse_json(result.stdout)
    assert report["config"]["num_classes"] == 2
    assert report["metrics"]["val.images"] == [5] * 8
    assert report["metrics"]["val.top1"][-1] == 1
    assert report["skipped_images"] == 2
    assert result.stderr.count("train/red/0.jpg") == 1
    assert "unreadable images skipped: 2" in result.stderr
    assert 0 < report["data_wait_s"] < sum(report["step_s"])
    assert load_file("logits")["logits"].argmax(1).tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("mode", ["--eager", "--opt-level 2", "--opt-level 3"])
def test_a_nan_ends_the_run_and_spares_the_saved_files(mode: str) -> None:
    write_samples("data.safetensors", 8, (8, 8))
    data = load_file("data.safetensors")
    data["images"][5, 1, 2, 3] = np.nan
    save_file(data, "data.safetensors")
    Path("old").write_text("earlier weights")

    flags = f"{TINY} {mode} --data data.safetensors --warm-up=no --run-iter 4 --save old --json"
    result = tandem(f"{flags} --shuffle=no --checkpoint checkpoint", code=1)
    report = parse_json(result.stdout)
    assert report["status"] == "diverged"
    assert report["loss"][0] > 0
    assert report["loss"][1:] == [None]
    assert "the loss of step 2 is not finite" in result.stderr
    assert "Wall time per iter" not in result.stderr
    assert Path("old").read_text() == "earlier weights"
    assert not Path("checkpoint").exists()


def test_any_path_stays_text_in_the_report() -> None:
    name = 'a "quote", a\nnewline and {}'
    assert name in tandem_json(f"{TINY} --run-iter 1 --save", name)["cmd"]
    assert "\ufffd" in tandem_json(f"{TINY} --run-iter 1 --save", os.fsdecode(b"\xff"))["cmd"]


def test_dumps_the_graphs_and_the_generated_code(empty_cache: Path) -> None:
    tandem(f"{TINY} --opt-level 3 --run-iter 1 --dump-ir ir/of/run")
    files = [path for path in Path("ir/of/run").rglob("*") if path.is_file()]
    assert any(path.suffix == ".mlir" for path in files)
    assert any("layer2.0.conv1" in path.read_text() for path in files)


def test_only_a_terminal_gets_a_bar() -> None:
    flags = f"{TINY} --run-iter 3"
    assert tandem(flags).stderr == ""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        environment = os.environ | {"TERM": "xterm"}
        subprocess.run(
            command_line(flags),
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            env=environment,
            check=True,
        )
        assert re.search(rb"\rtraining \[=*> *\] step 1/5, loss", terminal.read(4096))
