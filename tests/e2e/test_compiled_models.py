"""`tandem compile -o`, `--split` and `tandem compile-sweep`."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from command import (
    TINY,
    command_line,
    refusal,
    tandem,
    tandem_json,
    tensors_that_differ,
    write_samples,
)
from onnx_models import assert_same, make_model, node, normal, oracle, save

X = {"x": normal(2, 3, 9, 7)}
MODEL = make_model(
    [
        node("Conv", "x,w", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("Flatten", "r", "f"),
        node("Gemm", "f,m"),
    ],
    X,
    {"w": normal(5, 3, 3, 3), "m": normal(315, 4) / 20},
    open_batch=True,
)
RUN_TDM = "run m.tdm --input in.safetensors --output out.safetensors"


def test_a_compiled_model_keeps_its_mode_and_its_tuning(
    empty_cache: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    save(MODEL, X)
    compiled = tandem_json("compile m.onnx -b 2 --mode jit --threads 1 -o m.tdm")
    Path("m.onnx").unlink()
    monkeypatch.setenv("TANDEM_CACHE_DIR", "other")
    step = tandem_json(f"{RUN_TDM} --threads 1")["step"]
    assert step == compiled["step"].replace("m.onnx", "m.tdm")
    assert_same(load_file("out.safetensors"), oracle(MODEL, X))
    assert not list(Path("other").glob("fastrun*"))
    assert "was tuned on" in tandem(f"{RUN_TDM} --threads 2").stderr
    assert list(Path("other").glob("fastrun*"))
    assert "eager mode" in tandem(f"{RUN_TDM} --eager").stdout


def test_a_built_in_model_compiles_to_a_file_that_runs_and_trains_alike() -> None:
    write_samples("data.safetensors", 4, (8, 8))
    steps = "--data data.safetensors --warm-up=no --run-iter 2 --opt-level 3"
    tandem(f"{TINY} {steps} --save start")
    tandem(f"compile {TINY} --train --weights start -o m.tdm")
    tandem(f"{TINY} {steps} --weights start --save built_in")
    tandem(f"--model m.tdm {steps} --save from_file")
    assert all(
        "running" in name or "tracked" in name
        for name in tensors_that_differ("built_in", "from_file")
    )

    tandem(f"{TINY} --weights start --data data.safetensors --only-inference --save-logits logits")
    tandem("run m.tdm --input data.safetensors --output out")
    assert_same(load_file("out"), {"logits": load_file("logits")["logits"]})
    tandem("run preact_resnet20 --weights start --input data.safetensors --output out")
    assert_same(load_file("out"), {"logits": load_file("logits")["logits"]})


def test_weights_replace_those_of_a_model_file() -> None:
    save(MODEL, X)
    save_file({"w": normal(5, 3, 3, 3), "m": normal(315, 4) / 10}, "doubled")
    tandem("compile m.onnx --weights doubled -o m.tdm")
    tandem(RUN_TDM)
    assert_same(load_file("out.safetensors"), {"y": 2 * oracle(MODEL, X)["y"]})


@pytest.mark.parametrize("fuse", ["yes", "no"])
def test_a_split_model_gives_the_same_outputs(fuse: str) -> None:
    save(MODEL, X)
    whole = tandem_json(f"compile m.onnx -b 2 --fuse {fuse}")
    split = tandem_json(f"compile m.onnx -b 2 --fuse {fuse} --split 2,12,3 -o m.tdm")
    assert ("jit" in split["kernels_by_family"]) == (fuse == "yes")
    assert split["kernels_per_step"] > whole["kernels_per_step"] + 2 * 9 * 3
    assert split["split"]["busiest_flops"] == 2 * (2 * 3 * 1 * 3) * 27 + 2 * (1 * 2) * 315
    assert split["split"]["halo_overhead"] == pytest.approx(25 * 11 / 63 - 1)
    assert tandem_json(RUN_TDM)["kernels_per_step"] == split["kernels_per_step"]
    assert_same(load_file("out.safetensors"), oracle(MODEL, X))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--split 2,2", "three counts"),
        ("--split 0,1,1", "--split"),
        ("--split 99,99,1", "4096"),
        ("--fuse no --opt-level 3", "contradicts"),
    ],
)
def test_bad_flags(flags: str, cause: str) -> None:
    assert cause in refusal(f"compile resnet18 {flags}")


def logged() -> list[dict]:
    return [json.loads(line) for line in Path("log/compiles.jsonl").read_text().splitlines()]


def test_the_sweep_survives_failures_and_resumes() -> None:
    save(make_model([node("NonZero", "x", name="odd")], X), X)
    Path("m.onnx").rename("bad.onnx")
    save(MODEL, X)
    flags = "compile-sweep --models bad.onnx,m.onnx --units 4 -o log"
    result = tandem_json(flags, code=1)
    assert (result["compiles"], result["succeeded"]) == (16, 8)
    assert all('NonZero: node "odd"' in failure["message"] for failure in result["failures"])
    costs = [
        cell["busiest_flops"] + 10 * cell["busiest_bytes"]
        for cell in logged()
        if cell["status"] == "ok"
    ]
    assert [best["busiest_flops"] + 10 * best["busiest_bytes"] for best in result["best"]] == [
        min(costs)
    ]

    assert "--resume" in refusal(flags)
    before = [cell for cell in logged() if cell["status"] == "ok"]
    resumed = tandem(f"{flags} --resume", code=1)
    assert "8 of 16 compiles" in resumed.stdout
    assert resumed.stdout.count("NonZero") == 1
    assert "m.onnx" not in resumed.stderr
    assert [cell for cell in logged() if cell["status"] == "ok"] == before


def test_a_resumed_sweep_compiles_another_model_of_the_same_size() -> None:
    flags = "compile-sweep --models m.onnx --units 1 -o log --resume"
    for op in ["Relu", "Tanh"]:
        save(make_model([node(op, "x")], X), X)
        assert "done already" not in tandem(flags).stderr
    assert len({cell["model_bytes"] for cell in logged()}) == 1
    assert "done already" in tandem(flags).stderr


def test_an_interrupted_sweep_goes_on() -> None:
    flags = "compile-sweep --models preact_resnet20 --units 12 --image-size 8 -o log"
    with subprocess.Popen(command_line(flags), stderr=subprocess.PIPE, text=True) as process:
        assert "1/20" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert 0 < len(logged()) < 20
    assert tandem_json(f"{flags} --resume")["succeeded"] == len(logged()) == 20


def test_the_sweep_reads_a_log_of_version_1() -> None:
    Path("log").mkdir()
    sample = Path(__file__).parents[1] / "integration/samples/compiles_v1.jsonl"
    Path("log/compiles.jsonl").write_bytes(sample.read_bytes())
    result = tandem_json("compile-sweep --models preact_resnet20 --units 1 -o log --resume")
    assert logged() == [json.loads(line) for line in sample.read_text().splitlines()]
    assert np.isin(result["best"][0]["seconds"], [cell["seconds"] for cell in logged()])
