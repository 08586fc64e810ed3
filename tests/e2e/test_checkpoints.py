"""No checkpoint is lost, taken for whole when damaged, or resumed on another model or data."""

import os
import re
import shutil
import signal
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from command import (
    TIMEOUT,
    TINY,
    command_line,
    refusal,
    tandem,
    tandem_json,
    tensors_that_differ,
    write_image_folders,
    write_samples,
)
from onnx_models import make_model, node, normal, save

SAMPLES = Path(__file__).parents[1] / "integration/samples/runs"
ONE_STEP = f"{TINY} --warm-up=no --run-iter 1"


def metadata_of(path: str | Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tensors_v1", "--model images.onnx --data images.safetensors"),
        ("tokens_v1", "--model tokens.onnx --data tokens.safetensors"),
        ("idx_v1", "--model images.onnx --data idx"),
        ("folders_v1", "--model images.onnx --data folders"),
        ("tensors_v2", "--model images.onnx --data images.safetensors"),
        ("folders_v2", "--model images.onnx --data folders"),
    ],
)
def test_a_stored_run_goes_on_as_it_began(name: str, flags: str) -> None:
    """Each sample is what its version left after one epoch, and its weights after three."""
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    assert metadata_of(f"{name}.checkpoint")["format_version"] == name[-1]
    flags += " -b 4 --lr 0.05"
    tandem(f"{flags} -e 2 --resume {name}.checkpoint --checkpoint again")
    assert metadata_of("again")["format_version"] == "2"
    tandem(f"{flags} -e 3 --resume again --save end")
    expected = load_file(f"{name}.safetensors")
    for tensor, values in load_file("end").items():
        np.testing.assert_allclose(values, expected[tensor], atol=1e-5)


def test_version_1_still_notices_other_data_and_another_order() -> None:
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    flags = "--model images.onnx --data images.safetensors -b 4 --lr 0.05 -e 2"
    flags += " --resume tensors_v1.checkpoint"
    assert "--shuffle was no and is now yes" in refusal(f"{flags} --shuffle")
    data = load_file("images.safetensors")
    save_file(data | {"images": -data["images"]}, "images.safetensors")
    assert "--data was" in refusal(flags)


def test_the_checksum_is_as_documented() -> None:
    path = SAMPLES / "folders_v2.checkpoint"
    metadata = metadata_of(path)
    stored = metadata.pop("tandem_checksum")
    items = [text.encode() for entry in sorted(metadata.items()) for text in entry]
    for name, tensor in sorted(load_file(path).items()):
        items += [name.encode(), b"F32", np.int64(tensor.shape).tobytes(), tensor.tobytes()]
    assert stored == f"{zlib.crc32(b''.join(struct.pack('<Q', len(x)) + x for x in items)):08x}"


@pytest.mark.parametrize(
    "flags",
    [
        f"{ONE_STEP} --resume",
        f"{ONE_STEP} --weights",
        "run preact_resnet20 --input data.safetensors -o out --weights",
    ],
)
def test_damage_is_refused(flags: str) -> None:
    write_samples("data.safetensors", 1, (8, 8))
    tandem(f"{ONE_STEP} --checkpoint whole")
    whole = Path("whole").read_bytes()
    for damaged in [
        whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:],
        whole.replace(b'step\\":1', b'step\\":2'),
    ]:
        Path("run.ckpt").write_bytes(damaged)
        assert "run.ckpt is damaged" in refusal(f"{flags} run.ckpt")


def test_only_overwrite_replaces_a_checkpoint_that_is_not_being_resumed() -> None:
    tandem(f"{ONE_STEP} --checkpoint run.ckpt")
    shutil.copy("run.ckpt", "other.ckpt")
    before = Path("run.ckpt").read_bytes()
    assert "--resume run.ckpt" in refusal(f"{ONE_STEP} --checkpoint run.ckpt")
    assert "--overwrite" in refusal(f"{ONE_STEP} --resume other.ckpt --checkpoint run.ckpt")
    assert "would replace a checkpoint" in refusal(f"{ONE_STEP} --overwrite --save run.ckpt")
    assert Path("run.ckpt").read_bytes() == before
    tandem(f"{ONE_STEP} --seed 1 --checkpoint run.ckpt --overwrite")
    assert "fc.weight" in tensors_that_differ("run.ckpt", "other.ckpt")


def interrupted(flags: str) -> str:
    """Stops a run once it has met an unreadable image, and returns the checkpoint that it names."""
    with subprocess.Popen(
        command_line(flags), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("skipping an image" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        errors = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 130, errors
    return re.search(r"--resume (\S+) continues", errors)[1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_interrupt_leaves_the_progress_beside_the_weights(ranks: int) -> None:
    write_image_folders("data", train=80, val=2)
    for index in range(20):
        Path(f"data/train/red/{index}.jpg").write_bytes(b"\xff\xd8\xff")
    flags = f"{TINY} --image-size 24 --data data -e 2 -n {ranks} --track-bn-stats={ranks == 1}"
    tandem(f"{flags} --save whole")

    assert interrupted(f"{flags} --save w") == "w.checkpoint"
    first = Path("w.checkpoint").read_bytes()
    assert interrupted(f"{flags} --save w") == "w.checkpoint.2"
    assert interrupted(f"{flags} --save w --resume w.checkpoint.2") == "w.checkpoint.2"
    assert Path("w.checkpoint").read_bytes() == first
    assert not Path("w").exists()

    tandem(f"{flags} --save w --resume w.checkpoint.2")
    assert tensors_that_differ("whole", "w") == []
    assert not Path("whole.checkpoint").exists()


def test_data_that_fails_late_leaves_the_progress_too() -> None:
    write_image_folders("data", train=4, val=1)
    Path("data/val/red/photo.heic").write_bytes(b"\0\0\0\x18ftypheic")
    error = refusal(f"{TINY} --data data -e 1 --save w")
    assert "photo.heic" in error
    assert "w.checkpoint" in error
    Path("data/val/red/photo.heic").unlink()
    tandem(f"{TINY} --data data -e 1 --save whole")
    tandem(f"{TINY} --data data --only-inference --weights w.checkpoint --save kept")
    assert tensors_that_differ("whole", "kept") == []


def write_model(activation: str = "Relu", scale: float = 1) -> None:
    """Writes m.onnx, with its weights in another file."""
    inputs = {"x": normal(4, 8)}
    nodes = [node(activation, "x", "a"), node("MatMul", "a,w")]
    save(make_model(nodes, inputs, {"w": scale * normal(8, 3)}), inputs)
    Path("w.bin").unlink(missing_ok=True)
    onnx.save(
        onnx.load("m.onnx"),
        "m.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )


@pytest.mark.parametrize("flags", ["--save out", "--checkpoint out", "--save out -n 2"])
def test_an_update_that_overflows_is_not_saved(flags: str) -> None:
    write_model()
    save_file({"x": normal(8, 8) * 1e30, "labels": np.arange(8) % 3}, "data.safetensors")
    flags += " --model m.onnx --data data.safetensors -b 4 --warm-up=no --run-iter 1 --lr 1e12"
    assert 'the tensor "w" after step 1 is not finite' in tandem(flags, code=1).stderr
    assert not list(Path().glob("out*"))


def test_a_model_is_known_by_its_contents() -> None:
    write_model()
    flags = "-b 4 --warm-up=no --run-iter 1"
    tandem(f"--model m.onnx {flags} --checkpoint run.ckpt")
    shutil.copy("m.onnx", "renamed.onnx")
    assert tandem_json(f"--model renamed.onnx {flags} --resume run.ckpt")["steps_trained"] == 2
    for change in [{"activation": "Tanh"}, {"scale": 2}]:
        write_model(**change)
        assert "--model was" in refusal(f"--model m.onnx {flags} --resume run.ckpt")


def test_data_is_known_by_its_contents_and_its_order() -> None:
    write_samples("data.safetensors", 64, (8, 8))
    tandem(f"{ONE_STEP} --data data.safetensors --checkpoint run.ckpt")
    data = load_file("data.safetensors")
    save_file(data, "copy.safetensors")
    flags = f"{ONE_STEP} --data copy.safetensors --resume run.ckpt"
    tandem(flags)
    assert "--shuffle was yes and is now no" in refusal(f"{flags} --shuffle=no")
    data["images"][33, 2, 7, 7] += 1
    save_file(data, "copy.safetensors")
    assert "--data was" in refusal(flags)


def test_large_folders_are_known_by_their_times_too() -> None:
    write_image_folders("data", train=2, val=1)
    with open("data/val/red/0.jpg", "r+b") as file:
        file.truncate(300 << 20)
    flags = f"{ONE_STEP} --data data"
    tandem(f"{flags} --checkpoint run.ckpt")
    tandem(f"{flags} --resume run.ckpt")
    os.utime("data/val/blue/0.jpg", (0, 0))
    assert "times of the data's files" in refusal(f"{flags} --resume run.ckpt")
