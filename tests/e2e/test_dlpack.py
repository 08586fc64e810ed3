"""Borrows PyTorch's tensors, in a process that holds both runtimes."""

import ctypes

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from command import BINARY

PROBE = ctypes.PyDLL(BINARY.parents[1] / "lib/libdlpack_probe.so")
API = ctypes.pythonapi
NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
API.PyCapsule_GetPointer.restype = PROBE.add_in_place.restype = ctypes.c_void_p
API.PyCapsule_New.restype = ctypes.py_object


def hand_over(tensor) -> ctypes.c_void_p:
    capsule = ctypes.py_object(tensor.__dlpack__(max_version=(1, 0)))
    pointer = API.PyCapsule_GetPointer(capsule, NAME)
    API.PyCapsule_SetName(capsule, USED)
    return ctypes.c_void_p(pointer)


def add_in_place(target, term) -> torch.Tensor | None:
    old = PROBE.add_in_place(hand_over(target), hand_over(term))
    return old and torch.from_dlpack(API.PyCapsule_New(ctypes.c_void_p(old), NAME, None))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int16])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(order=st.permutations(range(4)), start=st.integers(0, 2), step=st.integers(1, 3))
def test_a_view_changes_as_it_does_in_pytorch(dtype, order, start, step) -> None:
    ours, theirs = (torch.arange(120).to(dtype).view(2, 3, 4, 5) for _ in range(2))
    view, twin = (whole[:, :, start::step].permute(order) for whole in (ours, theirs))
    term = torch.arange(view.shape[-1]).to(dtype).expand_as(view)
    assert torch.equal(add_in_place(view, term), twin)
    twin += term
    assert torch.equal(ours, theirs)


def test_a_view_that_repeats_its_elements_is_not_written() -> None:
    values = torch.zeros(3)
    assert add_in_place(values.expand(2, 3), torch.ones(2, 3)) is None
    assert values.tolist() == [0, 0, 0]
