"""The ONNX project's tests of single operators, which its Python package holds.

ONNX_NODE_TESTS_DIR names another folder of them, in which every test must pass.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from command import BINARY
from onnx_models import assert_same

GIVEN = os.environ.get("ONNX_NODE_TESTS_DIR")
FOLDER = Path(GIVEN or Path(onnx.__file__).parent / "backend/test/data/node").absolute()
MANUAL = (Path(__file__).parents[2] / "docs/models.md").read_text()
OPERATORS = set(re.findall(r"\w+", MANUAL.split("## Operators")[1].split("\n\n")[2]))
# Each is a limit that the manual states.
OUTSIDE_THE_LIMITS = re.compile(
    "FLOAT8|FLOAT4|INT4|INT2|BFLOAT16|STRING|string|e8m0|sequence|_seq$|_opt$"  # element types
    "|empty_set|_zero$|allowzero|out_of_bounds|zero_size"  # tensors with no elements
    "|training_dropout(_default)?(_mask)?$|bernoulli"  # NumPy's own random numbers
)


def is_supported(case: Path) -> bool:
    model = onnx.load(case / "model.onnx")
    opsets = [entry.version for entry in model.opset_import]
    return (
        {node.op_type for node in model.graph.node} <= OPERATORS
        and all(9 <= opset <= 25 for opset in opsets)
        and not OUTSIDE_THE_LIMITS.search(case.name)
    )


CASES = [
    path.parent
    for path in sorted(FOLDER.glob("*/model.onnx"))
    if GIVEN or is_supported(path.parent)
]


def read_tensors(folder: Path, kind: str, ports) -> dict[str, np.ndarray]:
    return {
        port.name: numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{number}.pb")).copy()
        for number, port in enumerate(ports)
    }


@pytest.fixture(scope="module")
def probe():
    with subprocess.Popen(
        BINARY.parent / "command_probe", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process


def test_the_cases_are_found() -> None:
    assert len(CASES) > (0 if GIVEN else 500)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case: Path, probe: subprocess.Popen) -> None:
    graph = onnx.load(case / "model.onnx").graph
    save_file(read_tensors(case / "test_data_set_0", "input", graph.input), "in")
    expected = read_tensors(case / "test_data_set_0", "output", graph.output)
    for mode in ["eager", "jit"]:
        options = {
            "model": case / "model.onnx",
            "input": Path("in").absolute(),
            "output": Path(mode).absolute(),
            "threads": "1",
            "mode": mode,
            "training": str("training" in case.name),
        }
        print(json.dumps(["run", options], default=str), file=probe.stdin, flush=True)
        assert json.loads(probe.stdout.readline()) == [0, ""]
        # The tolerances are those of ONNX's own runner.
        assert_same(load_file(mode), expected, rtol=1e-3, atol=1e-7)
