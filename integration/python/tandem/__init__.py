"""Tandem, a graph runtime for training.

`torch.compile(model, backend="tandem")` needs no import. These functions say what it did, and why.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tandem._native import InputError, OutOfMemory
    from tandem.comparing import compare
    from tandem.loading import load
    from tandem.profiling import profile
    from tandem.pytorch.answers import explain, plan
    from tandem.pytorch.exporting import export

__all__ = ["InputError", "OutOfMemory", "compare", "explain", "export", "load", "plan", "profile"]

_HOMES = {
    "InputError": "_native",
    "OutOfMemory": "_native",
    "compare": "comparing",
    "explain": "pytorch.answers",
    "export": "pytorch.exporting",
    "load": "loading",
    "plan": "pytorch.answers",
    "profile": "profiling",
}


def __getattr__(name: str) -> Any:
    """Loads late: PyTorch may be absent, and if not, its OpenMP runtime must come first."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tandem' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tandem.{_HOMES[name]}"), name)
