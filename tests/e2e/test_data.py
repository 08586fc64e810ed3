"""A run trains on and scores the data that the user meant, with weights that mean something."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from command import TINY, refusal, tandem, tandem_json, tensors_that_differ, write_samples
from onnx_models import make_model, node, normal, save

COLOURS = {"amber": (255, 190, 0), "blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
ONE_STEP = "--warm-up=no --run-iter 1"
INFER = f"{TINY} --only-inference"


def write_colours(folder: str | Path, names: str, count: int = 2) -> None:
    for name in names.split():
        Path(folder, name).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (8, 8), COLOURS[name]).save(Path(folder, name, f"{index}.png"))


def write_idx(images: np.ndarray, labels: np.ndarray) -> None:
    Path("idx").mkdir()
    for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        Path(f"idx/train-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


def write_linear_model(*sample: int, classes: int = 3) -> None:
    inputs = {"x": normal(4, *sample)}
    weights = {"w": normal(int(np.prod(sample)), classes) / 100}
    save(make_model([node("Flatten", "x", "f"), node("MatMul", "f,w")], inputs, weights), inputs)


def class_names(path: str | Path) -> list[str]:
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata().get("class_names", "[]"))


@pytest.fixture(scope="module")
def weights(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """They know blue, green and red."""
    folder = tmp_path_factory.mktemp("trained")
    write_colours(folder / "photos", "blue green red")
    tandem(f"{TINY} -e 1 --data", folder / "photos", "--save", folder / "weights")
    return folder / "weights"


@pytest.mark.parametrize("data", ["data.safetensors", "idx", "photos"])
def test_every_format_is_shuffled_unless_told_not_to(data: str) -> None:
    labels = np.arange(24) // 8
    save_file({"x": normal(24, 3, 8, 8), "labels": labels}, "data.safetensors")
    write_idx(np.random.default_rng(0).integers(256, size=(24, 8, 8)), labels)
    write_colours("photos", "blue green red", 8)
    write_linear_model(3, 8, 8)
    flags = f"--model m.onnx --data {data} -b 4 -e 2 --lr 0 --augment=no --warm-up=no --no-val"
    in_order = tandem_json(f"{flags} --shuffle=no")["loss"]
    shuffled = tandem_json(flags)["loss"]
    assert in_order[:6] == in_order[6:]
    assert in_order[:6] != shuffled[:6] != shuffled[6:]
    assert sum(shuffled[:6]) == pytest.approx(sum(in_order[:6]))


def test_a_model_of_one_channel_learns_glyphs_that_mirror_each_other() -> None:
    labels = np.arange(256) % 2
    images = np.zeros((256, 28, 28))
    images[labels == 0, :, :14] = images[labels == 1, :, 14:] = 255
    write_idx(images, labels)
    write_linear_model(1, 28, 28, classes=2)
    report = tandem_json("--model m.onnx --data idx -b 32 -e 3 --lr 1e-3")
    assert report["metrics"]["train.loss"][-1] < 0.1


def test_the_validation_split_is_scored_else_the_test_split_else_the_only_one(
    weights: Path,
) -> None:
    for count, (folder, split) in enumerate(
        [("train", "only"), ("test", "test"), ("val", "validation")], 1
    ):
        write_colours(f"photos/{folder}", "blue green red", count)
        report = tandem_json(f"{INFER} --data photos --weights", weights)
        assert (report["scored_split"], report["metrics"]["val.images"]) == (split, [3 * count])
    shutil.rmtree("photos/val")
    assert "scored the test split" in tandem(f"{TINY} --data photos -e 1").stdout


def test_a_score_leaves_no_image_out(weights: Path) -> None:
    write_colours("photos", "blue green red")
    Path("photos/red/1.png").write_bytes(Path("photos/red/1.png").read_bytes()[:40])
    assert "photos/red/1.png" in refusal(f"{INFER} --data photos --weights", weights)


def test_a_missing_class_keeps_its_number(weights: Path) -> None:
    assert class_names(weights) == ["blue", "green", "red"]
    write_colours("photos", "green red")
    tandem(f"{INFER} --data photos --save-logits logits --weights", weights)
    assert load_file("logits")["labels"].tolist() == [1, 1, 2, 2]

    flags = f"{TINY} --data photos --lr 1e-9 --save tuned --checkpoint checkpoint"
    tandem(f"{flags} -e 1 --weights", weights)
    tandem(f"{flags} -e 2 --resume checkpoint")
    assert class_names("tuned") == class_names("checkpoint") == class_names(weights)
    np.testing.assert_allclose(
        load_file("tuned")["fc.weight"], load_file(weights)["fc.weight"], atol=1e-6
    )


@pytest.mark.parametrize("names", ["amber blue green", "amber blue green red", "amber red"])
def test_an_unknown_class_is_an_error_unless_a_fresh_head_is_trained(
    weights: Path, names: str
) -> None:
    write_colours("photos", names)
    assert '"amber"' in refusal(f"{INFER} --data photos --weights", weights)
    assert '"amber"' in refusal(f"{TINY} --data photos -e 1 --run-step=no --weights", weights)

    result = tandem(f"{TINY} --data photos -e 1 --lr 1e-9 --seed 1 --save tuned --weights", weights)
    assert "starts fresh" in result.stderr
    assert class_names("tuned") == names.split()
    before, after = load_file(weights), load_file("tuned")
    np.testing.assert_allclose(after["conv1.weight"], before["conv1.weight"], atol=1e-6)
    assert len(after["fc.weight"]) == len(names.split())
    assert not np.allclose(after["fc.weight"][0], before["fc.weight"][0], atol=1e-3)


def test_weights_with_no_names_go_by_the_order_of_the_folders(weights: Path) -> None:
    save_file(load_file(weights), "nameless")
    write_colours("photos", "amber blue")
    flags = f"{INFER} --data photos --weights nameless --save-logits logits"
    assert "head would be random" in refusal(flags)
    tandem(f"{flags} --num-classes 3")
    assert load_file("logits")["labels"].tolist() == [0, 0, 1, 1]
    write_colours("photos", "red")
    tandem(flags)
    assert load_file("logits")["labels"].tolist() == [0, 0, 1, 1, 2, 2]


def test_training_on_numbered_labels_drops_the_names(weights: Path) -> None:
    write_samples("data.safetensors", 4, (8, 8), classes=3)
    tandem(f"{TINY} --data data.safetensors {ONE_STEP} --save tuned --weights", weights)
    assert class_names("tuned") == []


def test_the_weights_of_a_model_file_carry_names_too() -> None:
    write_linear_model(3, 8, 8)
    write_colours("all", "blue green red")
    write_colours("some", "red")
    write_colours("other", "amber blue green")
    model = "--model m.onnx -b 4"
    tandem(f"{model} --data all -e 1 --save weights")
    tandem(f"{model} --data some --only-inference --weights weights --save-logits logits")
    assert load_file("logits")["labels"].tolist() == [2, 2]
    assert "are not known" in refusal(f"{model} --data some --only-inference")
    assert '"amber"' in refusal(f"{model} --data other -e 1 --weights weights")


@pytest.mark.parametrize(
    "flags",
    [
        f"{INFER} --data data.safetensors",
        f"{INFER} --run-iter 1 --save-logits out",
        f"{TINY} --run-step=no -e 1 --save-logits out",
        "run preact_resnet20 --input data.safetensors --output out",
        "compile preact_resnet20 -o out",
    ],
)
def test_no_answer_comes_from_random_weights(flags: str, weights: Path) -> None:
    write_samples("data.safetensors", 4, (8, 8))
    assert "--weights" in refusal(flags)
    assert "head would be random" in refusal(f"{flags} --num-classes 10 --weights", weights)
    assert not Path("out").exists()


def test_random_weights_can_be_timed() -> None:
    write_samples("data.safetensors", 8, (8, 8))
    inference = f"{INFER} --data data.safetensors"
    for flags in [f"{inference} --no-metrics", f"{INFER} -e 1", f"{TINY} --run-step=no -e 1"]:
        metrics = tandem_json(flags)["metrics"]
        assert metrics["val.total_ips"][0] > 0
        assert "val.top1" not in metrics
    assert tandem_json("run preact_resnet20 --input data.safetensors --run-iter 1")["step_s"]
    cells = tandem_json(f"sweep {inference} --modes eager --repeats 1 -o sweep")["cells"]
    assert [cell["status"] for cell in cells] == ["ok"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "module."),
        ("", "_orig_mod.module."),
        ("", "module._orig_mod."),
        ("layer1.", "layer1._orig_mod."),
    ],
)
def test_weights_saved_through_wrappers_load(weights: Path, old: str, new: str) -> None:
    save_file({k.replace(old, new, 1): v for k, v in load_file(weights).items()}, "wrapped")
    tandem(f"{INFER} {ONE_STEP} --weights wrapped --save loaded")
    assert tensors_that_differ(str(weights), "loaded") == []


def test_inputs_that_are_not_images_are_reported_by_name() -> None:
    inputs = {"ids": np.arange(8).reshape(4, 2), "extra": normal(4, 1, 1)}
    nodes = [node("Gather", "table,ids", "e"), node("Add", "e,extra", "a"), node("Flatten", "a")]
    save(make_model(nodes, inputs, {"table": normal(8, 2)}), inputs)
    stored = {"ids": inputs["ids"].astype(np.uint8), "extra": inputs["extra"].astype(np.float64)}
    save_file(stored | {"labels": np.arange(4)}, "data.safetensors")
    report = tandem_json(f"--model m.onnx --data data.safetensors -b 4 {ONE_STEP}")
    assert report["config"]["sample"] == "ids i64[2], extra f32[1,1]"
    assert report["config"]["image_size"] is None
    logits = (normal(8, 2)[inputs["ids"]] + inputs["extra"]).reshape(4, 4)
    losses = np.log(np.exp(logits).sum(1)) - logits.diagonal()
    assert report["loss"] == pytest.approx([losses.mean()])
