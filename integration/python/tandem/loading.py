import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tandem import _native
from tandem.options import Options


class LoadedModel:
    """Takes NumPy or DLPack arrays by name, and gives NumPy arrays by name."""

    def __init__(self, model: _native.Model, options: Options) -> None:
        self.input_names, self.output_names = model.input_names, model.output_names
        self._step, self._is_eager = model.step(options.flags), options.is_eager

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        given = {**(inputs or {}), **named}
        if given.keys() != set(self.input_names):
            raise _native.InputError(f"the model takes {self.input_names}, but got {list(given)}")
        results = self._step.call_for_numpy([given[name] for name in self.input_names])
        # An eager step may hand out a weight or a constant itself.
        return dict(
            zip(
                self.output_names, map(np.copy, results) if self._is_eager else results, strict=True
            )
        )


def load(
    path: str | os.PathLike[str], weights: str | os.PathLike[str] = "", **options: object
) -> LoadedModel:
    """Opens an ONNX or .tdm file for inference on the CPU."""
    return LoadedModel(_native.Model(path, weights), Options(options))
