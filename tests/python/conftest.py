import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "bench"))


@pytest.fixture(autouse=True)
def fresh_start(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TANDEM_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.compiler.reset()
    torch.manual_seed(0)
