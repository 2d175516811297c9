"""How ATen's larger operators are broken up before torch-mlir sees them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from sure_ir.torch import extrema, windows

aten = torch.ops.aten
_INTERPOLATIONS = (
    "nearest1d",
    "nearest2d",
    "nearest3d",
    "linear1d",
    "bilinear2d",
    "trilinear3d",
    "bicubic2d",
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    return {
        **get_decomposition_table(),
        # torch-mlir has only three digits of pi in the tanh form.
        **get_decompositions([aten.gelu]),
        # It lacks these, or takes only some of their forms.
        **get_decompositions([getattr(aten, f"upsample_{kind}") for kind in _INTERPOLATIONS]),
        aten.hypot.default: _hypot,
        aten.pow.Tensor_Scalar: _whole_power,
        aten.roll.default: _roll,
        aten.bitwise_xor.Scalar: partial(_with_tensor, torch.bitwise_xor),
        aten.fmod.Scalar: partial(_with_tensor, torch.fmod),
        aten.avg_pool2d.default: partial(windows.average_pool, 2),
        aten.avg_pool3d.default: partial(windows.average_pool, 3),
        aten.convolution.default: windows.convolution,
        aten.maximum.default: partial(extrema.pairwise, True),
        aten.minimum.default: partial(extrema.pairwise, False),
        aten.max.dim: partial(extrema.with_position, True),
        aten.min.dim: partial(extrema.with_position, False),
        aten.argmax.default: partial(extrema.position, True),
        aten.argmin.default: partial(extrema.position, False),
        aten.clamp.default: extrema.clamp,
        aten.clamp.Tensor: extrema.clamp,
        aten.hardtanh.default: lambda x, min_val=-1, max_val=1: extrema.clamp(x, min_val, max_val).to(
            x.dtype
        ),
        aten.index_put.default: _masked_assignment,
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


def _hypot(x: Tensor, y: Tensor) -> Any:
    """Squares of narrower floats cannot overflow in f64."""
    dtype = torch.result_type(x, y)
    if dtype is torch.float64:
        return NotImplemented
    length = (x.double() * x.double() + y.double() * y.double()).sqrt().to(dtype)
    return length.masked_fill(x.isinf() | y.isinf(), math.inf)


def _whole_power(x: Tensor, exponent: float) -> Any:
    if x.is_floating_point() or x.is_complex() or not isinstance(exponent, int) or exponent < 1:
        return NotImplemented
    if exponent == 1:
        return x * 1
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    return NotImplemented if dims else x.flatten().roll(shifts, [0]).reshape(x.shape)


def _with_tensor(operator: Callable[..., Tensor], x: Tensor, number: float) -> Tensor:
    dtype = torch.result_type(x, number)
    return operator(x.to(dtype), x.new_full((), number, dtype=dtype))


def _masked_assignment(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """`x[mask] = number` needs no scatter."""
    *skipped, mask = indices
    if mask is None or mask.dtype is not torch.bool or values.dim() or any(i is not None for i in skipped):
        return NotImplemented
    mask = mask.reshape([*mask.shape, *[1] * (x.dim() - len(skipped) - mask.dim())])
    return torch.where(mask, x + values if accumulate else values, x)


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
