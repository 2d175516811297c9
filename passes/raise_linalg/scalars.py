"""From the scalar ops in and around the body of a linalg op to an expression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, builtin
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.analysis.uniform_nests import widened
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.arithmetic import read_arithmetic
from sure_ir.dialects.builtin import name_of
from sure_ir.dialects.integers import DIMS, affine_of, integer_of, producer
from sure_ir.passes.raise_linalg import composites
from sure_ir.passes.raise_linalg.indexing import condition_of, is_modest
from sure_ir.passes.raise_linalg.operands import Operands, element_name

_ELEMENTS = ("tensor.extract", "memref.load")
_YIELDS = ("linalg.yield", "tensor.yield", "tm_tensor.yield", "scf.yield")
_PURE = ("linalg.index", "affine.apply", "scf.if", *_ELEMENTS, *_YIELDS, *DIMS)
_CASTS = ("arith.extf", "arith.truncf", "arith.index_cast")
_CONVERSIONS = ("arith.extsi", "arith.extui", "arith.trunci", "arith.sitofp", "arith.uitofp", "arith.fptosi")


def converted(value: ex.Expr, element: str) -> ex.Expr:
    """A constant is converted at once, so that an f64 literal does not make the system need f64."""
    if value.type == element:
        return value
    if isinstance(number := widened(value), ex.Const) and ex.is_float(element):
        return ex.convert(ex.constant(number.value, ex.computed_as(element)), element)
    return ex.convert(value, element)


class Scalars:
    """`arguments` gives the values of the arguments of `body`, and `indices` the names of the loops."""

    def __init__(
        self,
        body: Block | None,
        arguments: Mapping[SSAValue, ex.Expr],
        indices: Sequence[str],
        operands: Operands,
    ) -> None:
        self._body, self._indices, self._operands = body, indices, operands
        self._values = dict(arguments)
        self._inside = set(body.walk()) if body else set()
        for op in body.walk() if body else ():
            if op.name == "cf.assert":
                self._check_needless(op)
            elif name_of(op).partition(".")[0] not in ("arith", "math") and name_of(op) not in _PURE:
                raise _unsupported(op)

    def value(self, value: SSAValue) -> ex.Expr:
        if value not in self._values:
            self._values[value] = self._build(value)
        return self._values[value]

    def _build(self, value: SSAValue) -> ex.Expr:
        if (form := affine_of(value, self._leaf)) is not None and (form.is_constant or is_modest(form)):
            return ex.constant(form.constant, "i64") if form.is_constant else ex.IndexValue(form, type="i64")
        op = value.owner
        try:
            if isinstance(op, Operation) and (op in self._inside or op.name != "memref.load"):
                return self._computed(op, value)
        except SureError:
            if op in self._inside:
                raise
        # A system has no scalar operands, so a number from elsewhere goes in as a tensor of rank 0.
        if value.type == builtin.IndexType():
            raise SureError("it takes an index from outside that is not an extent")
        number = self._operands.input(value)
        return ex.Read(number.name, (), type=number.element)

    def _leaf(self, value: SSAValue) -> Affine | None:
        if isinstance(op := value.owner, IndexOp) and op in self._inside:
            return Affine.of(self._indices[op.dim.value.data])
        given = self._values.get(value)
        return given.index if isinstance(given, ex.IndexValue) else self._operands.sizes.leaf(value)

    def _computed(self, op: Operation, result: SSAValue) -> ex.Expr:
        name, element = name_of(op), element_name(result.type)
        if name in _ELEMENTS:
            subscripts = [affine_of(index, self._leaf) or self.value(index) for index in op.operands[1:]]
            return self._operands.read(op.operands[0], subscripts, op)
        if name == "scf.if" and op in self._inside:
            return self._branch(op, op.results.index(result))
        if (
            not name.startswith(("arith.", "math."))
            or len(op.results) != 1
            or "roundingmode" in op.properties
        ):
            raise _unsupported(op)
        operands = [self.value(operand) for operand in op.operands]
        try:
            return converted(_arithmetic(op, operands, element), element)
        except VerifyException:
            raise _unsupported(op) from None

    def _branch(self, op: Operation, position: int) -> ex.Expr:
        test = self.value(op.operands[0])
        then, otherwise = (self.value(list(region.ops)[-1].operands[position]) for region in op.regions)
        if (condition := condition_of(test)) is not None:
            return ex.choose(condition, then, otherwise)
        if any(name_of(inner) in _ELEMENTS for inner in op.walk()):
            raise SureError("its body reads an element under a condition that is not affine")
        return converted(composites.select(test, widened(then), widened(otherwise)), then.type)

    def _check_needless(self, assertion: Operation) -> None:
        """A kernel checks the subscripts that come from data itself, and a float may be divided by 0."""
        test = assertion.operands[0].owner
        if integer_of(assertion.operands[0]):
            return
        if isinstance(test, arith.CmpfOp) and _predicate(test) in ("one", "une"):
            divisors = {op.operands[1] for op in self._inside if op.name == "arith.divf"}
            if test.lhs in divisors and widened(self.value(test.rhs)) == ex.constant(
                0, _computed_as(test.rhs)
            ):
                return
        if isinstance(test, arith.CmpiOp) and (bound := affine_of(test.rhs, self._leaf)) is not None:
            for read in (op for op in self._inside if op.name in _ELEMENTS):
                for axis, index in enumerate(read.operands[1:]):
                    extent = self._operands.sizes.extent(read.operands[0], axis)
                    is_range = (_predicate(test), bound) in (("sge", Affine()), ("slt", extent))
                    if is_range and _uncast(index) is _uncast(test.lhs):
                        return
        raise SureError("its body asserts something other than that a subscript is in range")


def _arithmetic(op: Operation, operands: list[ex.Expr], element: str) -> ex.Expr:
    """The result may be left in a wider type. An operation on 16-bit floats is one on f32, rounded."""
    name = name_of(op)
    if name in _CASTS:
        return _signed(operands[0]) if operands[0].type == "i1" else operands[0]
    if name == "arith.fptoui":
        return composites.float_to_unsigned(widened(operands[0]))
    if name == "arith.index_castui":
        return composites.unsigned(operands[0], _width(operands[0]))
    if name == "arith.uitofp" and operands[0].type == "i64":
        return composites.unsigned_to_float(operands[0], ex.computed_as(element))
    if name in _CONVERSIONS or not operands:
        return read_arithmetic(op, operands)
    if name == "arith.select":
        return composites.select(operands[0], *(v if v.type == "i1" else widened(v) for v in operands[1:]))
    if element == "i1" and name in ("arith.andi", "arith.ori", "arith.xori"):
        return read_arithmetic(op, operands)
    wide = [_signed(value) if value.type == "i1" else widened(value) for value in operands]
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        compare = composites.compare_floats if isinstance(op, arith.CmpfOp) else composites.compare_integers
        return compare(_predicate(op), *wide)
    if name in composites.COMPOSITES:
        result = composites.COMPOSITES[name](*wide, width=_width(operands[0]))
    else:
        result = read_arithmetic(op, wide)
    is_last_bit = element == "i1" != result.type
    return ex.apply("and", result, ex.constant(1, result.type)) if is_last_bit else result


def _signed(bit: ex.Expr) -> ex.Expr:
    return ex.apply("select", bit, ex.constant(-1, "i32"), ex.constant(0, "i32"))


def _width(value: ex.Expr) -> int:
    return 1 if value.type == "i1" else 8 * ex.ELEMENT_BYTES[value.type]


def _computed_as(value: SSAValue) -> str:
    return ex.computed_as(element_name(value.type))


def _predicate(op: arith.CmpfOp | arith.CmpiOp) -> str:
    names = (
        arith.CMPF_COMPARISON_OPERATIONS if isinstance(op, arith.CmpfOp) else arith.CMPI_COMPARISON_OPERATIONS
    )
    return names[op.predicate.value.data]


def _uncast(value: SSAValue) -> SSAValue:
    while op := producer(value, "arith.index_cast", "arith.extsi"):
        value = op.operands[0]
    return value


def _unsupported(op: Operation) -> SureError:
    return SureError(f"a system has no counterpart of this '{name_of(op)}' in its body")
