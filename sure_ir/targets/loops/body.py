"""From the right side of an equation to arith, math and loop ops."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith, builtin, cf
from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.arithmetic import arithmetic_ops, integer_comparison
from sure_ir.dialects.builtin import TYPES, named
from sure_ir.dialects.elementary import is_elementary, written_out
from sure_ir.targets.loops.builder import INDEX, Builder, Values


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
            ops = arithmetic_ops(node.op, operands, node.operands[-1].type, node.type, self._flags)
            return [self.builder.value(op) for op in ops][-1]
        if isinstance(node, ex.Lookup):
            return self._lookup(node)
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

    def _lookup(self, node: ex.Lookup) -> SSAValue:
        builder, node = self.builder, node.renamed(self.builder.fresh(f"{node.axis}'"))
        key = builder.value(arith.IndexCastOp(self.value(node.key), INDEX))
        bounds = ("ge", builder.constant(0)), ("lt", builder.index(node.extent))
        sides = [builder.value(integer_comparison(name, key, bound)) for name, bound in bounds]
        inside = builder.value(arith.AndIOp(sides[0], sides[1]))

        def read() -> Values:
            builder.bind(node.axis, key, [node.extent])
            return [self.value(node.body)]

        if node.fill is None:
            builder.add(cf.AssertOp(inside, builtin.StringAttr(node.failure)))
        return builder.branch(inside, read, self._arm(node.fill or ex.Const(0, type=node.type)))[0]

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

    A conversion to an integer saturates and takes NaN to 0. Any integer divides, and is a count to shift by.
    Unless `in_f64` is false, a transcendental function is computed in f64, and one that the language
    defines by arithmetic is written out.
    """

    def spell_out(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Apply):
            return node
        if in_f64 and node.op in ex.TRANSCENDENTALS and node.type != "f64":
            wide = (ex.convert(operand, "f64") for operand in node.operands)
            return ex.convert(ex.apply(node.op, *wide), node.type)
        if in_f64 and is_elementary(node.op, node.type):
            return written_out(node.op, *node.operands)
        if node.op in ex.INTEGER_DIVISIONS:
            return _total_division(node.op, *node.operands)
        if node.op in ex.SHIFTS:
            value, count = node.operands
            return ex.apply(
                node.op, value, ex.apply("and", count, ex.constant(int(node.type[1:]) - 1, node.type))
            )
        if node.op == "convert" and ex.is_float(node.operands[0].type) and not ex.is_float(node.type):
            return _saturated(node)
        return node

    return ex.rewrite(root, spell_out)


def _total_division(op: str, numerator: ex.Expr, divisor: ex.Expr) -> ex.Expr:
    """A processor traps on a divisor of 0, and on the least integer over -1."""
    if isinstance(divisor, ex.Const) and divisor.value not in (0, -1):
        return ex.apply(op, numerator, divisor)
    minus_one, zero, one = (ex.constant(number, divisor.type) for number in (-1, 0, 1))
    traps = ex.apply("or", ex.apply("eq", divisor, zero), ex.apply("eq", divisor, minus_one))
    rounding = "quot" if op in ("quot", "rem") else "floordiv"
    usual = ex.apply(rounding, numerator, ex.apply("select", traps, one, divisor))
    quotient = ex.apply("select", traps, ex.apply("mul", numerator, divisor), usual)
    return quotient if op == rounding else ex.apply("sub", numerator, ex.apply("mul", quotient, divisor))


def _saturated(conversion: ex.Apply) -> ex.Expr:
    (real,), (least, greatest) = conversion.operands, ex.integer_range(conversion.type)
    result: ex.Expr = conversion
    for comparison, other, number in (
        ("ge", ex.constant(greatest + 1, real.type), greatest),
        ("le", ex.constant(least, real.type), least),
        ("ne", real, 0),
    ):
        result = ex.apply(
            "select", ex.apply(comparison, real, other), ex.constant(number, result.type), result
        )
    return result
