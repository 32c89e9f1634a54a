"""Where tensors live."""

import numpy as np
import torch
from torch import Tensor

from rlsandbox.core.errors import InputError


def require_device(device: str, owner: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{owner}: device={device!r} cannot be used: {reason}. Set device=cpu.") from None


def as_tensor(array: np.ndarray, device: str = "cpu") -> Tensor:
    """A copy in torch's own aligned memory, because BLAS may round differently at another alignment."""
    return torch.from_numpy(array).to(device, torch.float32, copy=True)
