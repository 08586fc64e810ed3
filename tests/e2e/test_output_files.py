"""Outputs go into streams, spare what is there, and have the format that their names say."""

import os
import subprocess
from pathlib import Path
from typing import IO, Any

import onnx
import pytest
import safetensors.numpy
import torch

from command import TIMEOUT, TINY, command_line, parse_json, refusal, tandem

STEP = f"{TINY} --warm-up=no --run-iter 1"


def run_into(
    stdout: IO[Any] | int, flags: str, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command_line(flags),
        stdout=stdout,
        stderr=subprocess.PIPE,
        timeout=TIMEOUT,
        check=True,
        **options,
    )


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link", "log"])
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_a_report_to_stdout_keeps_the_log_and_its_order(path: str, mode: str) -> None:
    Path("log").write_text("earlier runs\n")
    Path("link").symlink_to("/dev/stdout")
    with Path("log").open(mode) as log:
        log.seek(0, os.SEEK_END)
        run_into(log, f"{TINY} -e 1 --benchmark-iters 3 --report {path}")
    earlier, epoch, rest = Path("log").read_text().split("\n", 2)
    report, summary = rest.split("\nRun ")
    assert (earlier, epoch[:8]) == ("earlier runs", "Epoch 1:")
    assert parse_json(report)["status"] == "ok"
    assert "Wall time per iter" in summary


def test_two_outputs_may_share_an_inherited_descriptor() -> None:
    Path("log").write_text("earlier runs\n")
    with Path("log").open("a") as log:
        path = f"/dev/fd/{log.fileno()}"
        flags = f"{STEP} --report {path} --dump-trace {path}"
        run_into(subprocess.DEVNULL, flags, pass_fds=[log.fileno()])
    text = Path("log").read_text()
    assert text.startswith("earlier runs\n{")
    assert text.index("steps_trained") < text.index("traceEvents")


@pytest.mark.parametrize("ranks", [1, 2])
def test_weights_are_alone_on_stdout(ranks: int) -> None:
    done = run_into(subprocess.PIPE, f"{STEP} -n {ranks} --save /dev/stdout")
    assert "fc.weight" in safetensors.numpy.load(done.stdout)
    assert b"Wall time per iter" in done.stderr
    assert "must be alone" in refusal(f"{STEP} --save /dev/stdout --json")


@pytest.fixture
def model() -> None:
    """Leaves m.onnx, whose weights are in weights.bin, and inputs for it."""
    x = torch.zeros(4, 64)
    torch.onnx.export(torch.nn.Linear(64, 16), (x,), "m.onnx", input_names=["x"], dynamo=False)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="weights.bin")
    safetensors.numpy.save_file({"x": x.numpy()}, "in.safetensors")


TRAIN = "--model m.onnx -b 4 --run-iter 1"
OUTPUTS = [
    f"{TRAIN} --report",
    f"{TRAIN} --dump-prof",
    f"{TRAIN} --dump-trace",
    f"{TRAIN} --only-inference --save-logits",
    "run m.onnx --input in.safetensors --output",
    "compile m.onnx -o",
    "massif --model m.onnx -o",
]


@pytest.mark.usefixtures("model")
def test_no_output_replaces_external_data() -> None:
    before = Path("weights.bin").read_bytes()
    Path("link").symlink_to("weights.bin")
    for flags in [*OUTPUTS, f"{TRAIN} --save", f"{TRAIN} --checkpoint"]:
        for path in ["weights.bin", "link"]:
            refusal(flags, path)
    assert "external data" in refusal(f"{TRAIN} --save weights.bin")
    assert Path("weights.bin").read_bytes() == before


@pytest.mark.usefixtures("model")
def test_no_other_output_replaces_a_checkpoint() -> None:
    tandem(f"{TRAIN} --checkpoint run.ckpt --dump-prof p.json")
    before = Path("run.ckpt").read_bytes()
    for flags in [*OUTPUTS, "profile p.json --html", "diff p.json p.json --html"]:
        assert "would replace a checkpoint" in refusal(flags, "run.ckpt")
    assert Path("run.ckpt").read_bytes() == before


def test_two_outputs_do_not_meet_through_a_dangling_link() -> None:
    Path("link").symlink_to("later")
    assert "would replace the file of --save" in refusal(f"{STEP} --save later --report link")


@pytest.mark.usefixtures("model")
def test_the_name_of_another_format_is_refused() -> None:
    for flags, names, usual in [
        ("compile m.onnx -o", "out.onnx out.safetensors", "out.tdm"),
        (f"{TRAIN} --save", "w.pt w.PTH w.npy w.tdm w.json", "w.safetensors"),
        (f"{TRAIN} --checkpoint", "c.pt", "c.safetensors"),
        (f"{TRAIN} --report", "r.csv r.html", "r.json"),
        (f"{TRAIN} --dump-trace", "t.gz", "t.json"),
        ("run m.onnx --input in.safetensors --output", "y.npy y.npz", "y.safetensors"),
        ("profile p.json --html", "page.pdf", "page.html"),
    ]:
        for name in names.split():
            assert usual in refusal(flags, name)
            assert not Path(name).exists()


def test_names_that_say_no_format_pass() -> None:
    tandem(f"{STEP} --save lr0.01 --checkpoint run.tmp --report report.1 --dump-trace trace.txt")
    assert sorted(os.listdir()) == ["lr0.01", "report.1", "run.tmp", "trace.txt"]
