"""ResNet50 with published ImageNet weights, on real photographs."""

import shutil
from pathlib import Path

import pytest
import skimage
import torch
import torchvision
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision import transforms

from command import parse_json, tandem

PHOTOS = Path(skimage.__file__).parent / "data"
# In the order that a folder of them is read.
NAMES = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]
CATS = range(281, 286)
ESPRESSO = 967


@pytest.fixture(scope="module")
def weights() -> str:
    try:
        return hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    except LocalEntryNotFoundError as error:  # The hub is out of reach.
        pytest.skip(f"timm/resnet50.a1_in1k cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def images() -> torch.Tensor:
    prepare = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    return torch.stack([prepare(Image.open(PHOTOS / name).convert("RGB")) for name in NAMES])


@pytest.fixture(scope="module")
def expected(weights: str, images: torch.Tensor) -> torch.Tensor:
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(weights))
    with torch.no_grad():
        return model(images)


@pytest.mark.parametrize("mode", ["--eager", "--opt-level 2", "--mode jit"])
def test_gives_pytorchs_logits(
    mode: str, weights: str, images: torch.Tensor, expected: torch.Tensor
) -> None:
    save_file({"images": images, "labels": expected.argmax(1)}, "photos.safetensors")
    result = tandem(
        f"{mode} --only-inference --data photos.safetensors --save-logits out --json --weights",
        weights,
    )
    logits = load_file("out")["logits"]
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
    assert logits[1].argmax().item() in CATS
    assert logits[2].argmax().item() == ESPRESSO
    metrics = parse_json(result.stdout)["metrics"]
    assert metrics["val.top1"] == [1]
    loss = torch.nn.functional.cross_entropy(expected, expected.argmax(1)).item()
    assert metrics["val.loss"] == pytest.approx([loss], abs=1e-3)


def test_reads_photographs_as_torchvision_does(weights: str, expected: torch.Tensor) -> None:
    for name in NAMES:
        folder = Path("photos", Path(name).stem)
        folder.mkdir(parents=True)
        shutil.copy(PHOTOS / name, folder)
    tandem(
        "--only-inference --data photos --num-classes 1000 -b 3 --save-logits out --weights",
        weights,
    )
    saved = load_file("out")
    assert saved["labels"].tolist() == [0, 1, 2, 3]
    # PIL rounds to whole pixel values after each pass of its resize.
    assert (saved["logits"] - expected).norm() < 0.02 * expected.norm()
    assert saved["logits"].argmax(1)[1:3].tolist() == expected.argmax(1)[1:3].tolist()


def test_fine_tunes_with_a_fresh_head(weights: str) -> None:
    for name in ["chelsea.png", "coffee.png", "rocket.jpg"]:
        photo = Image.open(PHOTOS / name)
        for index in range(6):
            folder = Path("photos", "train" if index < 4 else "val", Path(name).stem)
            folder.mkdir(parents=True, exist_ok=True)
            shift = 8 * index
            photo.crop((40 + shift, shift, 340 + shift, 250 + shift)).save(folder / f"{index}.jpg")

    result = tandem(
        "--data photos --image-size 96 -b 6 -e 5 --lr 0.01 --save tuned --json --weights", weights
    )
    assert "1000 classes and this run has 3, so the head (fc) starts fresh" in result.stderr
    metrics = parse_json(result.stdout)["metrics"]
    assert metrics["train.loss"][-1] < 0.8 * metrics["train.loss"][0]
    assert metrics["val.top1"][-1] == 1
    torchvision.models.resnet50(num_classes=3).load_state_dict(load_file("tuned"), strict=True)
