"""Decompositions of minima and maxima. torch's keep a NaN, and torch-mlir's lose it."""

from __future__ import annotations

import torch
from torch import Tensor


def pairwise(is_maximum: bool, x: Tensor, y: Tensor) -> Tensor:
    x, y = (each.to(torch.result_type(x, y)) for each in (x, y))
    return torch.where((x > y if is_maximum else x < y) | (x != x), x, y)


def ignoring_nan(is_maximum: bool, x: Tensor, y: Tensor) -> Tensor:
    return pairwise(is_maximum, torch.where(x != x, y, x), torch.where(y != y, x, y))


def clamp(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for bound, is_lower in ((min, True), (max, False)):
        if isinstance(bound, Tensor):
            x = pairwise(is_lower, x, bound)
        elif bound is not None:
            x = x.to(torch.result_type(x, bound))
            x = torch.where(x < bound if is_lower else x > bound, x.new_full((), bound), x)
    return x


def with_position(is_maximum: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The first of equals. Two plain reductions also run in vectors, where one of pairs would not."""
    if not x.dim():
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    best = x.amax(dim, True) if is_maximum else x.amin(dim, True)
    count = x.shape[dim]
    positions = torch.arange(count, device=x.device).reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    first = torch.where((x == best) | (x != x), positions, count).amin(dim, keepdim)
    return best.reshape(first.shape), first


def position(is_maximum: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return with_position(is_maximum, x.flatten(), 0)[1].reshape([1] * x.dim() * keepdim)
    return with_position(is_maximum, x, dim, keepdim)[1]
