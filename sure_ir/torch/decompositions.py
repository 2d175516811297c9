"""How ATen's larger operators are broken up before torch-mlir sees them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

aten = torch.ops.aten


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    return {
        **get_decomposition_table(),
        # torch-mlir has only three digits of pi in the tanh form.
        **get_decompositions([aten.gelu]),
        aten.var_mean.correction: _variance_and_mean,
        aten.var.correction: lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0],
        aten.as_strided.default: _as_strided,
        aten._safe_softmax.default: _safe_softmax,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype is torch.float64 else x.float()


def _variance_and_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """Two passes are accurate in f32. torch-mlir would use f64, which is slower, and which Trainium lacks."""
    if x.is_complex():
        return NotImplemented  # type: ignore[no-any-return]
    axes, wide = list(dim or range(x.dim())), _widened(x)
    count = math.prod(x.shape[axis] for axis in axes) if x.dim() else 1
    mean = wide.sum(axes, keepdim=True) / count
    deviations = wide - mean
    variance = (deviations * deviations).sum(axes, keepdim) / max(
        0, count - (1 if correction is None else correction)
    )
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


def _as_strided(
    x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    """torch's own decompositions use it for a reshape. Any other use is left as it is."""
    is_row_major = all(
        size[axis] == 1 or step == math.prod(size[axis + 1 :]) for axis, step in enumerate(stride)
    )
    is_reshape = (
        is_row_major and x.is_contiguous() and storage_offset is None and math.prod(size) == x.numel()
    )
    return x.view(size) if is_reshape else NotImplemented


def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A row that is all masked gives zeros. That takes no pass of its own: other rows sum to 1 or more."""
    dtype = dtype or x.dtype
    wide = _widened(x.to(dtype))
    powers = (wide - wide.amax(dim, keepdim=True).clamp(min=torch.finfo(wide.dtype).min)).exp()
    return (powers * (1 / powers.sum(dim, keepdim=True).clamp(min=1))).to(dtype)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """One factor for each channel, so that little is left for the epilogue of the convolution before."""
    channels = [-1] + [1] * (x.dim() - 2)
    scale = torch.rsqrt(_widened(variance) + eps)
    y = (_widened(x) - _widened(mean).reshape(channels)) * (
        scale if weight is None else scale * weight
    ).reshape(channels)
    y = y if bias is None else y + bias.reshape(channels)
    return y.to(x.dtype), x.new_zeros(0), x.new_zeros(0)
