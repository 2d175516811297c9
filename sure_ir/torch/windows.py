"""Decompositions of convolutions, pools and upsampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

aten = torch.ops.aten


def average_pool(rank: int, x: Tensor, *options: Any) -> Any:
    """torch-mlir needs a batch."""
    pool = aten.avg_pool2d if rank == 2 else aten.avg_pool3d
    return pool(x[None], *options)[0] if x.dim() == rank + 1 else NotImplemented


def max_pool(x: Tensor, *options: Any) -> Any:
    if x.dim() != 3:
        return NotImplemented
    return tuple(each[0] for each in aten.max_pool2d_with_indices(x[None], *options))


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """A transposed one, as a plain one that has an output channel for each phase of the stride.

    torch-mlir would spread the input out, and then spend most of its products on the zeros in between.
    """
    if not transposed or set(dilation) != {1}:
        return NotImplemented
    rank, kernel = x.dim() - 2, weight.shape[2:]
    stride, padding, extra = (list(each) * (rank // len(each)) for each in (stride, padding, output_padding))
    taps = [-(-size // step) for size, step in zip(kernel, stride, strict=True)]
    whole = _padded(weight, [(0, -size % step) for size, step in zip(kernel, stride, strict=True)])
    split = whole.reshape(groups, -1, weight.shape[1], *_interleaved(taps, stride))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    filters = (
        split.flip(*tap_axes).permute(0, 2, *phase_axes, 1, *tap_axes).reshape(-1, split.shape[1], *taps)
    )
    ones, zeros = [1] * rank, [0] * rank
    phases = aten.convolution(x, filters, None, ones, [n - 1 for n in taps], ones, False, zeros, groups)
    order = _interleaved(range(2 + rank, 2 + 2 * rank), range(2, 2 + rank))
    lengths = [count * step for count, step in zip(phases.shape[2:], stride, strict=True)]
    y = (
        phases.unflatten(1, (-1, *stride))
        .permute(0, 1, *order)
        .reshape(len(x), groups * weight.shape[1], *lengths)
    )
    axes = zip(padding, extra, kernel, stride, strict=True)
    y = _padded(y, [(-cut, more - cut - (-size % step)) for cut, more, size, step in axes])
    return y if bias is None else y + bias.reshape(-1, *ones)


def gradient_of_repeats(
    seed: Tensor, large: Sequence[int], small: Sequence[int], *scales: float | None
) -> Any:
    ratios = [after / before for after, before in zip(large, small[2:], strict=True)]
    if any(ratio % 1 for ratio in ratios) or any(
        s not in (None, r) for s, r in zip(scales, ratios, strict=False)
    ):
        return NotImplemented
    return seed.reshape(*small[:2], *_interleaved(small[2:], [int(ratio) for ratio in ratios])).sum((3, 5))


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _padded(x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
    """Before and after each of the last axes. An amount below zero cuts."""
    flat = [amount for pair in reversed(amounts) for amount in pair]
    return pad(x, flat) if any(flat) else x
