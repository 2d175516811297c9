"""Decompositions of the fused attention that torch runs on a CPU, and of its gradient."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from sure_ir.torch.tensors import for_arithmetic


def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or x.dtype
    return _softmax(for_arithmetic(x.to(dtype)), dim)[0].to(dtype)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Also gives the logarithm of each row's sum. torch's own decomposition has something else there."""
    weights, log_sums = _softmax(_scores(query, key, is_causal, attn_mask, scale), -1)
    return (weights @ _for_each_head(value, query)).to(query.dtype), log_sums.squeeze(-1)


def backward(
    seed: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log_sums: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    weights = (_scores(query, key, is_causal, attn_mask, scale) - log_sums[..., None]).exp()
    seed = for_arithmetic(seed)
    slopes = seed @ _for_each_head(value, query).mT - (seed * result).sum(-1, keepdim=True)
    slopes = slopes * weights * _scale(query, scale)
    shared = (slopes.mT @ for_arithmetic(query), weights.mT @ seed)
    summed = (torch.unflatten(each, 1, (key.shape[1], -1)).sum(2) for each in shared)
    return tuple(each.to(query.dtype) for each in (slopes @ _for_each_head(key, query), *summed))


def _softmax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A row that is all masked gives zeros. That takes no pass of its own: other rows sum to 1 or more."""
    largest = x.amax(dim, keepdim=True).clamp(min=torch.finfo(x.dtype).min)
    powers = (x - largest).exp()
    sums = powers.sum(dim, keepdim=True).clamp(min=1)
    return powers * (1 / sums), largest + sums.log()


def _scores(query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float | None) -> Tensor:
    scores = (for_arithmetic(query) @ _for_each_head(key, query).mT) * _scale(query, scale)
    if is_causal:
        rows, columns = (torch.arange(count) for count in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    return scores if mask is None else scores + mask


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Several heads of the query may share one of the keys and values."""
    heads = query.shape[1] // shared.shape[1]
    return for_arithmetic(shared)[:, :, None].expand(-1, -1, heads, -1, -1).flatten(1, 2)
