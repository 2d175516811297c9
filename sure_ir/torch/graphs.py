"""Which nodes of an ATen graph we can compile, and parts of a graph as graphs of their own."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from sure_ir.diagnostics import SureError
from sure_ir.torch.lowering import lower
from sure_ir.torch.tensors import is_plain

aten = torch.ops.aten
_SEE_MEMORY = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize)
"""Their results depend on strides, which our tensors do not have."""
_SCATTERS = (
    aten.index_put,
    aten.scatter,
    aten.scatter_add,
    aten.scatter_reduce,
    aten.sort,
    aten.topk,
    aten.max_pool2d_with_indices_backward,
)
"""Naming them saves trying each operator of the many graphs that have one."""
_WRONG = {
    aten.upsample_nearest2d_backward: "where the scale is no whole number",
    aten.logcumsumexp: "where an exponential overflows",
}


def operator_of(node: fx.Node) -> fx.Node:
    """The node itself, or the one with several results from which it picks one."""
    picked = node.args[0] if node.target is operator.getitem else node
    assert isinstance(picked, fx.Node)
    return picked


def is_view(node: fx.Node) -> bool:
    target = operator_of(node).target
    return isinstance(target, torch._ops.OpOverload) and target.is_view


def has_effect(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def evident_obstacle(node: fx.Node) -> str | None:
    """What can be told without trying to compile the operator."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims"):
        return "it is not an ATen operator"
    if torch.Tag.nondeterministic_seeded in target.tags or has_effect(node):
        return "it draws random numbers, or has an effect"
    if target.overloadpacket in _SEE_MEMORY or target is aten.view.dtype:
        return "it depends on how its operand lies in memory"
    if target.overloadpacket in _SCATTERS:
        return "where it writes depends on data"
    if target.overloadpacket in _WRONG:
        return f"torch-mlir gets it wrong {_WRONG[target.overloadpacket]}"
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    if not all(isinstance(value, torch.Tensor) and is_plain(value) for value in values if value is not None):
        return "it works on something other than dense real tensors on the CPU"
    if not all(isinstance(extent, int) for value in values if value is not None for extent in value.shape):
        return "its shape depends on data"
    return None


def obstacle(node: fx.Node) -> str | None:
    """Why the operator cannot be compiled, found by compiling it alone."""
    return evident_obstacle(node) or _trial(_Operator(node))


class _Operator:
    """Equal for equal operators on equal types."""

    def __init__(self, node: fx.Node) -> None:
        picks = [user for user in node.users if user.target is operator.getitem]
        self.graph, self.inputs = subgraph([node, *picks], picks or [node])
        arguments = fx.map_arg((node.args, node.kwargs), lambda each: _type_of(each.meta["val"]))
        self._key = repr((node.target, arguments, [pick.args[1] for pick in picks]))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Operator) and self._key == other._key


def _type_of(value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: f"{tensor.dtype}{list(tensor.shape)}", value)


@lru_cache(maxsize=1024)
def _trial(alone: _Operator) -> str | None:
    try:
        lower(alone.graph, "trial", *names_for(alone.graph))
    except SureError as error:
        return error.diagnostic.message
    return None


def subgraph(
    nodes: Iterable[fx.Node], results: Sequence[fx.Node], first: Sequence[fx.Node] = ()
) -> tuple[fx.Graph, list[fx.Node]]:
    """The graph of `nodes`, which are in order, and its arguments: `first`, then all else that they need."""
    graph, nodes = fx.Graph(), list(nodes)
    own: Collection[fx.Node] = set(nodes)
    needed = [*first, *(each for node in nodes for each in node.all_input_nodes), *results]
    copies = {}
    for outer in dict.fromkeys(each for each in needed if each not in own):
        copies[outer] = graph.placeholder(outer.name)
        copies[outer].meta["val"] = outer.meta["val"]
    inputs = list(copies)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in results))
    return graph, inputs


def names_for(graph: fx.Graph) -> tuple[list[str], list[str]]:
    inputs, outputs = graph.find_nodes(op="placeholder"), pytree.tree_leaves(graph.output_node().args)
    return [f"X{n}" for n in range(len(inputs))], [f"Y{n}" for n in range(len(outputs))]
