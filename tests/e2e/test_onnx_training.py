"""What training makes of a model's weights and outputs."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from command import tandem, tandem_json
from onnx_models import Arrays, make_model, node, normal, save

X = {"x": normal(4, 6)}
HEAD = {"w": normal(6, 3)}


def train(nodes, weights, inputs: Arrays = X, flags: str = "") -> tuple[float, Arrays]:
    """The loss of one step, and the weights after it."""
    rows = len(next(iter(inputs.values())))
    save(make_model(nodes, inputs, weights), inputs)
    save_file(inputs | {"labels": np.arange(rows) % 3}, "data")
    report = tandem_json(
        f"--model m.onnx --data data -b {rows} --lr 1 --weight-decay 0"
        f" --warm-up=no --run-iter 1 --save end {flags}"
    )
    return report["loss"][0], load_file("end")


@pytest.mark.parametrize(
    "ending",
    [
        [node("Softmax", "z")],
        [node("Reshape", "z,s", "r"), node("Softmax", "r", "p", axis=1), node("Flatten", "p")],
    ],
)
def test_a_final_softmax_is_not_taken_twice(ending) -> None:
    expected, _ = train([node("MatMul", "x,w")], HEAD)
    assert train([node("MatMul", "x,w", "z"), *ending], HEAD | {"s": [4, 3, 1, 1]})[0] == expected


def test_frozen_masks_and_scalars_stay_and_a_vector_that_is_read_twice_is_one() -> None:
    nodes = [
        node("Mul", "x,scale", "a"),
        node("Add", "a,mask", "b"),
        node("Relu", "b", "c"),
        node("Add", "c,half", "d"),
        node("Mul", "d,scale", "e"),
        node("MatMul", "e,w"),
    ]
    fixed = {"mask": np.float32([0, 0, 0, 0, 0, -1e9]), "half": np.float32(0.5)}
    start = HEAD | fixed | {"scale": np.ones((1, 6), np.float32)}
    _, weights = train(nodes, start, flags="--freeze mask --freeze half --learn scale")
    assert weights.keys() == start.keys()
    assert {name for name in start if (weights[name] != start[name]).any()} == {"w", "scale"}


def test_the_norm_of_zeros_has_a_gradient() -> None:
    nodes = [node("MatMul", "x,w", "z"), node("ReduceL2", "z,axes", "n"), node("Mul", "z,n")]
    _, weights = train(
        nodes, HEAD | {"axes": [1]}, {"x": X["x"] * np.float32([[0], [1], [1], [1]])}
    )
    assert np.isfinite(weights["w"]).all()


def test_no_gradient_passes_a_bound_that_bf16_cannot_hold() -> None:
    nodes = [node("MatMul", "x,w", "z"), node("Clip", "z,low")]
    _, weights = train(nodes, HEAD | {"low": np.float32(100.3)}, flags="--dtype bf16 --freeze low")
    np.testing.assert_array_equal(weights["w"], HEAD["w"])


def test_quantize_leaves_token_numbers_exact() -> None:
    inputs = {
        "ids": 2 * np.random.default_rng(0).integers(50, size=(64, 128)),
        "other": normal(64, 1, 1),
    }
    nodes = [node("Gather", "table,ids", "e"), node("Add", "e,other", "a"), node("Mul", "a,a", "m")]
    nodes.append(node("Einsum", "m", equation="ntc->nc"))
    table = normal(100, 16)
    _, weights = train(nodes, {"table": table}, inputs, "--memory quantize")
    np.testing.assert_array_equal(weights["table"][1::2], table[1::2])
    assert (weights["table"][::2] != table[::2]).any(axis=1).all()


def test_images_as_tensorflow_lays_them_out() -> None:
    images = normal(4, 3, 5, 5)
    save_file({"images": images, "labels": np.arange(4) % 2}, "data.safetensors")
    losses = []
    for inputs, first in [
        ({"x": images}, node("Identity", "x", "t")),
        ({"x": images.transpose(0, 2, 3, 1)}, node("Transpose", "x", "t", perm=[0, 3, 1, 2])),
    ]:
        nodes = [first, node("Conv", "t,w", "c"), node("Einsum", "c", equation="nchw->nc")]
        save(make_model(nodes, inputs, {"w": normal(2, 3, 3, 3)}), inputs)
        losses.append(
            tandem_json("--model m.onnx --data data.safetensors -b 4 --warm-up=no --run-iter 2")[
                "loss"
            ]
        )
    assert losses[0] == losses[1]
    assert "has 2" in tandem("--model m.onnx --num-classes 5", code=2).stderr
