"""Branches, random numbers, ranking, and the functions that are hard to get right everywhere."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import helper
from safetensors.numpy import load_file, save_file
from torch import nn

from command import refusal, tandem, tandem_json
from onnx_models import assert_same, make_model, node, normal, oracle, run, save
from recipes import export

QUICK = settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def choice(condition: str, output: str, if_true: list, if_false: list) -> onnx.NodeProto:
    def body(nodes):
        return helper.make_graph(nodes, "body", [], [onnx.ValueInfoProto(name=nodes[-1].output[0])])

    return node("If", condition, output, then_branch=body(if_true), else_branch=body(if_false))


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_nested_branches_on_a_shape_run_train_and_are_saved(rows: int) -> None:
    # Each branch would fail at another size, and two use the same name.
    inner = choice("is_two", "c", [node("Reshape", "z,two_rows", "a")], [node("Tanh", "z", "a")])
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("Equal", "rows,one", "is_one"),
        node("Equal", "rows,two", "is_two"),
        node("MatMul", "x,w", "z"),
        choice("is_one", "y", [node("Reshape", "z,one_row", "b"), node("Neg", "b", "d")], [inner]),
    ]
    weights = {"w": normal(4, 3), "one": [1], "two": [2], "one_row": [1, 3], "two_rows": [2, 3]}
    inputs = {"x": normal(rows, 4)}
    model = make_model(nodes, inputs, weights, open_batch=True)
    assert_same(run(model, inputs), oracle(model, inputs))
    save_file(inputs | {"labels": normal(rows, 3)}, "data.safetensors")
    tandem("compile m.onnx -o m.tdm")
    losses = tandem_json(
        "--model m.tdm --data data.safetensors --loss mse --run-iter 2 --save end.onnx"
    )["loss"]
    assert losses[1] < losses[0]
    for other in [{"x": normal(count, 4)} for count in (1, 2, 3)]:
        assert_same(run(onnx.load("end.onnx"), other), oracle(Path("end.onnx"), other))


def test_what_the_data_decides_is_refused_with_the_reason() -> None:
    inputs = {"x": normal(2, 4)}
    assert "depends on the data" in refusal(
        save(make_model([node("NonZero", "x")], inputs), inputs)
    )
    branch = choice("c", "y", [node("Neg", "x", "a")], [node("Abs", "x", "b")])
    nodes = [node("ReduceMax", "x", "m"), node("Cast", "m", "c", to=onnx.TensorProto.BOOL), branch]
    save(make_model(nodes, inputs), inputs)
    assert "decide a shape" in refusal("--model m.onnx -b 2")


class FloorMask(nn.Module):
    """Stochastic depth, as transformers' models have it."""

    def forward(self, x):
        return x.div(0.75) * (0.75 + torch.rand(x.shape[0], 1)).floor() if self.training else x


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "drop",
    [torchvision.ops.StochasticDepth(0.25, "row"), timm.layers.DropPath(0.25), FloorMask()],
    ids=lambda drop: type(drop).__name__,
)
def test_stochastic_depth_drops_samples_only_in_training(drop: nn.Module, dynamo: bool) -> None:
    model, x = nn.Sequential(nn.Linear(2, 3), drop), torch.randn(4000, 2)
    export(model, x[:5], "m.onnx", dynamo)
    save_file({"x": x.numpy(), "labels": np.zeros(4000, np.int64)}, "in.safetensors")
    whole = model[0](x).detach().numpy()

    def outputs(flags: str) -> np.ndarray:
        tandem(f"run m.onnx --input in.safetensors --output out.safetensors {flags}")
        return next(iter(load_file("out.safetensors").values()))

    np.testing.assert_allclose(outputs(""), whole, atol=1e-6)
    drawn = outputs("--training --mode jit")
    kept = drawn.any(1, keepdims=True)
    assert kept.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(drawn, kept * whole / 0.75, atol=1e-6)
    report = tandem_json(
        "--model m.onnx --data in.safetensors -b 4000 --shuffle=no --lr 0"
        " --run-iter 3 --save end.onnx"
    )
    assert len(set(report["loss"])) == 3
    (saved,) = oracle(Path("end.onnx"), {"x": x.numpy()}).values()
    np.testing.assert_allclose(saved, whole, atol=1e-6)


def test_random_numbers_have_their_distributions() -> None:
    inputs = {"x": np.full(40_000, 0.2, np.float32)}
    nodes = [
        node("RandomNormalLike", "x", "a", mean=3.0, scale=2.0),
        node("RandomNormal", "", "b", shape=[40_000]),
        node("RandomUniformLike", "x", "c", low=-1.0, high=5.0),
        node("Bernoulli", "x", "d"),
    ]
    model = make_model(nodes, inputs, outputs="a,b,c,d")
    drawn = run(model, inputs)
    for name, mean, variance in [("a", 3, 4), ("b", 0, 1), ("c", 2, 3), ("d", 0.2, 0.16)]:
        assert drawn[name].mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
        assert drawn[name].var() == pytest.approx(variance, rel=0.04)
    assert np.abs(np.corrcoef(list(drawn.values())) - np.eye(4)).max() < 0.02
    assert (np.abs(drawn["b"]) > 2).mean() == pytest.approx(0.0455, abs=0.005)
    assert_same(run(model, inputs, "--mode jit"), drawn)
    assert (run(model, inputs, "--seed 1")["c"] != drawn["c"]).mean() > 0.99


def test_a_fixed_batch_does_not_share_its_random_numbers() -> None:
    nodes = [node("RandomUniform", "", "noise", shape=[1, 4]), node("Add", "x,noise")]
    model = make_model(nodes, {"x": normal(1, 4)})
    assert "fixes its batch size" in refusal(save(model, {"x": normal(3, 4)}))


@QUICK
@given(st.data())
def test_top_k_is_a_stable_sort(data: st.DataObject) -> None:
    size = data.draw(st.integers(1, 70))
    k, largest = data.draw(st.integers(1, size)), data.draw(st.booleans())
    dtype = data.draw(st.sampled_from([np.float32, np.int8, np.uint64]))
    x = np.random.default_rng(size).integers(-4, 4, (2, size, 3)).astype(dtype)
    model = make_model(
        [node("TopK", "x,k", "y,i", axis=1, largest=largest)], {"x": x}, {"k": [k]}, "y,i"
    )
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
    assert_same(run(model, {"x": x}), {"y": np.take_along_axis(x, order, 1), "i": order}, 0, 0)


@QUICK
@given(st.data())
def test_einsum_is_numpys(data: st.DataObject) -> None:
    sizes = {"a": 2, "b": 3, "c": 4, "D": 1}
    terms = data.draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=3))
    output = data.draw(st.permutations(sorted(set("".join(terms)))))[: data.draw(st.integers(0, 3))]
    equation = ", ".join(terms) + data.draw(st.sampled_from(["", "->" + "".join(output)]))
    shapes = [[sizes[letter] for letter in term] for term in terms]
    inputs = {f"x{i}": np.asarray(i + normal(*shape), np.float32) for i, shape in enumerate(shapes)}
    model = make_model([node("Einsum", ",".join(inputs), equation=equation + " ")], inputs)
    expected = np.asarray(np.einsum(equation, *inputs.values()))
    assert_same(run(model, inputs), {"y": expected}, atol=1e-4)


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trigonometry_over_the_whole_range(dtype: type, mode: str) -> None:
    sizes = 10 ** np.random.default_rng(0).uniform(-30, 30, 3000)
    near = np.concatenate([np.linspace(0, 3, 301), [1 - 1e-6, 1 + 1e-6, 89, np.inf, np.nan]])
    x = np.concatenate([sizes, near, -sizes, -near]).astype(dtype)
    names = [
        "sin",
        "cos",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "round",
    ]
    nodes = [node(name.capitalize(), "x", name) for name in names]
    actual = run(make_model(nodes, {"x": x}, outputs=",".join(names)), {"x": x}, f"--mode {mode}")
    for name in names:
        with np.errstate(all="ignore"):
            expected = getattr(np, "arc" + name[1:] if name[0] == "a" else name)(
                x.astype(np.longdouble)
            ).astype(dtype)
        # A double's sine is within so much of the truth, even near a root.
        margin = 1e-14 if dtype is np.float64 and name in ("sin", "cos") else 0
        np.testing.assert_allclose(
            actual[name], expected, 8 * np.finfo(dtype).eps, margin, err_msg=name
        )
