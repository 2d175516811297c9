"""`--differentiate`: the reverse-mode gradient of a function, as recurrences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.analysis.dependences import effort
from sure_ir.diagnostics import UsageError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Function
from sure_ir.dialects.sure import build_module, read_function
from sure_ir.passes.base import system_ops
from sure_ir.passes.differentiate.adjoints import adjoint_system
from sure_ir.passes.differentiate.flattening import flatten
from sure_ir.passes.differentiate.reuse import reading_outputs
from sure_ir.passes.lean import make_lean
from sure_ir.passes.single_assignment import single_assignment


@dataclass(frozen=True)
class Differentiate(ModulePass):
    """Replace each function of systems by its gradient with respect to the inputs `wrt`, in the lean form.

    The new function takes the inputs, then `dY` for each float output `Y`, and gives `dA` for each `A` in
    `wrt`, which by default is every float input. It computes again what it needs of the forward values.
    Where `max` or `min` meets a tie, the first operand gets the whole gradient.

    With `with-outputs=true` it also takes each float output, after all `dY`, and reads it where it can.
    """

    name = "differentiate"

    wrt: tuple[str, ...] | None = None
    with_outputs: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for old in [child for child in op.walk() if isinstance(child, FuncOp) and system_ops(child)]:
            block = build_module(gradient(read_function(old), self.wrt, self.with_outputs)).body.block
            Rewriter.replace_op(old, block.detach_op(next(iter(block.ops))))


def gradient(function: Function, wrt: Sequence[str] | None = None, with_outputs: bool = False) -> Function:
    forward = single_assignment(replace(function, systems=tuple(map(make_lean, function.systems))))
    wrt = _checked(forward, wrt)
    with effort("differentiate", forward.systems[0]):
        flat, results = flatten(forward)
    with effort("differentiate", flat):
        system = adjoint_system(flat, results, wrt)
        system = reading_outputs(system, flat, results) if with_outputs else system
    passed = [tensor.name for tensor in system.inputs if tensor.name not in function.constants]
    return replace(
        function,
        systems=(make_lean(system),),
        inputs=(*passed, *function.constants),
        outputs=tuple(tensor.name for tensor in system.outputs),
        keeps_parameters=False,
    )


def _checked(function: Function, wrt: Sequence[str] | None) -> tuple[str, ...]:
    location, tensors = function.systems[0].location, function.tensors
    if not any(ex.is_float(tensors[name].element) for name in function.outputs):
        raise UsageError(f"'{function.name}' has no float output, so it has no gradient", location)
    floats = [name for name in function.inputs if ex.is_float(tensors[name].element)]
    listing = f"the float inputs are {', '.join(floats)}" if floats else "the program has no float input"
    wrt = tuple(name for name in floats if name not in function.constants) if wrt is None else tuple(wrt)
    if not wrt:
        raise UsageError("there is no input to differentiate by", location, listing)
    for name in wrt:
        if name not in function.inputs:
            raise UsageError(f"'{name}' in wrt is not an input", location, suggest(name, floats) or listing)
        if name not in floats:
            raise UsageError(f"'{name}' holds integers, so it has no gradient", location, listing)
        if wrt.count(name) > 1:
            raise UsageError(f"'{name}' is in wrt twice", location)
    return wrt
