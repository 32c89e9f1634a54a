"""Tensors as NumPy arrays, for code that must not import torch."""

import sys
from typing import Any

import numpy as np


def as_array(tensor: Any) -> np.ndarray:
    """A type that NumPy lacks, such as bfloat16, becomes float32, which holds each of its values exactly."""
    torch = sys.modules["torch"]
    is_unknown = tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64)
    array: np.ndarray = (tensor.float() if is_unknown else tensor).numpy(force=True)
    return array
