"""Decompositions that settle the types and ranks of operands, where torch-mlir differs from torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Rule = Callable[..., Any]


def with_tensor(operator: Rule, x: Tensor, number: float, **options: Any) -> Any:
    """torch rounds a number to the type of the tensor. torch-mlir would take both to f64."""
    dtype = torch.result_type(x, number)
    if not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool):
        limits = torch.iinfo(dtype)
        number = (number - limits.min) % 2**limits.bits + limits.min
    return operator(x.to(dtype), torch.scalar_tensor(number, dtype=dtype), **options)


def on_floats(operator: Rule, x: Tensor) -> Any:
    is_integral = not (x.is_floating_point() or x.is_complex())
    return operator(x.to(torch.get_default_dtype())) if is_integral else NotImplemented


def on_vectors(operator: Rule, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For an operator along an axis. torch lets a tensor of rank 0 have one too."""
    return NotImplemented if x.dim() else operator(x[None], *args, **kwargs).reshape(())
