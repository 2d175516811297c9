"""`--raise-linalg`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from sure_ir import limits
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.uniform_nests import LoopNest, uniform_system
from sure_ir.diagnostics import Diagnostic, SureError, remark
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import location_of, name_of
from sure_ir.dialects.sure import SystemOp
from sure_ir.dialects.sure.functions import MIXED
from sure_ir.passes.raise_linalg.folding import Folder
from sure_ir.passes.raise_linalg.loops import lean_system, with_reductions, without_divisions
from sure_ir.passes.raise_linalg.memory import with_preceding_fills
from sure_ir.passes.raise_linalg.operands import Operands
from sure_ir.passes.raise_linalg.replacement import Replacement, remove_unused
from sure_ir.passes.raise_linalg.softmax import expand_softmax
from sure_ir.passes.raise_linalg.structured import (
    CASTS,
    COLLAPSES,
    EXPANSIONS,
    is_computation,
    is_movement,
)


@dataclass(frozen=True)
class RaiseLinalg(ModulePass):
    """Replace each linalg op, named or generic, by a strictly uniform system.

    An operand that is reused travels through a pipeline, and a reduction is a chain that keeps the order of
    the op's loops. Fills, splats, constant pads and slices become part of the faces that read them. Dynamic
    extents become symbolic sizes. An op that cannot be raised stays, with a remark.

    `fuse=true` is for whole models. It gives a few systems in the lean form for each layer, with views,
    elementwise chains and epilogues folded in. `ordered=false` lets sums and products be taken in any order.
    """

    name = "raise-linalg"

    fuse: bool = False
    ordered: bool = True

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for refused, reason in self.raise_all(op):
            message = f"this '{name_of(refused)}' is not raised: {reason.message}"
            remark(message, location_of(refused), reason.hint)

    def raise_all(self, module: builtin.ModuleOp) -> list[tuple[Operation, Diagnostic]]:
        """Gives the ops that stay, each with the reason."""
        limits.allow_deep_expressions()
        for softmax in [op for op in module.walk() if name_of(op) == "linalg.softmax"]:
            expand_softmax(softmax)
        operands, refusals = Operands(), []
        folder = Folder(operands, self.fuse)
        if self.fuse:
            folder.find_tables(module.walk())
        # Readers go first, so that an op which they all fold in is gone before its turn.
        for op in reversed(list(module.walk())):
            try:
                if op.get_toplevel_object() is module and self._is_wanted(op):
                    self._raise(op, folder, operands)
            except SureError as error:
                refusals.append((op, error.diagnostic))
        return refusals[::-1]

    def _is_wanted(self, op: Operation) -> bool:
        """A view costs nothing where it is, so it becomes a copy only if a program needs one."""
        if not is_movement(op) or is_computation(op):
            is_program_copy = op.name == "memref.copy" and isinstance(op.parent_op(), func.FuncOp)
            return is_computation(op) or is_program_copy
        if op.name in CASTS or op.dialect_name() == "memref" or not isinstance(op.parent_op(), func.FuncOp):
            return False
        users = [use.operation for use in op.results[0].uses]
        if op.name in COLLAPSES + EXPANSIONS and not self.fuse:
            return any(isinstance(user, func.ReturnOp) for user in users)
        is_left = (user.name in CASTS + COLLAPSES + EXPANSIONS for user in users)
        return any(is_left) or any(isinstance(user, SystemOp | func.ReturnOp) for user in users)

    def _raise(self, op: Operation, folder: Folder, operands: Operands) -> None:
        if self.fuse and op.results and not any(result.first_use for result in op.results):
            folder.nest(op)
            return remove_unused(op.results)
        nest, fills = with_preceding_fills(op, folder.nest(op), operands)
        nest = folder.through_views(nest)
        is_empty = Affine() in nest.extents.values()
        parallel = with_reductions(nest) if self.fuse or is_empty else None
        nest = folder.folded(op, parallel or nest)
        is_lean = parallel is not None and self.fuse
        replacement = Replacement(op, without_divisions(nest) if is_lean else nest, operands, is_lean)
        if is_lean:
            system = lean_system(replacement.nest if self.ordered else _unordered(replacement.nest))
        else:
            system = replace(uniform_system(replacement.nest), ordered=self.ordered)
        check_system(system)
        return replacement.put(system, fills)


def require_raised(root: Operation) -> None:
    """Refuse what still has linalg ops, naming this pass only if it would get rid of them."""
    if (first := next(filter(is_computation, root.walk()), None)) is None:
        return
    module = root.get_toplevel_object()
    assert isinstance(module, builtin.ModuleOp)
    places = {location_of(op) for op in root.walk()}
    for refused, reason in RaiseLinalg().raise_all(module.clone()):
        if location_of(refused) in places:
            problem = f"this '{name_of(refused)}' cannot become a system: {reason.message}"
            raise SureError(problem, location_of(refused), MIXED)
    raise SureError(
        f"this '{name_of(first)}' is not a system", location_of(first), "apply --raise-linalg first"
    )


def _unordered(nest: LoopNest) -> LoopNest:
    def rule(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Reduce) or not ex.is_float(node.type):
            return node
        step = node.step
        is_nest = isinstance(step, ex.Reduce) and step.seed == node.accumulator and not step.ordered
        is_sum = (node.split_step() or ("",))[0] in ("add", "mul")
        return replace(node, ordered=False) if is_nest or is_sum else node

    return nest.with_roots(lambda root: ex.rewrite(root, rule))
