"""Operators on narrow elements, done on wider ones.

torch-mlir takes `uint8` for signed in many operators, and sums 16-bit floats in 16 bits, where torch uses 32.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_INTEGERS = dict.fromkeys((torch.uint8, torch.int8, torch.int16), torch.int32)
_NARROW = {**_INTEGERS, torch.bfloat16: torch.float32, torch.float16: torch.float32}
_RIGHT_IN_16_BITS = (
    *(aten.mm, aten.bmm, aten.convolution),
    *(aten.embedding, aten.index, aten.index_select, aten.gather, aten.cat, aten.clone, aten.constant_pad_nd),
    *(aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge, aten._to_copy),
)


def widened(graph: fx.Graph) -> fx.Graph:
    values = pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
    if not any(isinstance(value, torch.Tensor) and value.dtype in _NARROW for value in values):
        return graph
    fakes = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
    interpreter = _Widening(torch.nn.Module(), graph=graph)
    are_unsigned = [n.meta["val"].dtype is torch.uint8 for n in pytree.tree_leaves(graph.output_node().args)]

    def run(*tensors: torch.Tensor) -> list[torch.Tensor]:
        """torch-mlir cannot write a constant of `uint8`, so such results leave as the same bits, signed."""
        results = zip(interpreter.run(*tensors), are_unsigned, strict=True)
        return [y.to(torch.int32).to(torch.int8) if is_unsigned else y for y, is_unsigned in results]

    with detect_fake_mode(values):  # type: ignore[union-attr]
        return make_fx(run)(*fakes).graph


class _Widening(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        if not isinstance(n.target, torch._ops.OpOverload) or n.target.is_view:
            return super().run_node(n)
        wider = _INTEGERS if n.target.overloadpacket in _RIGHT_IN_16_BITS else _NARROW

        def widen(given: Any) -> Any:
            if isinstance(given, torch.Tensor):
                return given.to(wider.get(given.dtype, given.dtype))
            return wider.get(given, given) if isinstance(given, torch.dtype) else given

        args, kwargs = pytree.tree_map(widen, self.fetch_args_kwargs_from_env(n))
        results, structure = pytree.tree_flatten(n.target(*args, **kwargs))
        pairs = zip(results, pytree.tree_leaves(n.meta["val"]), strict=True)
        return pytree.tree_unflatten(
            [y if y is None else _rounded(y, like.dtype) for y, like in pairs], structure
        )


def _rounded(y: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Unsigned bytes stay wide between operators."""
    return y.to(torch.int32) & 255 if dtype is torch.uint8 else y.to(dtype)
