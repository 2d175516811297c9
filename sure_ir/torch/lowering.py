"""From a graph of ATen operators to a function of systems, by way of torch-mlir's linalg.

Weights are arguments of the graph, so the text that passes between the two stays small.
"""

from __future__ import annotations

import faulthandler
import os
import signal
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import fx
from torch.utils import _pytree as pytree
from xdsl.dialects.func import FuncOp

from sure_ir.diagnostics import Source, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.builtin import name_of
from sure_ir.dialects.model import Function, System, Tensor
from sure_ir.dialects.sure import read_function
from sure_ir.dialects.sure.renaming import with_tensor_names
from sure_ir.dialects.text import new_context, parse_mlir
from sure_ir.driver.isolation import in_child
from sure_ir.passes.raise_linalg import RaiseLinalg
from sure_ir.torch.tensors import ELEMENTS
from sure_ir.torch.widening import widened

_PIPELINES = (
    "torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline"
)
_LEAST_SECONDS, _SECONDS_FOR_A_NODE = 5, 0.1
"""Of the processor, after which torch-mlir is taken to be in an endless loop."""


def lower(graph: fx.Graph, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> Function:
    """The graph takes and gives only tensors, of fixed shapes. `inputs` and `outputs` name them."""
    module = parse_mlir(Source(f"<{name} in linalg>", linalg_text(widened(graph))), new_context())
    for refused, reason in RaiseLinalg(fuse=True, ordered=False).raise_all(module):
        raise SureError(f"its '{name_of(refused)}' cannot become a system: {reason.message}")
    (main,) = (op for op in module.ops if isinstance(op, FuncOp))
    function = read_function(main)
    values = [
        node.meta["val"]
        for node in (*graph.find_nodes(op="placeholder"), *pytree.tree_leaves(graph.output_node().args))
    ]
    passed = [name for name in function.inputs if name not in function.constants] + list(function.outputs)
    if len(passed) != len(values):
        raise SureError("it writes to one of its arguments")
    names = dict(zip(passed, (*inputs, *outputs), strict=True))
    unsigned = {names[old] for old, value in zip(passed, values, strict=True) if value.dtype is torch.uint8}
    for old, value in zip(passed, values, strict=True):
        tensor = function.tensors[old]
        if (tuple(map(int, tensor.extents)), tensor.element) != (
            value.shape,
            ELEMENTS[value.dtype].replace("u", "i"),
        ):
            raise SureError(f"torch-mlir gives '{names[old]}' another type than torch does")
    taken = {*names.values()}
    fresh = (each for n in range(len(function.tensors) + len(taken)) if (each := f"t{n}") not in taken)
    names |= {old: next(fresh) for old in function.tensors if old not in names}
    return Function(
        name,
        tuple(
            _with_unsigned(with_tensor_names(system, names, None), unsigned) for system in function.systems
        ),
        tuple(names[old] for old in function.inputs),
        tuple(outputs),
        constants={names[old]: buffer for old, buffer in function.constants.items()},
    )


def linalg_text(graph: fx.Graph) -> str:
    from torch_mlir import ir, passmanager
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras.fx_importer import FxImporter

    parent = os.getpid()

    def convert() -> str:
        if os.getpid() != parent:
            faulthandler.disable()
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, _LEAST_SECONDS + _SECONDS_FOR_A_NODE * len(graph.nodes))
        context = ir.Context()
        context.enable_multithreading(False)
        torch_dialect.register_dialect(context)
        importer = FxImporter(context=context)
        try:
            importer.import_stateless_graph(graph)
            passes = passmanager.PassManager.parse(f"builtin.module({_PIPELINES})", context)
            passes.run(importer.module.operation)
        except Exception as error:
            # The importer reports what it lacks with any kind of exception.
            lines = (line for line in str(error).splitlines() if not line.startswith("Failure while"))
            reason = next(lines, type(error).__name__).removeprefix("error: unknown: ")[:200]
            detail = "" if reason.startswith("failed to legalize") else f": {reason}"
            raise SureError(f"torch-mlir cannot lower it{detail}") from None
        return str(importer.module)

    # torch-mlir aborts or never ends on some operators, and must not take the user's process with it.
    return in_child(convert, SureError("torch-mlir crashes on it"))


def _with_unsigned(system: System, unsigned: set[str]) -> System:
    """linalg has only signless bytes, but callers pass and expect `uint8`."""
    if unsigned.isdisjoint(system.tensors):
        return system

    def retyped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(replace(each, element="u8") if each.name in unsigned else each for each in tensors)

    def rule(node: ex.Expr) -> ex.Expr:
        is_unsigned = isinstance(node, ex.Read) and node.source in unsigned
        return ex.convert(replace(node, type="u8"), "i8") if is_unsigned else node

    definitions = []
    for definition in system.definitions:
        body = ex.rewrite(definition.body, rule)
        is_stored = definition.is_output and definition.target in unsigned
        definitions.append(replace(definition, body=ex.convert(body, "u8") if is_stored else body))
    return replace(
        system, inputs=retyped(system.inputs), outputs=retyped(system.outputs), definitions=tuple(definitions)
    )
