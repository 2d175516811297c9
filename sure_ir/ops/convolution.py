"""conv3d, with the interface of the kernel of that name in AWS's NKI library."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sure_ir.api import Kernel, Program
from sure_ir.diagnostics import UsageError
from sure_ir.ops.arguments import flag, integers, member, real, require_hashable, wrong
from sure_ir.ops.conv3d_systems import conv3d_function
from sure_ir.ops.layer import (
    ELEMENTS,
    FILTER_AXES,
    X_AXES,
    ActFnType,
    BatchNormMode,
    Layer,
    ResidualAddLoc,
)

_ELEMENT_OF = dict(zip(("float32", "bfloat16", "float16"), ELEMENTS, strict=True))
_KEPT_KERNELS = 256


def conv3d(
    x_in: ArrayLike,
    filters: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] | str = (0, 0, 0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    activation_fn: ActFnType | None = None,
    lnc_shard: bool = False,
    batch_norm_mode: BatchNormMode = BatchNormMode.NONE,
    output_pre_norm: bool = False,
    batch_norm_eps: float = 1e-5,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    momentum: float = 0.1,
    running_means: ArrayLike | None = None,
    running_variances: ArrayLike | None = None,
    residual_add_loc: ResidualAddLoc = ResidualAddLoc.NONE,
    residuals_in: ArrayLike | None = None,
    sbm: Any = None,
    use_auto_allocation: bool = False,
    *,
    groups: int = 1,
    backend: str = "native",
    threads: int | None = None,
    fast_math: bool = False,
    target: str | None = None,
    cores: int | None = None,
) -> NDArray[Any] | tuple[NDArray[Any], ...]:
    """Cross-correlate `x_in` [B, C_in, D, H, W] with `filters` [K_d, K_h, K_w, C_in, C_out], then apply the
    bias, the batch norm, the residual and the activation.

    Returns y [B, C_out, D_out, H_out, W_out]. Under `BatchNormMode.TRAINING` it returns (y, means, variances,
    updated running means, updated running variances), with the values before the norm in second place if
    `output_pre_norm` is set. `lnc_shard`, `sbm` and `use_auto_allocation` change no value.

    `padding` may also be "same" or "valid". With `groups`, each filter has only the input channels of its
    group. The other keyword-only arguments are those of `Program.compile`.
    """
    x, weights = _array("x_in", x_in, _ELEMENT_OF), _array("filters", filters, _ELEMENT_OF)
    dtype = x.dtype.name
    layer = _layer(
        integers("x_in", x.shape, 5, 1, f"the shape {X_AXES}"),
        integers("filters", weights.shape, 5, 1, f"the shape {FILTER_AXES}"),
        _ELEMENT_OF[dtype],
        bias is not None,
        (stride, padding, dilation, groups),
        activation_fn,
        (batch_norm_mode, output_pre_norm, batch_norm_eps, momentum),
        residual_add_loc,
    )
    if hasattr(sbm, "is_auto_alloc") and sbm.is_auto_alloc() != use_auto_allocation:
        raise wrong("use_auto_allocation", f"{sbm.is_auto_alloc()}, the mode of sbm", use_auto_allocation)
    channels = layer.y_shape[1]
    inputs = {"x_in": x, "filters": _array("filters", weights, [dtype])}
    if layer.has_bias:
        inputs["bias"] = _shaped("bias", bias, [dtype], (channels,), "[C_out]")
    if layer.batch_norm is not BatchNormMode.NONE:
        columns = {
            "gamma": gamma,
            "beta": beta,
            "running_means": running_means,
            "running_variances": running_variances,
        }
        for name, given in columns.items():
            column = _shaped(name, given, {"float32", dtype}, (channels, 1), "[C_out, 1]")
            inputs[name] = column.astype(np.float32, copy=False)
    if layer.residual is not ResidualAddLoc.NONE:
        inputs["residuals_in"] = _shaped(
            "residuals_in", residuals_in, [dtype], layer.y_shape, "that of the output"
        )
    how = {"backend": backend, "threads": threads, "fast_math": fast_math, "target": target, "cores": cores}
    require_hashable(**how)
    outputs = tuple(_kernel(layer, **how)(inputs).values())
    return outputs if layer.batch_norm is BatchNormMode.TRAINING else outputs[0]


def conv3d_program(
    x_shape: Sequence[int],
    filters_shape: Sequence[int],
    dtype: str = "bf16",
    *,
    bias: bool = False,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] | str = (0, 0, 0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    groups: int = 1,
    activation_fn: ActFnType | None = None,
    batch_norm_mode: BatchNormMode = BatchNormMode.NONE,
    output_pre_norm: bool = False,
    batch_norm_eps: float = 1e-5,
    momentum: float = 0.1,
    residual_add_loc: ResidualAddLoc = ResidualAddLoc.NONE,
) -> Program:
    """The program that `conv3d` runs for these shapes and options.

    Its inputs are the arrays that the options call for, under `conv3d`'s names and in its order, and its
    outputs are in the order of `conv3d`'s results.
    """
    if not isinstance(dtype, str) or dtype not in ELEMENTS:
        raise wrong("dtype", "one of " + ", ".join(map(repr, ELEMENTS)), dtype)
    layer = _layer(
        integers("x_shape", x_shape, 5, 1, X_AXES),
        integers("filters_shape", filters_shape, 5, 1, FILTER_AXES),
        dtype,
        flag("bias", bias),
        (stride, padding, dilation, groups),
        activation_fn,
        (batch_norm_mode, output_pre_norm, batch_norm_eps, momentum),
        residual_add_loc,
    )
    return _program(layer)


def _layer(
    x_shape: tuple[int, ...],
    filters_shape: tuple[int, ...],
    element: str,
    has_bias: bool,
    window: tuple[object, object, object, object],
    activation: object,
    norm: tuple[object, object, object, object],
    residual: object,
) -> Layer:
    stride, padding, dilation, groups = window
    strides = integers("stride", stride, 3, 1, "for D, H and W")
    dilations = integers("dilation", dilation, 3, 1, "for D, H and W")
    if isinstance(padding, str) and padding in ("same", "valid"):
        axes = map(_same_padding, x_shape[2:], filters_shape, strides, dilations)
        padding = [amount for pair in axes for amount in pair] if padding == "same" else [0] * 6
    elif isinstance(padding, str):
        raise wrong("padding", "'same', 'valid' or 6 integers", padding)
    if isinstance(groups, bool) or not isinstance(groups, int | np.integer) or groups < 1:
        raise wrong("groups", "an integer of at least 1", groups)
    batch_norm, output_pre_norm, eps, momentum = norm
    return Layer(
        x_shape,
        filters_shape,
        element,
        has_bias,
        strides,
        integers("padding", padding, 6, 0, "before and after each of D, H and W"),
        dilations,
        int(groups),
        None if activation is None else member("activation_fn", activation, ActFnType),
        member("batch_norm_mode", batch_norm, BatchNormMode),
        flag("output_pre_norm", output_pre_norm),
        real("batch_norm_eps", eps, least=0),
        real("momentum", momentum),
        member("residual_add_loc", residual, ResidualAddLoc),
    )


def _same_padding(size: int, taps: int, stride: int, dilation: int) -> tuple[int, int]:
    """For size / stride outputs, rounded up. An odd position goes after, as in torch and TensorFlow."""
    total = max(0, dilation * (taps - 1) - (size - 1) % stride)
    return total // 2, total - total // 2


def _program(layer: Layer) -> Program:
    return Program(conv3d_function(layer))


@lru_cache(maxsize=_KEPT_KERNELS, typed=True)
def _kernel(layer: Layer, **how: Any) -> Kernel:
    return _program(layer).compile(**how)


def _array(argument: str, given: ArrayLike | None, dtypes: Iterable[str]) -> NDArray[Any]:
    expected = "an array of " + " or ".join(sorted(dtypes))
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"{argument}: expected {expected}, but got what NumPy cannot read as one: {error}"
        ) from None
    if array.dtype.name not in dtypes:
        found = "None" if given is None else f"one of {array.dtype.name}"
        hint = "x_in, filters, bias and residuals_in share one dtype; the batch-norm tensors may be float32"
        raise UsageError(f"{argument}: expected {expected}, but got {found}", hint=hint)
    return array


def _shaped(
    argument: str, given: ArrayLike | None, dtypes: Iterable[str], shape: tuple[int, ...], axes: str
) -> NDArray[Any]:
    if given is None:
        raise wrong(argument, f"an array of shape {shape}, {axes}, which these options need", None)
    array = _array(argument, given, dtypes)
    if array.shape != shape:
        raise wrong(argument, f"the shape {shape}, {axes}", array.shape)
    return array
