"""Older opsets, shape arithmetic and random windows, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

from command import tandem_json
from onnx_models import assert_same, make_model, node, normal, oracle, run

X = {"x": normal(2, 3, 4, 5)}
QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)
CHANNEL = {name: np.abs(normal(3)) + i for i, name in enumerate("sbmv")}
DOUBLED = {"s": np.float32([1, 1, 2, 1.5])}


@pytest.mark.parametrize(
    ("opset", "one", "weights"),
    [
        (9, node("Upsample", "x,s"), DOUBLED),
        (9, node("Upsample", "x,s", mode="linear"), DOUBLED),
        (10, node("Resize", "x,s", mode="linear"), DOUBLED),
        (10, node("Resize", "x,s"), {"s": np.float32([1, 1, 0.6, 0.7])}),
        (
            11,
            node("Resize", "x,e,s", coordinate_transformation_mode="tf_half_pixel_for_nn"),
            DOUBLED | {"e": normal(0)},
        ),
        (11, node("Resize", "x,e,e,n", mode="linear"), {"n": [2, 3, 7, 1], "e": normal(0)}),
        (9, node("Slice", "x", starts=[1, -3], ends=[9, -1], axes=[1, 3]), {}),
        (10, node("Slice", "x,a,b,c,d"), {"a": [-1], "b": [-(2**63)], "c": [2], "d": [-2]}),
        (9, node("Pad", "x", pads=[0, 0, 1, -1, 0, 0, 2, 3], value=1.5), {}),
        (9, node("Pad", "x", pads=[0, 0, 1, 2, 0, 0, 2, 3], mode="reflect"), {}),
        (10, node("Clip", "x", min=-0.5), {}),
        (11, node("Clip", "x,,h"), {"h": np.float32(0.25)}),
        (11, node("Softmax", "x"), {}),
        (12, node("LogSoftmax", "x", axis=2), {}),
        (13, node("Softmax", "x", axis=1), {}),
        (11, node("Split", "x", "y,z", axis=3, split=[2, 3]), {}),
        (11, node("Unsqueeze", "x", axes=[-1, 0]), {}),
        (12, node("ReduceSum", "x", axes=[1, -1], keepdims=0), {}),
        (17, node("ReduceMean", "x", axes=[2]), {}),
        (17, node("ReduceMax", "x"), {}),
        (9, node("BatchNormalization", "x,s,b,m,v", epsilon=0.1), CHANNEL),
        (9, node("Dropout", "x", ratio=0.3), {}),
        (9, node("Flatten", "x", axis=4), {}),
    ],
    ids=lambda value: getattr(value, "op_type", value if isinstance(value, int) else ""),
)
def test_each_opset_has_its_own_semantics(opset, one, weights) -> None:
    model = make_model([one], X, weights, ",".join(one.output), opset)
    assert_same(run(model, X), oracle(model, X))


def test_shape_arithmetic_is_exact_and_costs_no_kernel() -> None:
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape,zero,zero", "none"),
        node("Gather", "shape,one", "channels"),
        node("Mul", "channels,large", "product"),
        node("Div", "product,large", "quotient"),
        node("Concat", "none,quotient,open", "wanted", axis=0),
        node("Reshape", "x,wanted"),
    ]
    model = make_model(
        nodes, X, {"zero": [0], "one": [1], "open": [-1], "large": [2**55 + 1]}, "y,product,none"
    )
    actual = run(model, X)
    assert actual["product"].tolist() == [3 * (2**55 + 1)]
    assert_same(actual, oracle(model, X))


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_integers_and_truths_at_run_time(mode: str) -> None:
    inputs = {"a": np.int64([[7, -7, 0], [16_000_001, 5, -1]]), "b": np.int32([2, 3, -4])}
    nodes = [
        node("Cast", "b", "wide", to=TensorProto.INT64),
        node("Div", "a,wide", "quotient"),
        node("Mod", "a,wide", "rest"),
        node("GreaterOrEqual", "a,wide", "is_larger"),
        node("Where", "is_larger,a,rest", "chosen"),
        node("Cast", "chosen", "half", to=TensorProto.FLOAT16),
        node("ConstantOfShape", "size", "twos", value=numpy_helper.from_array(np.int64([2]))),
        node("Concat", "twos,a", "joined", axis=0),
    ]
    model = make_model(nodes, inputs, {"size": [1, 3]}, "quotient,rest,is_larger,half,joined")
    assert_same(run(model, inputs, f"--mode {mode}"), oracle(model, inputs), rtol=0, atol=0)


def test_integer_powers_are_exact_and_short_integers_wrap() -> None:
    inputs = {"a": np.int32([1000, -1, 300, 3, -255]), "b": np.int32([2, 77, 0, 15, 3])}
    nodes = [
        node("Pow", "a,b"),
        node("Cast", "a", "u", to=TensorProto.UINT8),
        node("Cast", "a", "i", to=TensorProto.INT8),
    ]
    model = make_model(nodes, inputs, outputs="y,u,i")
    assert_same(run(model, inputs), oracle(model, inputs), rtol=0, atol=0)


def test_the_model_for_a_cast_need_not_be_known() -> None:
    model = make_model(
        [node("CastLike", "v,x", "fill"), node("Pad", "x,p,fill")], X, {"v": 2, "p": [1] * 8}
    )
    assert_same(run(model, X), oracle(model, X))
    assert tandem_json("compile m.onnx")["kernels_per_step"] == 1


@st.composite
def windows(draw, is_pool: bool) -> tuple[list[int], dict[str, object]]:
    rank = draw(st.integers(1, 2))

    def sizes(least: int, most: int, count: int = rank) -> list[int]:
        return draw(st.lists(st.integers(least, most), min_size=count, max_size=count))

    window = sizes(1, 3)
    attributes = {"kernel_shape": window, "strides": sizes(1, 3)}
    if draw(st.booleans()):
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        # ONNX Runtime pads by a negative amount there.
        assume(all(s <= w for s, w in zip(attributes["strides"], window, strict=True)))
    else:
        pads = sizes(0, 2 if is_pool else 4, 2 * rank)
        attributes |= {
            "pads": [pad % size for pad, size in zip(pads, 2 * window, strict=True)]
            if is_pool
            else pads
        }
        attributes |= {"dilations": sizes(1, 2)} | (
            {"ceil_mode": draw(st.integers(0, 1))} if is_pool else {}
        )
    return sizes(5, 9), attributes


@QUICK
@given(windows(is_pool=False), st.sampled_from([1, 2, 4]))
def test_random_convolutions(window, groups: int) -> None:
    size, attributes = window
    inputs = {"x": normal(2, 4, *size)}
    weights = {"w": normal(8, 4 // groups, *attributes["kernel_shape"]), "b": normal(8)}
    model = make_model([node("Conv", "x,w,b", group=groups, **attributes)], inputs, weights)
    assert_same(run(model, inputs), oracle(model, inputs))


@QUICK
@given(windows(is_pool=True), st.sampled_from(["MaxPool", "AveragePool"]), st.integers(0, 1))
def test_random_pooling(window, op: str, counts_padding: int) -> None:
    size, attributes = window
    inputs = {"x": normal(2, 3, *size)}
    extra = {"count_include_pad": counts_padding} if op == "AveragePool" else {}
    model = make_model([node(op, "x", **attributes, **extra)], inputs, opset=22)
    assert_same(run(model, inputs), oracle(model, inputs))


@pytest.mark.parametrize(("rule", "expected"), [("SAME_UPPER", [6, 7]), ("SAME_LOWER", [3, 9])])
def test_same_padding_goes_to_the_named_end(rule: str, expected: list[int]) -> None:
    inputs = {"x": np.float32([[[1, 2, 3, 4]]])}
    model = make_model(
        [node("Conv", "x,w", strides=[2], auto_pad=rule)],
        inputs,
        {"w": np.ones((1, 1, 3), np.float32)},
    )
    assert run(model, inputs)["y"].ravel().tolist() == expected


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [0, 3, 1, 2], [2, 1, 0, 3], [3, 2, 1, 0]])
def test_a_product_takes_in_a_transposition(order: list[int]) -> None:
    inputs = {"x": normal(3, 3, 3, 3)}
    nodes = [
        node("Transpose", "x", "t", perm=order),
        node("Transpose", "t", "u"),
        node("MatMul", "t,u"),
    ]
    model = make_model(nodes, inputs, outputs="y,t")
    assert_same(run(model, inputs), oracle(model, inputs))
