import copy
import glob
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from tandem import _native
from tandem.command import PROGRAM


def export(
    model: torch.nn.Module,
    inputs: torch.Tensor | Sequence[torch.Tensor],
    path: str | os.PathLike[str],
) -> None:
    """Writes a .tdm file for the command, through PyTorch's exporter, which needs onnxscript.

    The model keeps its mode, and what requires no gradient is frozen. The batch stays open where
    the exporter can leave it so, which takes a sample of two or more.
    """
    model = copy.deepcopy(getattr(model, "_orig_mod", model))
    given = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs)
    axes = torch.export.ShapesCollection()
    for tensor in given:
        axes[tensor] = {0: torch.export.Dim.AUTO} if tensor.dim() > 0 else {}
    program = torch.onnx.export(
        model,
        given,
        dynamic_shapes=axes.dynamic_shapes(model, given),
        optimize=False,
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    frozen = {
        name for name, p in model.named_parameters(remove_duplicate=False) if not p.requires_grad
    }
    flags = [
        f"--freeze={glob.escape(name)}"
        for name in graph.initializers
        if name in frozen and graph.initializers[name].uses()
    ]
    for value, tensor in zip(graph.inputs, given, strict=True):
        flags += [f"--input-shape={value.name}={','.join(map(str, tensor.shape))}"] * (
            tensor.dim() > 0
        )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        program.save(source)
        command = [
            PROGRAM,
            "compile",
            source,
            "--mode=jit",
            "--conv-fastrun=no",
            f"--output={os.fspath(path)}",
            *flags,
        ]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise _native.InputError(done.stderr.rpartition("error: ")[2].strip())
