"""From the right side of an equation to arith, math and loop ops."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith, builtin
from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.arithmetic import arithmetic_op
from sure_ir.dialects.builtin import TYPES, named
from sure_ir.targets.loops.builder import Builder, Values


class Body:
    """Builds expressions whose free names are bound in `builder`. `load` builds a tap or a read.

    Equal expressions are built once, loads too, so take a new Body after a store.
    """

    def __init__(
        self,
        builder: Builder,
        load: Callable[[ex.Access], SSAValue],
        flags: arith.FastMathFlagsAttr | None = None,
    ) -> None:
        self.builder = builder
        self._load = load
        self._flags = flags

    def value(self, node: ex.Expr) -> SSAValue:
        return self.builder.once((self, node), lambda: self.build(node))

    def assume(self, node: ex.Expr, value: SSAValue) -> None:
        """Take `value` for `node` until the end of the current block."""
        self.builder.once((self, node), lambda: value)

    def build(self, node: ex.Expr) -> SSAValue:
        if isinstance(node, ex.Const):
            return self.builder.constant(node)
        if isinstance(node, ex.Access):
            return self._load(node)
        if isinstance(node, ex.IndexValue):
            return self._index_value(node)
        if isinstance(node, ex.Apply):
            operands = [self.value(operand) for operand in node.operands]
            op = arithmetic_op(node.op, operands, node.operands[-1].type, node.type, self._flags)
            return self.builder.value(op)
        if isinstance(node, ex.If):
            return self.builder.branch(node.condition, self._arm(node.then), self._arm(node.otherwise))[0]
        assert isinstance(node, ex.Reduce), node
        return self._reduce(node)

    def _arm(self, node: ex.Expr) -> Callable[[], Values]:
        return lambda: [self.value(node)]

    def _index_value(self, node: ex.IndexValue) -> SSAValue:
        builder, index = self.builder, self.builder.index(node.index)
        if not ex.is_float(node.type):
            return builder.value(arith.IndexCastOp(index, TYPES[node.type]))
        integer = builder.value(arith.IndexCastOp(index, builtin.i64))
        return builder.value(arith.SIToFPOp.create(operands=[integer], result_types=[TYPES[node.type]]))

    def _reduce(self, node: ex.Reduce) -> SSAValue:
        seed = self.value(node.seed)
        if self.builder.fresh(node.axis) != node.axis:
            node = node.renamed(self.builder.fresh(node.axis))
        with self.builder.loop(node.axis, node.starts, node.stops, carried=[seed]) as carried:
            self.assume(node.accumulator, named(carried.values[0], "acc"))
            carried.values = [self.value(node.step)]
        return carried.values[0]


def with_explicit_numerics(root: ex.Expr, in_f64: bool = True) -> ex.Expr:
    """Spell out what the language defines and MLIR leaves open.

    A conversion to i32 saturates and takes NaN to 0. A transcendental function is computed in f64,
    unless `in_f64` is false.
    """

    def spell_out(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Apply):
            return node
        if in_f64 and node.op in ex.TRANSCENDENTALS and node.type != "f64":
            wide = (ex.convert(operand, "f64") for operand in node.operands)
            return ex.convert(ex.apply(node.op, *wide), node.type)
        if node.op != "convert" or node.type != "i32":
            return node
        (real,) = node.operands
        for comparison, other, result in (
            ("ge", ex.constant(2**31, real.type), 2**31 - 1),
            ("le", ex.constant(-(2**31), real.type), -(2**31)),
            ("ne", real, 0),
        ):
            node = ex.apply("select", ex.apply(comparison, real, other), ex.constant(result, "i32"), node)
        return node

    return ex.rewrite(root, spell_out)
