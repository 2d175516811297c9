"""The back end of `torch.compile(model, backend="sure")`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from sure_ir.api import Program
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.torch.decompositions import decompositions
from sure_ir.torch.graphs import (
    evident_obstacle,
    has_effect,
    is_view,
    names_for,
    obstacle,
    operator_of,
    subgraph,
)
from sure_ir.torch.lowering import lower
from sure_ir.torch.tensors import to_array, to_tensor

_log = logging.getLogger("sure_ir.torch")
_OPTIONS = ("fast_math", "threads")
Runner = Callable[..., Any]


def compile_graph(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Runner:
    """`options` may set `fast_math` and `threads`. torch's `mode` changes nothing."""
    for name in options or {}:
        if name not in _OPTIONS:
            raise UsageError(
                f"the back end has no option '{name}'", hint=f"its options are {', '.join(_OPTIONS)}"
            )
    # AOTAutograd takes out mutation and aliasing, and derives the backward graph, which we compile too.
    compiler = partial(_for_each_shape, {"fast_math": True, **(options or {})})
    return aot_autograd(fw_compiler=compiler)(graph, examples)


def _for_each_shape(options: Mapping[str, Any], graph: fx.GraphModule, _: Sequence[Any]) -> Runner:
    """Code for fixed shapes is faster, and it is ready for every operator."""
    compiled: dict[tuple[Any, ...], Runner] = {}

    def run(arguments: list[Any]) -> Any:
        threads = torch.get_num_threads()
        key = (threads, *[(a.shape, a.stride()) if isinstance(a, torch.Tensor) else a for a in arguments])
        if key not in compiled:
            compiled[key] = _specialized(graph, arguments, {"threads": threads, **options})
        return compiled[key](*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _specialized(graph: fx.GraphModule, arguments: Sequence[Any], options: Mapping[str, Any]) -> Runner:
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    fakes = [
        mode.from_tensor(a.detach(), static_shapes=True) if isinstance(a, torch.Tensor) else a
        for a in arguments
    ]
    try:
        with mode, torch.no_grad(), torch.autocast("cpu", enabled=False):
            traced = make_fx(graph, decompositions())(*fakes)
            # Some decompositions work in place.
            if any(map(has_effect, traced.graph.nodes)):
                traced = make_fx(torch.func.functionalize(traced), decompositions())(*fakes)
    except Exception as error:
        # Decompositions refuse with any kind of exception. If the fault is the caller's, torch now says so.
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        _log.warning("sure-ir: this graph runs in torch, as it cannot be traced at fixed shapes (%s)", reason)
        return graph
    traced.graph.eliminate_dead_code()
    # Trying each operator alone is slow, so that waits until the whole has failed.
    for obstacle_of in (evident_obstacle, obstacle):
        try:
            reasons = _put_kernels(traced, obstacle_of, options)
        except UsageError:
            raise
        except SureError as error:
            failure = error.diagnostic.message
            continue
        if reasons:
            listed = "; ".join(f"{name} ({reason})" for name, reason in reasons.items())
            _log.warning("sure-ir: these operators run in torch: %s", listed)
        return traced.forward
    _log.warning("sure-ir: this graph runs in torch, as it does not compile (%s)", failure)
    return graph


def _put_kernels(
    module: fx.GraphModule, obstacle_of: Callable[[fx.Node], str | None], options: Mapping[str, Any]
) -> dict[str, str]:
    """Replace all that can be compiled by calls of kernels. Gives the other operators, with reasons."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    reasons = {node: why for node in calls if operator_of(node) is node and (why := obstacle_of(node))}
    ours = {node for node in calls if operator_of(node) not in reasons}
    # A view is free on both sides, so it is repeated wherever it is needed. Results then alias as in torch.
    views = {node for node in ours if is_view(node)}
    rounds = _rounds(module.graph, ours - views, views)
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()

    def in_torch(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, in_torch)
        return copies[node]

    for position, nodes in enumerate(rounds):
        if position % 2 == 0:
            for node in nodes:
                in_torch(node)
        elif results := [node for node in nodes if _is_used_outside(node, set(nodes), views)]:
            part, inputs = subgraph(_with_views(nodes, views), results)
            call = graph.call_function(_kernel(part, results, options), tuple(map(in_torch, inputs)))
            copies |= {node: fx.Proxy(call)[n].node for n, node in enumerate(results)}  # type: ignore[index]
    in_torch(module.graph.output_node())
    module.graph = graph
    return {str(node.target): why for node, why in reasons.items()}


def _rounds(graph: fx.Graph, ours: set[fx.Node], views: set[fx.Node]) -> list[list[fx.Node]]:
    """torch has the even rounds and we the odd. torch's operators keep their order, as some draw numbers."""
    round_of: dict[fx.Node, int] = {}
    rounds: list[list[fx.Node]] = []
    latest = 0
    for node in (node for node in graph.nodes if node.op != "output"):
        ready = max((round_of[each] for each in node.all_input_nodes), default=0)
        if node in ours:
            ready |= 1
        elif node not in views and node.op == "call_function":
            ready = latest = max(latest, ready + ready % 2)
        round_of[node] = ready
        rounds += [[] for _ in range(len(rounds), ready + 1)]
        rounds[ready] += [] if node in views else [node]
    return rounds


def _is_used_outside(node: fx.Node, inside: set[fx.Node], views: set[fx.Node]) -> bool:
    return any(
        _is_used_outside(user, inside, views) if user in views else user not in inside for user in node.users
    )


def _with_views(nodes: Sequence[fx.Node], views: set[fx.Node]) -> list[fx.Node]:
    needed, pending = set(nodes), list(nodes)
    while pending:
        found = {each for each in pending.pop().all_input_nodes if each in views} - needed
        needed |= found
        pending += found
    return [node for node in nodes[0].graph.nodes if node in needed]


def _kernel(graph: fx.Graph, results: Sequence[fx.Node], options: Mapping[str, Any]) -> Runner:
    kernel = Program(lower(graph, "model", *names_for(graph))).compile(**options)
    values = [node.meta["val"] for node in results]
    strides = [None if y.is_contiguous() and y.numel() else y.stride() for y in values]

    def sure_kernel(*tensors: torch.Tensor) -> list[torch.Tensor]:
        try:
            outputs = map(to_tensor, kernel(*map(to_array, tensors)).values())
        except SureError:
            # torch words a subscript out of range better, and callers may catch its IndexError.
            fx.GraphModule({}, graph)(*tensors)
            raise
        # The views that torch takes of a result count on the strides that it would have given it.
        return [
            y if s is None else y.new_empty_strided(y.shape, s).copy_(y)
            for y, s in zip(outputs, strides, strict=True)
        ]

    return sure_kernel
