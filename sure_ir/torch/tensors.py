"""Between torch's tensors and NumPy's arrays, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sure_ir.arguments import numpy_dtype

ELEMENTS = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "i1",
}
DTYPES = {element: dtype for dtype, element in ELEMENTS.items()}
_BFLOAT16 = numpy_dtype("bf16")


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """For a dense tensor on the CPU."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(_BFLOAT16)
    return tensor.numpy(force=True)


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def is_plain(tensor: torch.Tensor) -> bool:
    return tensor.dtype in ELEMENTS and tensor.device.type == "cpu" and tensor.layout is torch.strided


def for_arithmetic(x: torch.Tensor) -> torch.Tensor:
    """torch computes on 16-bit floats in 32 bits."""
    return x.float() if x.dtype in (torch.bfloat16, torch.float16) else x
