"""How ATen's larger operators are broken up before torch-mlir sees them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils import _pytree as pytree

from sure_ir.torch import attention, divisions, extrema, windows
from sure_ir.torch.promotion import on_floats, on_vectors, with_tensor
from sure_ir.torch.tensors import for_arithmetic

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
_ALONG_AN_AXIS = (
    aten.amax.default,
    aten.amin.default,
    aten.cumsum.default,
    aten.cumprod.default,
    aten.prod.dim_int,
    aten._softmax.default,
)
_COMPARISONS = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {op: _keeping_strides(op, rule) for op, rule in _rules().items()}


def _keeping_strides(op: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """The views that a model takes of a result count on the strides that the operator gives it.

    The copies that restore them cost nothing in a program, whose tensors have no strides.
    """
    if op.is_view or op._schema.is_mutable or op._can_decompose():
        return rule

    def like(y: Any, original: Any) -> Any:
        is_fixed = isinstance(y, Tensor) and isinstance(original, Tensor) and isinstance(y.numel(), int)
        if not is_fixed or y.shape != original.shape or y.stride() == original.stride():
            return y
        order = sorted(range(y.dim()), key=lambda axis: -original.stride(axis))
        return y.permute(order).contiguous().permute([order.index(axis) for axis in range(y.dim())])

    def decomposed(*args: Any, **kwargs: Any) -> Any:
        if (results := rule(*args, **kwargs)) is NotImplemented:
            return results
        with disable_proxy_modes_tracing():
            originals = op(*args, **kwargs)
        own, structure = pytree.tree_flatten(results)
        return pytree.tree_unflatten(map(like, own, pytree.tree_leaves(originals)), structure)

    return decomposed


def _rules() -> dict[Any, Callable[..., Any]]:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    return {
        **get_decomposition_table(),
        # torch-mlir has only three digits of pi in the tanh form.
        **get_decompositions([aten.gelu]),
        # It lacks these, or takes only some of their forms.
        **get_decompositions([getattr(aten, f"upsample_{kind}") for kind in _INTERPOLATIONS]),
        **get_decompositions([aten.addmv, aten.dist, aten.elu]),
        **{op: partial(on_vectors, op) for op in _ALONG_AN_AXIS},
        aten.reciprocal.default: partial(on_floats, torch.reciprocal),
        aten.remainder.Scalar: partial(with_tensor, torch.remainder),
        aten.div.Tensor_mode: divisions.quotient,
        aten.div.Scalar_mode: partial(with_tensor, torch.div),
        aten.fmod.Tensor: divisions.truncated_remainder,
        aten.remainder.Tensor: divisions.remainder,
        aten.signbit.default: divisions.sign_bit,
        aten.copysign.Tensor: divisions.with_sign,
        aten.repeat.default: _repeat,
        aten.empty_strided.default: _uninitialised,
        aten.all.dims: lambda x, dim=None, keepdim=False: (~(x == 0).any(dim, keepdim)).to(x.all().dtype),
        aten.fmax.default: partial(extrema.ignoring_nan, True),
        aten.fmin.default: partial(extrema.ignoring_nan, False),
        aten.squeeze.dims: _squeeze,
        aten.upsample_nearest2d_backward.default: windows.gradient_of_repeats,
        aten.hypot.default: _hypot,
        aten.pow.Tensor_Scalar: _power,
        aten.roll.default: _roll,
        aten.bitwise_xor.Scalar: partial(with_tensor, torch.bitwise_xor),
        aten.fmod.Scalar: partial(with_tensor, torch.fmod),
        # It compares with a number in f64, where torch first rounds that to the tensor's type.
        **{op.Scalar: partial(with_tensor, op.Tensor) for op in _COMPARISONS},
        # It takes a value to equal itself, even a NaN.
        aten.eq.Tensor: lambda x, y: ~(x != y) if x.is_floating_point() else NotImplemented,
        aten.isfinite.default: lambda x: ~(x.isnan() | x.isinf()),
        aten.isclose.default: _is_close,
        aten.max_pool2d_with_indices.default: windows.max_pool,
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
        aten._safe_softmax.default: attention.safe_softmax,
        aten._scaled_dot_product_flash_attention_for_cpu.default: attention.forward,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: attention.backward,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }


def _variance_and_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """Two passes are accurate in f32. torch-mlir would use f64, which is slower, and which Trainium lacks."""
    if x.is_complex():
        return NotImplemented  # type: ignore[no-any-return]
    axes, wide = list(dim or range(x.dim())), for_arithmetic(x)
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


def _power(x: Tensor, exponent: float) -> Any:
    if exponent == 0.5:
        return x.sqrt()
    if x.is_floating_point() or x.is_complex() or not isinstance(exponent, int) or exponent < 1:
        return NotImplemented
    if exponent == 1:
        return x * 1
    root = _power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _squeeze(x: Tensor, dims: Sequence[int]) -> Tensor:
    """The stock one leaves a view in `prims`, past which mutation cannot be taken out."""
    gone = {axis % max(1, x.dim()) for axis in dims}
    return x.view([size for axis, size in enumerate(x.shape) if size != 1 or axis not in gone])


def _is_close(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """torch-mlir's takes an infinity or a NaN to be close to anything."""
    exact = x == y
    x, y = (each if each.is_floating_point() or each.is_complex() else each.float() for each in (x, y))
    error = (x - y).abs()
    close = exact | ((error < math.inf) & (error <= atol + rtol * y.abs()))
    return close | (x.isnan() & y.isnan()) if equal_nan else close


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    return NotImplemented if dims else x.flatten().roll(shifts, [0]).reshape(x.shape)


def _repeat(x: Tensor, repeats: Sequence[int]) -> Any:
    if x.dim() == len(repeats) and all(repeats):
        return NotImplemented
    x = x.reshape([1] * (len(repeats) - x.dim()) + list(x.shape))
    return (
        x.repeat(repeats)
        if all(repeats)
        else x.new_zeros([a * b for a, b in zip(x.shape, repeats, strict=True)])
    )


def _uninitialised(size: Sequence[int], _: Sequence[int], **options: Any) -> Tensor:
    return (
        torch.scalar_tensor(0, dtype=options.get("dtype"), device=options.get("device")).expand(size).clone()
    )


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
    scale = torch.rsqrt(for_arithmetic(variance) + eps)
    y = (for_arithmetic(x) - for_arithmetic(mean).reshape(channels)) * (
        scale if weight is None else scale * weight
    ).reshape(channels)
    y = y if bias is None else y + bias.reshape(channels)
    return y.to(x.dtype), x.new_zeros(0), x.new_zeros(0)
