"""Decompositions of rounded quotients, remainders and signs, which torch-mlir computes inexactly."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def quotient(x: Tensor, y: Tensor | float, *, rounding_mode: str | None) -> Any:
    """The floor of a rounded quotient can be one too high, as for 1 // 0.1 or for large integers."""
    if rounding_mode != "floor":
        return NotImplemented
    y = y if isinstance(y, Tensor) else torch.scalar_tensor(y, dtype=torch.result_type(x, y))
    rest = x.fmod(y)
    is_above = _has_other_sign(rest, y)
    if not rest.is_floating_point():
        return x.div(y, rounding_mode="trunc") - is_above.to(rest.dtype)
    return torch.where(y == 0, x / y, ((x - rest) / y).round() - is_above.to(rest.dtype))


def remainder(x: Tensor, y: Tensor) -> Any:
    """For integers torch-mlir adds the divisor first, which can overflow."""
    if torch.result_type(x, y).is_floating_point:
        return NotImplemented
    rest = x.fmod(y)
    return torch.where(_has_other_sign(rest, y), rest + y, rest)


def truncated_remainder(x: Tensor, y: Tensor) -> Any:
    """For floats torch-mlir subtracts a rounded product. Its other remainder is exact."""
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return with_sign(x.abs() % abs(y), x)


def sign_bit(x: Tensor) -> Tensor:
    """That of a NaN is not kept."""
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


def with_sign(x: Tensor, y: Tensor) -> Tensor:
    dtype = torch.result_type(x, y)
    size = x.to(dtype if dtype.is_floating_point else torch.get_default_dtype()).abs()
    return torch.where(sign_bit(y), -size, size)


def _has_other_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) != (divisor < 0))
