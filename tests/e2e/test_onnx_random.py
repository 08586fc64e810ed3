"""Random graphs that mix integers, bools and floats, against ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from command import BINARY, tandem
from onnx_models import Arrays, make_model, node, oracle, run, save
from test_absent_gpu import PTXAS, entries

SIMULATED_GPU = BINARY.parents[1] / "simulated_gpu"
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.float32, np.float64]
NUMBERS = INTEGERS + FLOATS
ALL = [*NUMBERS, np.bool_]
# The types for which ONNX Runtime has every operator.
USUAL = [np.int32, np.int64, *FLOATS]
ROWS, COLUMNS = 3, 20


class RandomGraph:
    """Every value is [3, 20], or broadcasts to that, and is an output.

    Floats that feed further nodes come only from operations that IEEE 754 rounds exactly, so a cast
    or a comparison of them has one right answer. Each step keeps to what ONNX defines.
    """

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, object] = {}
        self.inputs = {f"x{i}": self.array(t, ROWS, COLUMNS) for i, t in enumerate(ALL)}
        self.values = {t: [f"x{i}"] for i, t in enumerate(ALL)}
        self.outputs: list[str] = []
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(60):
            self.pick(steps)()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def array(self, dtype, *shape: int) -> np.ndarray:
        if dtype is np.bool_:
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype in FLOATS:
            scale = 10.0 ** self.random.integers(-2, 10, shape)
            return np.asarray(self.random.standard_normal(shape) * scale, dtype)
        limits = np.iinfo(dtype)
        anywhere = self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        small = self.random.integers(max(limits.min, -5), 6, shape, dtype)
        return np.where(self.random.random(shape) < 0.5, anywhere, small)

    def constant(self, array) -> str:
        name = f"c{len(self.weights)}"
        self.weights[name] = array
        return name

    def value(self, dtype) -> str:
        return self.pick(self.values[dtype][-3:])

    def operand(self, dtype) -> str:
        if self.random.random() < 0.7:
            return self.value(dtype)
        return self.constant(self.array(dtype, *self.pick([(), (COLUMNS,), (ROWS, 1)])))

    def emit(self, op: str, *inputs: str, **attributes) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(node(op, ",".join(inputs), name, **attributes))
        return name

    def keep(self, dtype, name: str) -> None:
        self.values[dtype].append(name)
        self.outputs.append(name)

    def cast(self, name: str, dtype) -> str:
        return self.emit("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def bounded(self, dtype, limit: int, lowest: int | None = None) -> str:
        bounds = (-limit if lowest is None else lowest, limit)
        return self.emit("Clip", self.value(dtype), *(self.constant(dtype(b)) for b in bounds))

    def add_arithmetic(self) -> None:
        dtype = self.pick(NUMBERS)
        first = self.bounded(dtype, 10**12) if dtype in FLOATS else self.value(dtype)
        self.keep(dtype, self.emit(self.pick(["Add", "Sub", "Mul"]), first, self.operand(dtype)))

    def add_division(self) -> None:
        dtype = self.pick(NUMBERS)
        divisor = self.array(dtype, COLUMNS)
        divisor[(divisor == 0) | (divisor == -1)] = 3
        if self.random.random() < 0.5:
            name = self.constant(divisor)
        else:
            self.inputs[name := f"d{len(self.nodes)}"] = divisor
        # ONNX Runtime takes a truncating remainder of integers through a double.
        rules = [("Div", {}), ("Mod", {"fmod": int(dtype in FLOATS)})]
        op, attributes = self.pick(rules)
        self.keep(dtype, self.emit(op, self.value(dtype), name, **attributes))

    def add_power(self) -> None:
        dtype = self.pick([np.int32, np.int64])
        base, exponent = self.bounded(dtype, 5), self.bounded(dtype, 13, lowest=0)
        self.keep(dtype, self.emit("Pow", base, exponent))

    def add_sign(self) -> None:
        dtype = self.pick([np.int8, *USUAL])
        self.keep(dtype, self.emit(self.pick(["Neg", "Abs"]), self.value(dtype)))

    def add_extreme(self) -> None:
        dtype = self.pick([*USUAL, np.uint32, np.uint64])
        operands = self.value(dtype), self.operand(dtype), self.operand(dtype)
        self.keep(dtype, self.emit(self.pick(["Max", "Min"]), *operands))

    def add_comparison(self) -> None:
        dtype = self.pick(NUMBERS)
        op = self.pick(["Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
        self.keep(np.bool_, self.emit(op, self.value(dtype), self.operand(dtype)))

    def add_logic(self) -> None:
        other = self.emit("Not", self.operand(np.bool_))
        self.keep(np.bool_, self.emit(self.pick(["And", "Or", "Xor"]), self.value(np.bool_), other))

    def add_choice(self) -> None:
        dtype = self.pick([*USUAL, np.uint8])
        choices = self.operand(dtype), self.operand(dtype)
        self.keep(dtype, self.emit("Where", self.value(np.bool_), *choices))

    def add_cast(self) -> None:
        source, target = self.pick(ALL), self.pick(ALL)
        name = self.value(source)
        if source in FLOATS and target in INTEGERS:
            limit = np.iinfo(target).max // 2
            name = self.bounded(source, limit, lowest=0 if target in UNSIGNED else None)
        self.keep(target, self.cast(name, target))

    def add_reduction(self) -> None:
        dtype = self.pick(USUAL)
        axes = self.constant([self.pick([0, -1])])
        if dtype in FLOATS or self.random.random() < 0.5:
            total = self.emit(self.pick(["ReduceMax", "ReduceMin"]), self.value(dtype), axes)
        else:
            # ONNX Runtime's sums saturate, and go through a double.
            limit = 10**7 if dtype is np.int32 else 10**14
            op = self.pick(["ReduceSum", "ReduceMean"])
            total = self.emit(op, self.bounded(dtype, limit), axes)
        self.keep(dtype, self.emit("Sub", self.value(dtype), total))

    def add_running_sum(self) -> None:
        dtype = self.pick([np.int32, np.int64])
        reverse = int(self.random.integers(2))
        self.keep(dtype, self.emit("CumSum", self.value(dtype), self.constant(1), reverse=reverse))

    def add_product(self) -> None:
        dtype = self.pick([np.int32, np.int64, np.uint32, np.uint64])
        matrix = self.constant(self.array(dtype, COLUMNS, COLUMNS))
        self.keep(dtype, self.emit("MatMul", self.value(dtype), matrix))

    def add_lookup(self) -> None:
        dtype, index_type = self.pick(ALL), self.pick([np.int32, np.int64])
        indices = self.emit("Mod", self.value(index_type), self.constant(index_type(2 * COLUMNS)))
        indices = self.emit("Sub", indices, self.constant(index_type(COLUMNS)))
        if self.random.random() < 0.5:
            self.keep(
                dtype, self.emit("Gather", self.constant(self.array(dtype, COLUMNS)), indices)
            )
        else:
            self.keep(dtype, self.emit("GatherElements", self.value(dtype), indices, axis=1))

    def add_shift(self) -> None:
        dtype = self.pick([*USUAL, np.int8, np.uint8])
        pads, fill = self.constant([0, 2, 0, -2]), self.constant(self.array(dtype))
        self.keep(dtype, self.emit("Pad", self.value(dtype), pads, fill))

    def add_function(self) -> None:
        dtype = self.pick(FLOATS)
        op = self.pick(["Exp", "Log", "Tanh", "Sigmoid", "Sqrt", "Softmax"])
        self.outputs.append(self.emit(op, self.bounded(dtype, 20, lowest=2)))

    def model(self) -> onnx.ModelProto:
        return make_model(self.nodes, self.inputs, self.weights, ",".join(self.outputs), opset=19)


def assert_matches(got: Arrays, expected: Arrays, model: onnx.ModelProto) -> None:
    for maker in model.graph.node:
        if (name := maker.output[0]) not in expected:
            continue
        note = f"{helper.printable_node(maker)}, in {expected[name].dtype}"
        assert (got[name].dtype, got[name].shape) == (expected[name].dtype, expected[name].shape), (
            note
        )
        if expected[name].dtype.kind == "f":
            digits = 1e-5 if expected[name].dtype == np.float32 else 1e-13
            np.testing.assert_allclose(got[name], expected[name], digits, err_msg=note)
        else:
            np.testing.assert_array_equal(got[name], expected[name], note)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TANDEM_RANDOM_CASES", "20"))))
def test_a_random_graph_matches_onnx_runtime(seed: int) -> None:
    graph = RandomGraph(seed)
    model = graph.model()
    expected = oracle(model, graph.inputs)
    for mode in ["eager", "jit"]:
        assert_matches(run(model, graph.inputs, f"--mode {mode} --threads 1"), expected, model)


@pytest.mark.skipif(not SIMULATED_GPU.exists(), reason="there is no CUDA toolkit")
@pytest.mark.parametrize("seed", [100, 101])
def test_the_simulated_gpu_matches_too(seed: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TANDEM_CUDA_LIBRARY_PATH", str(SIMULATED_GPU))
    graph = RandomGraph(seed)
    model = graph.model()
    got = run(model, graph.inputs, "--mode jit --device cuda")
    assert_matches(got, oracle(model, graph.inputs), model)


@pytest.mark.skipif(not PTXAS, reason="there is no ptxas")
def test_ptxas_assembles_kernels_of_every_type() -> None:
    graph = RandomGraph(100)
    double = graph.value(np.float64)
    graph.outputs += [graph.emit(op, double) for op in ["Erf", "Exp", "Log", "Tanh"]]
    graph.outputs += [graph.emit("Pow", double, double), graph.emit("Mod", double, double, fmod=1)]
    save(graph.model(), graph.inputs)
    tandem("compile m.onnx --target cuda:sm_90 --dump-ir ir")
    kernels = entries("ir").values()
    assert all(any(op in ptx for ptx in kernels) for op in ["fma.rn.f64", "div.s", "mul.lo.s64"])
    for ptx in kernels:
        Path("kernel.ptx").write_text(ptx)
        subprocess.run([PTXAS, "-arch=sm_90", "kernel.ptx"], check=True)
