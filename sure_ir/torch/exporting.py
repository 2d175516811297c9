"""A whole model as one program."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from sure_ir.api import Program
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.builtin import identifier
from sure_ir.torch.decompositions import decompositions
from sure_ir.torch.graphs import evident_obstacle, obstacle, subgraph
from sure_ir.torch.lowering import lower
from sure_ir.torch.tensors import is_plain, to_array

_log = logging.getLogger("sure_ir.torch")
_CHECKS = (torch.ops.aten._assert_tensor_metadata.default,)
"""These look only at types and shapes, which the examples have passed."""


def export(model: torch.nn.Module, *examples: Any, **named_examples: Any) -> Program:
    """The program that computes `model(*examples, **named_examples)` for tensors of the same shapes.

    Its inputs are the tensors among the examples, under the names that `forward` has for them. It holds a
    copy of the weights as its `constants`. Outputs are named by their keys if the model gives a mapping,
    and otherwise `Y`, or `Y0`, `Y1` and so on.
    """
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"expected a torch.nn.Module, not {type(model).__name__}")
    with torch.no_grad(), model.register_forward_hook(_only_tensors):
        exported = torch.export.export(model, examples, named_examples).run_decompositions(decompositions())
    signature, graph = exported.graph_signature, exported.graph
    for spec in signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            raise UsageError(
                f"the model changes '{spec.target}' when it runs, which a program cannot do",
                hint='call model.eval() first, or use torch.compile(model, backend="sure")',
            )
    for check in [node for node in graph.nodes if node.target in _CHECKS]:
        graph.erase_node(check)
    graph.eliminate_dead_code()
    specs = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    given = [
        n for n, spec in specs.items() if spec.kind is InputKind.USER_INPUT and torch.is_tensor(n.meta["val"])
    ]
    weights = _distinct_weights(specs, {**exported.state_dict, **exported.constants})
    returned = pytree.tree_unflatten(graph.output_node().args[0], exported.call_spec.out_spec)
    results = [(path, n) for path, n in pytree.tree_leaves_with_path(returned) if isinstance(n, fx.Node)]
    calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    if not results or not all(is_plain(node.meta["val"]) for node in (*given, *weights)):
        raise UsageError("a model must take and give dense real tensors on the CPU")
    part, _ = subgraph(calls, [node for _, node in results], [*given, *weights])
    names = _distinct(
        [
            *(node.name for node in given),
            *(str(specs[node].target) for node in weights),
            *(_output_name(path) for path, _ in results),
        ]
    )
    inputs, outputs = names[: -len(results)], names[-len(results) :]
    try:
        _refuse_any(calls, evident_obstacle)
        function = lower(part, identifier(type(model).__name__), inputs, outputs)
    except SureError:
        _refuse_any(calls, obstacle)
        raise
    copies = (np.array(to_array(tensor), order="C").reshape(-1) for tensor in weights.values())
    held = dict(zip(inputs[len(given) :], copies, strict=True))
    return Program(replace(function, constants={**held, **function.constants}))


def _only_tensors(model: torch.nn.Module, _: Any, results: Any) -> Any:
    """torch.export refuses a result of a class that it does not know, such as a cache of keys and values."""

    def kept(path: Sequence[Any], leaf: Any) -> Any:
        if leaf is not None and not torch.is_tensor(leaf):
            _log.warning("sure-ir: the result '%s' is not a tensor, and is left out", _output_name(path))
        return leaf if torch.is_tensor(leaf) else None

    return pytree.tree_map_with_path(kept, results)


def _distinct_weights(specs: dict[fx.Node, Any], state: dict[str, Any]) -> dict[fx.Node, torch.Tensor]:
    """Those that are used. Tied weights become one."""
    first: dict[tuple[Any, ...], fx.Node] = {}
    for node, spec in specs.items():
        if spec.kind is not InputKind.USER_INPUT and node.users:
            tensor = state[spec.target]
            same = first.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype), node)
            node.replace_all_uses_with(same)
    return {node: state[specs[node].target] for node in first.values()}


def _refuse_any(calls: Iterable[fx.Node], obstacle_of: Any) -> None:
    operators = (node for node in calls if node.target is not operator.getitem)
    if reasons := {str(node.target): why for node in operators if (why := obstacle_of(node))}:
        raise SureError(
            "the model cannot become one program: "
            + "; ".join(f"{name}: {why}" for name, why in reasons.items()),
            hint='torch.compile(model, backend="sure") leaves such operators to torch',
        ) from None


def _output_name(path: Sequence[Any]) -> str:
    steps = [str(getattr(step, "key", getattr(step, "name", getattr(step, "idx", "")))) for step in path]
    return "_".join(steps) if steps and not steps[0].isdigit() else "Y" + "_".join(steps)


def _distinct(wanted: Iterable[str]) -> list[str]:
    names: list[str] = []
    for name in wanted:
        names.append(fresh_name(identifier(name), names))
    return names
