"""From the scalar ops in and around the body of a linalg op to an expression."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.analysis.uniform_nests import widened
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.arithmetic import read_arithmetic
from sure_ir.dialects.builtin import TYPES, name_of
from sure_ir.dialects.integers import DIMS, affine_of, integer_of
from sure_ir.passes.raise_linalg.sizes import Sizes

Condition = Callable[[ex.Expr, ex.Expr], ex.Expr]
"""An i1, as the choice that it makes between two values: expressions have no logical operators."""
_PURE = ("linalg.index", "linalg.yield", "affine.apply", "tensor.extract", *DIMS)
_FROM_INTEGER = ("arith.index_cast", "arith.sitofp", "arith.trunci")
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")
_NEGATIONS = {
    "ueq": "one",
    "ugt": "ole",
    "uge": "olt",
    "ult": "oge",
    "ule": "ogt",
    "une": "oeq",
    "uno": "ord",
    "true": "false",
}


def element_name(value_type: Attribute) -> str:
    """The element type of a number, or of a tensor or memref."""
    if isinstance(value_type, builtin.TensorType | builtin.MemRefType):
        value_type = value_type.element_type
    for name in ex.ELEMENT_BYTES:
        if TYPES[name] == value_type:
            return name
    raise SureError(f"it works on {value_type}", hint="a system holds f64, f32, bf16, f16 and i32")


def converted(value: ex.Expr, element: str) -> ex.Expr:
    """A constant is converted at once, so that an f64 literal does not make the system need f64."""
    if value.type == element:
        return value
    if isinstance(number := widened(value), ex.Const) and ex.is_float(element):
        return ex.convert(ex.constant(number.value, ex.computed_as(element)), element)
    return ex.convert(value, element)


class Scalars:
    """`read` gives an element of a tensor or memref, or with no subscripts a number made elsewhere."""

    def __init__(
        self,
        body: Block | None,
        arguments: Mapping[SSAValue, Callable[[], ex.Expr]],
        indices: Sequence[str],
        sizes: Sizes,
        read: Callable[[SSAValue, tuple[Affine, ...]], ex.Expr],
    ) -> None:
        self._body, self._arguments, self._indices = body, arguments, indices
        self._sizes, self._read = sizes, read
        self._values: dict[SSAValue, ex.Expr] = {}
        for op in body.ops if body else ():
            if op.dialect_name() not in ("arith", "math") and op.name not in _PURE:
                raise _unsupported(op)

    def value(self, value: SSAValue) -> ex.Expr:
        if value not in self._values:
            self._values[value] = self._arguments[value]() if value in self._arguments else self._build(value)
        return self._values[value]

    def _build(self, value: SSAValue) -> ex.Expr:
        element, op = element_name(value.type), value.owner
        if not isinstance(op, Operation):
            return self._read(value, ())
        try:
            return self._computed(op, element)
        except SureError:
            if op.parent is self._body:
                raise
            return self._read(value, ())

    def _computed(self, op: Operation, element: str) -> ex.Expr:
        if isinstance(op, tensor.ExtractOp):
            return self._read(op.tensor, tuple(map(self._affine, op.indices)))
        if op.dialect_name() not in ("arith", "math"):
            raise _unsupported(op)
        if op.name == "arith.select":
            then, otherwise = (widened(self.value(operand)) for operand in op.operands[1:])
            return converted(self._condition(op.operands[0])(then, otherwise), element)
        if op.name in ("arith.extui", "arith.uitofp") and op.operands[0].type == builtin.i1:
            one, zero = (ex.constant(n, ex.computed_as(element)) for n in (1, 0))
            return converted(self._condition(op.operands[0])(one, zero), element)
        if op.name in _FROM_INTEGER and op.operands[0].type != builtin.i32:
            return converted(self._integer(op.operands[0], ex.computed_as(element)), element)
        operands = [self.value(operand) for operand in op.operands]
        if op.name in ("arith.extf", "arith.truncf") and "roundingmode" not in op.properties:
            return converted(operands[0], element)
        if op.name in ("arith.maxnumf", "arith.minnumf"):
            return converted(_ignoring_nan(op.name[6:9], *map(widened, operands)), element)
        try:
            # An operation on 16-bit floats is one on f32, rounded.
            return converted(read_arithmetic(op, [*map(widened, operands)]), element)
        except VerifyException:
            raise _unsupported(op) from None

    def _affine(self, value: SSAValue) -> Affine:
        def leaf(value: SSAValue) -> Affine | None:
            if isinstance(op := value.owner, IndexOp) and op.parent is self._body:
                return Affine.of(self._indices[op.dim.value.data])
            return self._sizes.leaf(value)

        if (form := affine_of(value, leaf)) is None:
            raise SureError(f"it uses an {value.type} that is not affine in its loop indices and extents")
        return form

    def _integer(self, value: SSAValue, element: str) -> ex.Expr:
        form = self._affine(value)
        return ex.constant(form.constant, element) if form.is_constant else ex.IndexValue(form, type=element)

    def _condition(self, value: SSAValue) -> Condition:
        op = value.owner
        if (constant := integer_of(value)) is not None:
            return lambda then, otherwise: then if constant else otherwise
        if not isinstance(op, Operation):
            raise SureError("it takes an i1 from outside its body")
        if isinstance(op, arith.CmpfOp):
            left, right = (widened(self.value(operand)) for operand in op.operands)
            return _float_comparison(arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data], left, right)
        if isinstance(op, arith.CmpiOp) and op.predicate.value.data < len(_INTEGER_PREDICATES):
            predicate = _INTEGER_PREDICATES[op.predicate.value.data]
            if op.lhs.type == builtin.i32:
                return _comparison(predicate, self.value(op.lhs), self.value(op.rhs))
            # Rounding the difference to a float keeps its sign, where an i32 could wrap.
            difference = ex.IndexValue(self._affine(op.lhs) - self._affine(op.rhs), type="f32")
            return _comparison(predicate, difference, ex.constant(0, "f32"))
        if op.name not in ("arith.andi", "arith.ori", "arith.xori"):
            raise _unsupported(op)
        first, second = map(self._condition, op.operands)
        if op.name == "arith.xori":
            return lambda then, otherwise: first(second(otherwise, then), second(then, otherwise))
        return _both(first, second) if op.name == "arith.andi" else _either(first, second)


def _unsupported(op: Operation) -> SureError:
    return SureError(f"a system has no counterpart of this '{name_of(op)}' in its body")


def _comparison(name: str, left: ex.Expr, right: ex.Expr) -> Condition:
    return partial(ex.apply, "select", ex.apply(name, left, right))


def _both(first: Condition, second: Condition) -> Condition:
    return lambda then, otherwise: first(second(then, otherwise), otherwise)


def _either(first: Condition, second: Condition) -> Condition:
    return lambda then, otherwise: first(then, second(then, otherwise))


def _float_comparison(name: str, left: ex.Expr, right: ex.Expr) -> Condition:
    if name in _NEGATIONS:
        ordered = _float_comparison(_NEGATIONS[name], left, right)
        return lambda then, otherwise: ordered(otherwise, then)
    if name == "one":
        return _either(_comparison("lt", left, right), _comparison("gt", left, right))
    if name == "ord":
        return _both(_comparison("eq", left, left), _comparison("eq", right, right))
    return (lambda then, otherwise: otherwise) if name == "false" else _comparison(name[1:], left, right)


def _ignoring_nan(name: str, left: ex.Expr, right: ex.Expr) -> ex.Expr:
    unless_right = _comparison("ne", right, right)(left, ex.apply(name, left, right))
    return _comparison("ne", left, left)(right, unless_right)
