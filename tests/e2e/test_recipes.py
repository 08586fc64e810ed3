"""Whole recipes against PyTorch in fp64."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import recipes
from command import BINARY, MODES, TIMEOUT, tandem, tandem_json, tensors_that_differ
from onnx_models import assert_same, oracle
from recipes import BATCH, RECIPES, UPDATES, Tensors

EACH = pytest.mark.parametrize("name", RECIPES)
expected_of = functools.cache(recipes.train)


@pytest.fixture(scope="module")
def folders(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("recipes")
    for name in RECIPES:
        (root / name).mkdir()
        recipes.prepare(name, root / name)
    return root


@pytest.fixture(scope="module")
def trained_by_two_ranks(folders: Path) -> None:
    command = [sys.executable, recipes.__file__, folders]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env=loopback) for rank in "01"]
    assert [rank.wait(TIMEOUT) for rank in ranks] == [0, 0]


def flags_of(name: str, folders: Path) -> str:
    files = f"--model {folders / name}/model.onnx --data {folders / name}/data.safetensors"
    return f"{files} -b {BATCH} --warm-up=no {RECIPES[name].flags}"


def assert_trains_like(
    expected: Tensors, name: str, folders: Path, flags: str, tolerance: float = 0.01
) -> dict:
    report = tandem_json(
        f"{flags_of(name, folders)} --shuffle=no --run-iter {UPDATES} --checkpoint end {flags}"
    )
    start, actual = load_file(folders / name / "start.safetensors"), load_file("end")
    state = {key for key in actual if key.startswith(("optimizer.velocity", "optimizer.exp_avg"))}
    assert {key.split(".", 2)[2] for key in state} == set(report["tensors"]["learned"])
    for key in sorted(state | {key for key in expected if not key.startswith("optimizer.")}):
        change = expected[key] - start.get(key, 0)
        assert (actual[key] - expected[key]).norm() <= tolerance * change.norm(), key
    return report


@EACH
@pytest.mark.parametrize("mode", MODES)
def test_five_updates_match_pytorch(name: str, mode: str, folders: Path) -> None:
    report = assert_trains_like(expected_of(name, folders / name), name, folders, f"--mode {mode}")
    assert report["step_images"] == [BATCH * RECIPES[name].accumulate] * UPDATES


@EACH
@pytest.mark.parametrize("flags", ["--memory recompute", "--memory swap --mode jit"])
def test_the_exact_memory_methods_serve_them(name: str, flags: str, folders: Path) -> None:
    assert_trains_like(expected_of(name, folders / name), name, folders, flags)


@EACH
@pytest.mark.usefixtures("trained_by_two_ranks")
def test_two_ranks_match_distributed_data_parallel(name: str, folders: Path) -> None:
    assert_trains_like(
        load_file(folders / name / "rank0.safetensors"), name, folders, "-n 2 --mode jit"
    )


@pytest.mark.parametrize("name", ["llama", "regression"])
def test_a_simulated_gpu_matches_too(
    name: str, folders: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    libraries = BINARY.parents[1] / "simulated_gpu"
    if not libraries.exists():
        pytest.skip("there is no CUDA toolkit")
    monkeypatch.setenv("TANDEM_CUDA_LIBRARY_PATH", str(libraries))
    report = assert_trains_like(expected_of(name, folders / name), name, folders, "--opt-level 3")
    assert report["config"]["device"] == "cuda:0"


@EACH
def test_a_resumed_run_repeats_its_bits(name: str, folders: Path) -> None:
    flags = f"{flags_of(name, folders)} --mode jit"
    tandem(f"{flags} --run-iter 13 --checkpoint whole")
    tandem(f"{flags} --run-iter 2 --checkpoint part")
    tandem(f"{flags} --run-iter 11 --resume part --checkpoint part")
    assert tensors_that_differ("whole", "part") == []


@EACH
def test_the_plan_covers_the_run(name: str, folders: Path) -> None:
    planned = tandem_json(f"plan {flags_of(name, folders)}")["planned_bytes"]
    memory = tandem_json(f"{flags_of(name, folders)} --run-iter 2")["memory"]
    assert memory["planned_bytes"] == planned
    # The rate, and the constants of the step that only accumulates.
    assert planned <= memory["peak_bytes"] <= planned + (64 << 10)


@EACH
def test_the_saved_onnx_file_is_the_trained_model(name: str, folders: Path) -> None:
    flags = f"{flags_of(name, folders)} --run-iter {UPDATES}"
    tandem(f"{flags} --save end.onnx --checkpoint end")
    model = RECIPES[name].model().eval()
    model.load_state_dict(
        {k: v for k, v in load_file("end").items() if not k.startswith("optimizer.")}
    )
    x = load_file(folders / name / "data.safetensors")["x"][:3]
    (actual,) = oracle(Path("end.onnx"), {"x": x.numpy()}).values()
    with torch.no_grad():
        assert_same({"y": actual}, {"y": model(x).numpy()})
