"""Data parallelism gives PyTorch's results, however the ranks are started."""

import copy
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from command import (
    TIMEOUT,
    TINY,
    command_line,
    parse_json,
    refusal,
    tandem,
    tandem_json,
    tensors_that_differ,
    write_image_folders,
    write_samples,
)
from processes import ending, eventually, free_port, started
from test_parity import Case, State, error_of_change, initial_model

STEPS = f"{TINY} --warm-up=no --run-iter 3"


def steady_model(name: str) -> nn.Module:
    """Few of its ReLUs see a value near 0. One that rounding flips can move a step by 1%."""
    model = copy.deepcopy(initial_model(name))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.constant_(module.bias, 3)
    return model


def train_in_pytorch(case: Case, ranks: int) -> tuple[list[float], State]:
    """One replica for each rank, in float64. The state is rank 0's."""
    replicas = [steady_model(case.model).double() for _ in range(ranks)]
    optimizers = [
        torch.optim.SGD(r.parameters(), case.lr, 0.9, weight_decay=1e-4) for r in replicas
    ]
    data = load_file("data.safetensors")
    slices = zip(data["images"].split(case.batch), data["labels"].split(case.batch), strict=True)
    losses = []
    for _ in range(case.steps // ranks):
        own = [
            nn.functional.cross_entropy(r(x.double()), y)
            for r, (x, y) in zip(replicas, slices, strict=False)
        ]
        sum(own).backward()
        for copies in zip(*(replica.parameters() for replica in replicas), strict=True):
            mean = sum(parameter.grad for parameter in copies) / ranks
            for parameter in copies:
                parameter.grad = mean.clone()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(sum(own).item() / ranks)
    return losses, replicas[0].state_dict()


@pytest.mark.parametrize(
    ("ranks", "mode", "model"),
    [
        (2, "eager", "resnet18"),
        (3, "static", "resnet18"),
        (2, "jit", "preact_resnet20"),
        (3, "eager", "preact_resnet20"),
    ],
)
def test_ranks_started_by_hand_match_pytorch_and_each_other(
    ranks: int, mode: str, model: str
) -> None:
    case = Case(model, batch=6, size=(40, 40), images=2 * 6 * ranks, lr=1e-3)
    start = steady_model(model).state_dict()
    save_file(start, "start.safetensors")
    write_samples("data.safetensors", case.images, case.size)
    flags = (
        f"--model {model} --mode {mode} -b 6 --num-classes 10 --lr 1e-3 --warm-up=no --run-iter 2"
    )
    flags += " --data data.safetensors --shuffle=no"
    flags += f" --num-gpu {ranks} --server localhost --port {free_port()}"
    # Only rank 0 is given the weights.
    others = [f"{flags} --device {rank} --save end{rank}" for rank in range(1, ranks)]
    with started(
        *others, f"{flags} --weights start.safetensors --save end0 --report report"
    ) as all_ranks:
        assert [ending(rank) for rank in all_ranks] == [(0, "")] * ranks

    losses, expected = train_in_pytorch(case, ranks)
    actual = load_file("end0")
    assert parse_json(Path("report").read_text())["loss"] == pytest.approx(losses, rel=1e-3)
    statistics = [name for name in start if "running" in name]
    weights = [name for name, _ in initial_model(model).named_parameters()]
    # The head's change is far the largest, and would hide the body's.
    head = [name for name in weights if name.startswith("fc.")]
    body = [name for name in weights if name not in head]
    assert error_of_change(start, actual, expected, head) < 1e-2
    assert error_of_change(start, actual, expected, body) < 1e-2
    assert error_of_change(start, actual, expected, statistics) < 1e-3
    for rank in range(1, ranks):
        assert tensors_that_differ("end0", f"end{rank}") == []


def test_megengines_driver_runs_2_4_and_8_ranks_on_one_port() -> None:
    port = free_port()
    for ranks in (2, 4, 8):
        flags = f"{STEPS} --num-gpu={ranks} --server=localhost --port={port}"
        with started(*(f"{flags} --device={rank}" for rank in range(ranks - 1, 0, -1))) as others:
            assert "Wall time per iter" in tandem(flags).stdout
            assert [ending(rank)[0] for rank in others] == [0] * (ranks - 1)


@pytest.mark.parametrize("extra", ["", "--only-inference"])
def test_nvidias_command_line_gives_its_metrics(extra: str) -> None:
    tandem(f"{TINY} -n 2 --benchmark-iters 4 -e 3 --report r.json {extra} --no-metrics")
    report = parse_json(Path("r.json").read_text())
    assert len(report["metrics"]["val.total_ips"]) == 3
    assert len(report["metrics"].get("train.total_ips", [])) == (0 if extra else 3)
    assert (report["ngpus"], set(report["step_images"])) == (2, {8})


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_a_launchers_ranks_train_as_those_of_n_do(launcher: str) -> None:
    options = {
        "mpirun": "--allow-run-as-root --oversubscribe -n 2",
        "torchrun": f"--nproc-per-node 2 --master-port {free_port()} --no-python",
    }
    command = [Path(sys.executable).with_name(launcher), *options[launcher].split()]
    command += command_line(f"{STEPS} --threads 1 --save launched --json")
    output = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert output.returncode == 0, output.stderr
    assert parse_json(output.stdout)["ngpus"] == 2
    tandem(f"{STEPS} --threads 1 -n 2 --save own")
    assert tensors_that_differ("launched", "own") == []


def test_two_ranks_train_over_tcp_across_network_namespaces() -> None:
    names = [f"tandem{os.getpid()}{end}" for end in "ab"]

    def ip(words: str) -> str:
        return subprocess.run(
            ["ip", *words.split()], capture_output=True, text=True, check=True
        ).stdout

    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], check=False).returncode
    ):
        pytest.skip("network namespaces cannot be made here")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add 10.99.0.{rank + 1}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        eventually(lambda: all("state UP" in ip(f"-n {name} link show wire") for name in names))
        flags = f"{STEPS} --threads 1 -n 2 --server 10.99.0.1 --port 2222 --save far"
        inside = [["ip", "netns", "exec", name, "env", "UCX_TLS=tcp,self"] for name in names]
        ranks = [
            subprocess.Popen(words + command_line(f"{flags} --device {r}"))
            for r, words in enumerate(inside)
        ]
        assert [rank.wait(TIMEOUT) for rank in ranks] == [0, 0]
        sent = parse_json(ip(f"-n {names[1]} -json -stats link show wire"))[0]["stats64"]["tx"][
            "bytes"
        ]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)
    assert sent > 3 * Path("far").stat().st_size * 0.9
    tandem(f"{STEPS} --threads 1 -n 2 --save near")
    assert tensors_that_differ("far", "near") == []


def test_validation_counts_each_image_once() -> None:
    write_image_folders("photos", train=3, val=3)
    Path("photos/val/red/0.jpg").unlink()
    flags = "--model preact_resnet20 --image-size 8 -b 2 --data photos"
    tandem(f"{flags} --run-iter 1 --save weights")
    flags += " --weights weights --only-inference"
    alone = tandem_json(f"{flags} --save-logits alone")["metrics"]
    for ranks in (2, 3):
        together = tandem_json(f"{flags} -n {ranks} --save-logits together")["metrics"]
        assert together["val.images"] == [5]
        assert together["val.top1"] == alone["val.top1"]
        torch.testing.assert_close(load_file("together"), load_file("alone"), rtol=1e-4, atol=1e-4)


def test_the_batch_and_the_threads_are_split() -> None:
    report = tandem_json(f"{STEPS} -n 2 -b 6 --scale-batch-size --threads 4")
    assert (report["config"]["batch_size"], report["config"]["threads"]) == (3, 2)
    assert report["step_images"] == [6] * 3
    assert "cannot share a batch of 5" in refusal(f"{STEPS} -n 2 -b 5 --scale-batch-size")


def test_rank_0_tunes_for_all(monkeypatch: pytest.MonkeyPatch) -> None:
    flags = f"{STEPS} --mode fastrun -n 2 --server localhost --port {free_port()}"
    monkeypatch.setenv("TANDEM_CACHE_DIR", str(Path("cache1").absolute()))
    with started(f"{flags} --device 1 --report r1") as (other,):
        monkeypatch.setenv("TANDEM_CACHE_DIR", str(Path("cache0").absolute()))
        assert tandem_json(flags)["caches"] == "cold"
        assert ending(other)[0] == 0
    assert parse_json(Path("r1").read_text())["caches"] == "unused"


def test_a_resumed_job_ends_with_the_same_bits() -> None:
    write_samples("data.safetensors", 21, (8, 8))
    flags = f"{TINY} -n 2 --data data.safetensors --warm-up=no"
    tandem(f"{flags} -e 2 --save whole")
    tandem(f"{flags} -e 1 --checkpoint half")
    tandem(f"{flags} -e 2 --resume half --save resumed")
    assert tensors_that_differ("whole", "resumed") == []
    assert "--num-gpu was 2 and is now 3" in refusal(f"{flags} -e 2 --resume half -n 3")
