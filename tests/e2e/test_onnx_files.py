"""Model files that are unusual or broken, and the inputs of `tandem run`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from safetensors.numpy import load_file, save_file

from command import refusal, tandem, tandem_json
from onnx_models import assert_same, make_model, node, normal, oracle, run, save

X = {"x": normal(1, 3, 4, 4)}


def small_classifier(open_batch: bool = False) -> onnx.ModelProto:
    nodes = [
        node("Conv", "x,w,b", "c"),
        node("Reshape", "c,s", "r", name="flat"),
        node("MatMul", "r,m"),
    ]
    weights = {
        "w": normal(8, 3, 3, 3),
        "b": normal(8),
        "s": [-1, 32] if open_batch else [1, -1],
        "m": normal(32, 5),
    }
    return make_model(nodes, X, weights, open_batch=open_batch)


def test_one_error_lists_every_missing_operator() -> None:
    nodes = [
        node("NonZero", "x", "a", name="first"),
        node("NonZero", "x", "b"),
        node("Relu", "x", "c"),
        node("FusedThing", "c", name='say "\n', domain="com.example"),
    ]
    assert refusal(save(make_model(nodes, X), X)).splitlines()[1:] == [
        '  NonZero: node "first" and 1 more: the size of its output depends on the data, and every '
        "size must be known before the model runs",
        r'  com.example.FusedThing: node "say \"\n"',
    ]


@pytest.mark.parametrize(
    ("nodes", "weights", "parts"),
    [
        (
            [
                node("Relu", "b", "a", name="n"),
                node("Relu", "a", "b", name="n"),
                node("Add", "a,b"),
            ],
            {},
            ["cycle", '"n"'],
        ),
        ([node("Relu", "ghost")], {}, ['"ghost"', "nothing defines"]),
        ([node("Relu", "x"), node("Neg", "x")], {}, ['"y" is defined twice']),
        ([node("Relu", "x", "z")], {}, ['the output "y"']),
        ([node("Add", "x", name="lonely")], {}, ['"lonely"', "input size 1"]),
        ([node("Relu", "x", slope=2)], {}, ["slope"]),
        ([node("Gelu", "x")], {}, ["opset 18 has no such"]),
        ([node("Add", "x,w", name="sum")], {"w": normal(5)}, ['"sum"', "do not broadcast"]),
        ([node("Add", "x,w")], {"w": [1]}, ["F32 and I64"]),
        ([node("Conv", "x,w", name="c")], {"w": normal(2, 4, 1, 1)}, ['"c"', "3 channels"]),
        ([node("Gather", "x,i")], {"i": [7]}, ["index 7"]),
        ([node("ConstantOfShape", "s")], {"s": [2**30, 2**30]}, ["2^40"]),
        ([node("ConstantOfShape", "s")], {"s": [2**15, 2**15]}, ["2^28"]),
        ([node("Expand", "x,s")], {"s": [2**62, 1, 1, 1]}, ["2^31"]),
        ([node("Resize", "x,,s")], {"s": np.float32([1, 1, 1e30, 1])}, ["2^28"]),
        ([node("Range", "a,b,a")], {"a": np.float32(1e-9), "b": np.float32(1e9)}, ["2^28"]),
    ],
)
def test_a_graph_that_is_wrong(nodes, weights, parts) -> None:
    message = refusal(save(make_model(nodes, X, weights), X))
    assert all(part in message for part in parts), message
    assert not Path("out.safetensors").exists()


def test_sizes_that_are_wrong() -> None:
    model = small_classifier()
    model.graph.initializer[0].dims[0] = 10**9
    assert 'weight "w"' in refusal(save(model, X))
    model = small_classifier()
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 2**60
    assert "2^40" in refusal(save(model, X))
    assert "opset is 8" in refusal(save(make_model([node("Relu", "x")], X, opset=8), X))


def test_a_file_that_is_cut_off_anywhere() -> None:
    flags = save(small_classifier(), X)
    whole = Path("m.onnx").read_bytes()
    for size in [*range(0, len(whole), 97), *range(len(whole) - 8, len(whole))]:
        Path("m.onnx").write_bytes(whole[:size])
        assert "m.onnx: " in refusal(flags)


def with_functions(depth: int) -> onnx.ModelProto:
    """Each function calls the one before it twice."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    model = make_model([node(f"F{depth}", "x", domain="local")], X)
    model.opset_import.append(opsets[1])
    model.functions.append(
        helper.make_function("local", "F0", ["x"], ["y"], [node("Tanh", "x")], opsets)
    )
    for i in range(depth):
        body = [node(f"F{i}", "x", "h", domain="local"), node(f"F{i}", "h", domain="local")]
        model.functions.append(
            helper.make_function("local", f"F{i + 1}", ["x"], ["y"], body, opsets)
        )
    return model


def test_functions_are_inlined_within_a_limit() -> None:
    assert_same(run(with_functions(2), X), oracle(with_functions(2), X))
    assert "more than 1000000 nodes" in refusal(save(with_functions(40), X))


def test_nodes_in_any_order_and_weights_in_typed_fields() -> None:
    model = make_model([node("Add", "c,x"), node("Cast", "w", "c", to=TensorProto.FLOAT)], X)
    model.graph.initializer.append(
        helper.make_tensor("w", TensorProto.FLOAT16, [4], [1, -2, 0.5, 3])
    )
    assert_same(run(model, X), {"y": X["x"] + np.float32([1, -2, 0.5, 3])})


def test_external_data_stays_inside_the_models_folder(tmp_path: Path) -> None:
    expected = run(small_classifier(), X)
    Path("inner").mkdir()
    onnx.save(
        small_classifier(),
        "inner/m.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=100,
    )
    flags = "run inner/m.onnx --input in.safetensors --output again.safetensors"
    tandem(flags)
    assert_same(load_file("again.safetensors"), expected, rtol=0, atol=0)

    data = Path("inner/data").read_bytes()
    Path("outside").write_bytes(data)
    Path("inner/link").symlink_to("../outside")
    Path("inner/short").write_bytes(data[:-4])
    model = onnx.load("inner/m.onnx", load_external_data=False)
    outside = dict.fromkeys(
        ["../outside", str(tmp_path / "outside"), "link"], "outside the model's folder"
    )
    for location, cause in (outside | {"short": "cut off", "absent": "absent"}).items():
        for entry in (
            entry for tensor in model.graph.initializer for entry in tensor.external_data
        ):
            entry.value = location if entry.key == "location" else entry.value
        Path("inner/m.onnx").write_bytes(model.SerializeToString())
        assert cause in refusal(flags)


def test_a_baked_batch_is_changed_with_a_notice() -> None:
    inputs = {"x": normal(3, 3, 4, 4)}
    assert "re-batched to 3" in tandem(save(small_classifier(), inputs)).stderr
    assert_same(load_file("out.safetensors"), oracle(small_classifier(open_batch=True), inputs))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Transpose", "x", "t", perm=[1, 0, 2, 3]), node("Reshape", "t,s", name="culprit")],
        [node("Resize", "x,,,n", name="culprit")],
        [node("Concat", "x,x", axis=0, name="culprit")],
        [node("Reshape", "x,s", "r"), node("Softmax", "r", axis=0, name="culprit")],
    ],
)
def test_a_baked_batch_that_would_mix_samples_names_its_node(nodes) -> None:
    model = make_model(nodes, X, {"s": [3, -1], "n": [1, 3, 8, 8]})
    message = refusal(save(model, {"x": normal(2, 3, 4, 4)}))
    assert '"culprit"' in message
    assert "fixes its batch size at 1" in message


def test_open_sizes_come_from_the_flags() -> None:
    model = make_model(
        [node("Add", "a,b")], {"a": normal(1, 2), "b": normal(1, 2)}, open_batch=True
    )
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[1].dim_param = "tokens"
    save(model, X)
    assert '"a" F32[N,tokens] has an open size' in refusal("compile m.onnx")
    assert "[3,7] [3,7]" in tandem_json("compile m.onnx --input-shape b=3x7")["step"]
    assert "[5,7] [5,7]" in tandem_json("compile m.onnx --input-shape b=3,7 -b 5")["step"]
    assert 'no input "c"' in refusal("compile m.onnx --input-shape c=3,7")
    assert "cannot take the shape [3]" in refusal(
        "compile m.onnx --input-shape a=3 --input-shape b=3,1"
    )


def test_an_input_that_decides_a_shape_needs_its_values() -> None:
    inputs = X | {"s": np.int64([4, -1])}
    assert run(make_model([node("Reshape", "x,s")], inputs), inputs)["y"].shape == (4, 12)
    assert "decide a shape" in refusal("compile m.onnx")


def test_the_input_file_is_checked() -> None:
    ids = {"ids": np.int64([[0, 3]])}
    flags = save(make_model([node("Gather", "w,ids")], ids, {"w": normal(4, 2)}), ids)
    for tensors, cause in [
        ({"other": ids["ids"]}, 'lacks the model\'s input "ids" I64[1,2]'),
        ({"ids": normal(1, 2)}, "the model takes I64"),
        ({"ids": np.int64([[0, 4]])}, "table of 4 entries"),
        ({"ids": np.int64([[0, 1, 2]])}, "cannot take the shape [1,3]"),
    ]:
        save_file(tensors, "in.safetensors")
        assert cause in refusal(flags)
    save_file({"ids": np.int32([[0, 3]]), "labels": np.int64([1])}, "in.safetensors")
    assert 'no input "labels"' in tandem(flags).stderr
    np.testing.assert_array_equal(load_file("out.safetensors")["y"][0], normal(4, 2)[[0, 3]])


@pytest.mark.parametrize(
    "flags",
    [
        "run m.onnx --input in.safetensors --output m.onnx",
        "run m.onnx --input in.safetensors --output in.safetensors",
        "compile m.onnx -o m.onnx",
        "--model m.onnx --save m.onnx",
    ],
)
def test_no_output_replaces_an_input(flags: str) -> None:
    save(small_classifier(), X)
    assert "would replace" in refusal(flags)
