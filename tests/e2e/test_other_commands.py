"""`tandem tune`, `verify`, `plan`, `compile` and `doctor`, and the benchmark against PyTorch."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from command import BINARY, TINY, parse_json, tandem, tandem_json


def test_tune_chooses_an_allowed_candidate_and_warms_the_cache(empty_cache: Path) -> None:
    records = tandem_json(f"tune {TINY}")["convolutions"]
    assert len({record["op"] for record in records}) == 3
    for record in records:
        allowed = {c["algorithm"]: c for c in record["candidates"] if c["rejection"] is None}
        chosen = allowed[record["chosen"]]
        assert chosen["error"] < 1e-3
        assert chosen["gflops"] == pytest.approx(record["flops"] / chosen["seconds"] / 1e9)
        assert not record["from_cache"]

    explained = tandem(f"tune {TINY} --explain").stdout
    assert len(re.findall(r"^\* ", explained, re.M)) == len(records)
    assert f"0 timed now, {len(records)} from the cache" in explained
    assert "layer2.0.shortcut" in tandem(f"tune {TINY}").stdout
    assert tandem_json(f"{TINY} --mode fastrun --run-iter 1")["caches"] == "warm"


@pytest.mark.parametrize(
    "flags",
    [
        "--model resnet50 -b 3 --image-size 49 --modes eager,jit",
        "--model preact_resnet20 -b 8 --image-size 16 --modes static,fastrun",
        "--model preact_resnet20 -b 8 --image-size 16 --modes eager,jit --dtype bf16",
    ],
)
def test_verify_passes_correct_modes(flags: str) -> None:
    verdict = tandem_json(f"verify {flags}")
    assert verdict["alike"]
    assert verdict["values_compared"] > 100
    assert verdict["changes_compared"] > 90


def test_verify_fails_when_rounding_is_not_tolerated() -> None:
    flags = f"verify {TINY} --tolerance 0"
    assert "static and static agree" in tandem(f"{flags} --modes static,static").stdout
    assert re.match(r"eager and jit first part at \S+ \(forward", tandem(flags, code=1).stdout)


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_plan_gives_the_memory_of_a_run(mode: str) -> None:
    plan = tandem_json(f"plan {TINY} --mode {mode}")
    memory = tandem_json(f"{TINY} --mode {mode} --run-iter 1")["memory"]
    assert plan["fits"]
    for key in ["planned_bytes", "saved_activation_bytes", "arena_bytes"]:
        assert plan[key] == memory[key]


def test_plan_neither_tunes_nor_needs_the_room(empty_cache: Path) -> None:
    plan = tandem_json("plan --model resnet18 -b 100000 --mode jit")
    assert (plan["fits"], plan["untimed_convolutions"] > 0) == (False, True)
    assert not empty_cache.exists()


def test_compile_fills_the_caches_for_a_run(empty_cache: Path) -> None:
    compiled = tandem_json("compile preact_resnet20 --image-size 8 -b 4 --train --mode jit")
    report = tandem_json(f"{TINY} --mode jit --run-iter 1")
    assert report["caches"] == "warm"
    assert sum(compiled["kernels_by_family"].values()) == report["kernels_per_step"]


def test_doctor_measures_the_cpu_and_says_what_is_missing() -> None:
    report = tandem_json("doctor")
    (cpu,) = report["devices"]
    assert cpu["fp32_flops"] > 0
    assert cpu["bytes_per_second"] > 0
    problems = {library["name"]: library["problem"] for library in report["libraries"]}
    assert problems["oneDNN"] is None
    assert problems["CUDA driver"] is not None


@pytest.mark.parametrize(
    ("names", "task"), [({"pytorch"}, ""), ({"onnxruntime", "openvino"}, "--only-inference")]
)
def test_the_benchmark_takes_turns_with_its_peer(names: set[str], task: str) -> None:
    script = Path(__file__).parents[1] / "bench/versus_pytorch.py"
    flags = f"--model resnet18 -b 2 --image-size 64 --modes static --rounds 1 --json {task}"
    output = subprocess.check_output(
        [sys.executable, "-B", script, "--tandem", BINARY, *flags.split()], text=True
    )
    peer, *slower, ours = parse_json(output)["runners"]
    assert ({row["name"] for row in [peer, *slower]}, ours["name"]) == (names, "static")
    assert all(row["ratio"]["median"] <= 1 for row in slower)
    assert ours["ratio"]["median"] == pytest.approx(ours["ips"]["median"] / peer["ips"]["median"])
    # Each holds at least the weights, which take 45 MiB.
    assert min(peer["peak_rss_mib"], ours["peak_rss_mib"]) > 45
