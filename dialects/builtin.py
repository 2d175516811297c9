"""Between our plain values and builtin attributes: types, locations, affine maps and sets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, ArrayAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineConstraintExpr,
    AffineConstraintKind,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSet,
    AffineSymExpr,
)
from xdsl.utils.exceptions import VerifyException

from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.expressions import holds_integer

TYPES: dict[str, builtin.AnyFloat | builtin.IntegerType] = {
    "f64": builtin.f64,
    "f32": builtin.f32,
    "bf16": builtin.bf16,
    "f16": builtin.f16,
    "i64": builtin.i64,
    "i32": builtin.i32,
    "i16": builtin.i16,
    "i8": builtin.i8,
    "u8": builtin.IntegerType(8, builtin.Signedness.UNSIGNED),
    "i1": builtin.i1,
}


def element_of(value_type: Attribute) -> str:
    for name, known in TYPES.items():
        if known == value_type:
            return name
    supported = ", ".join(map(str, TYPES.values()))
    raise VerifyException(f"values of type {value_type} are not supported; use one of {supported}")


def memref_type(element: str, extents: Iterable[Affine]) -> builtin.MemRefType:
    shape = [extent.constant if extent.is_constant else builtin.DYNAMIC_INDEX for extent in extents]
    return builtin.MemRefType(TYPES[element], shape)


def location_of(op: Operation | None) -> Location | None:
    """The place of `op`, or of the nearest op around it that has one."""
    while op is not None and not isinstance(op.location, builtin.FileLineColLoc):
        op = op.parent_op()
    if op is None or not isinstance(place := op.location, builtin.FileLineColLoc):
        return None
    return Location(place.filename.data, place.line.data, place.column.data)


@lru_cache(maxsize=1024)
def location_attr(location: Location | None) -> builtin.LocationAttr:
    if location is None:
        return builtin.UnknownLoc()
    line, column = builtin.IntAttr(location.line), builtin.IntAttr(location.column)
    return builtin.FileLineColLoc(StringAttr(location.file), line, column)


@lru_cache(maxsize=256)
def vector_type(element: Attribute, width: int) -> builtin.VectorType[Attribute]:
    return builtin.VectorType(element, [width])


def named(value: SSAValue, name: str) -> SSAValue:
    if SSAValue.is_valid_name(name) and SSAValue.extract_valid_name(name):
        value.name_hint = name
    return value


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name


def identifier(hint: str) -> str:
    """A name for a tensor, from that of an SSA value, which may hold other characters."""
    return re.sub(r"\W|^(?=\d)", "_", hint, flags=re.ASCII)


def strings(names: Iterable[str]) -> ArrayAttr[StringAttr]:
    return ArrayAttr([StringAttr(name) for name in names])


def integers(values: Iterable[int]) -> builtin.DenseArrayBase[builtin.I64]:
    return builtin.DenseArrayBase.from_list(builtin.i64, list(values))


def is_beyond_f64(number: float) -> bool:
    """Whether it is an i64 that an f64 would round."""
    return isinstance(number, int) and -(2**63) <= number < 2**63 and float(number) != number


def number_attr(number: float) -> builtin.FloatAttr | builtin.IntegerAttr:
    if is_beyond_f64(number):
        return builtin.IntegerAttr(int(number), builtin.i64)
    return builtin.FloatAttr(float(number), builtin.f64)


def numbers_attr(numbers: Sequence[float]) -> Attribute:
    if any(map(is_beyond_f64, numbers)) and all(holds_integer("i64", number) for number in numbers):
        return integers(map(int, numbers))
    return builtin.DenseArrayBase.from_list(builtin.f64, list(map(float, numbers)))


@dataclass(frozen=True)
class Scope:
    """The names of the dimensions and symbols of the affine maps and sets at some place."""

    dims: Sequence[str] = ()
    symbols: Sequence[str] = ()

    def with_dims(self, dims: Iterable[str]) -> Scope:
        return Scope(tuple(dims), self.symbols)

    def to_expr(self, form: Affine) -> AffineExpr:
        total: AffineExpr | None = None
        for atom, coefficient in form.terms:
            if not isinstance(atom, str):
                kind = AffineBinaryOpKind.Mod if atom.remainder else AffineBinaryOpKind.FloorDiv
                term: AffineExpr = AffineBinaryOpExpr(
                    kind, self.to_expr(atom.numerator), AffineConstantExpr(atom.divisor)
                )
            elif atom in self.dims:
                term = AffineDimExpr(self.dims.index(atom))
            else:
                term = AffineSymExpr(self.symbols.index(atom))
            if coefficient != 1:
                term = AffineBinaryOpExpr(AffineBinaryOpKind.Mul, term, AffineConstantExpr(coefficient))
            total = term if total is None else AffineBinaryOpExpr(AffineBinaryOpKind.Add, total, term)
        if total is None:
            return AffineConstantExpr(form.constant)
        if not form.constant:
            return total
        return AffineBinaryOpExpr(AffineBinaryOpKind.Add, total, AffineConstantExpr(form.constant))

    def to_map(self, forms: Iterable[Affine]) -> AffineMapAttr:
        return AffineMapAttr(AffineMap(len(self.dims), len(self.symbols), tuple(map(self.to_expr, forms))))

    def to_set(self, constraints: Conjunction) -> AffineSetAttr:
        zero = AffineConstantExpr(0)
        kinds = {True: AffineConstraintKind.eq, False: AffineConstraintKind.ge}
        # MLIR spells the set of all points as `0 == 0`.
        converted = tuple(
            AffineConstraintExpr(kinds[c.is_equality], self.to_expr(c.value), zero, canonicalize=False)
            for c in constraints or (Constraint(Affine(), is_equality=True),)
        )
        return AffineSetAttr(AffineSet(len(self.dims), len(self.symbols), converted))

    def to_sets(self, domain: Domain) -> ArrayAttr[AffineSetAttr]:
        return ArrayAttr([self.to_set(piece) for piece in domain.pieces])

    def from_expr(self, expr: AffineExpr) -> Affine:
        if isinstance(expr, AffineConstantExpr):
            return Affine.of(expr.value)
        if isinstance(expr, AffineDimExpr):
            return Affine.of(self.dims[expr.position])
        if isinstance(expr, AffineSymExpr):
            return Affine.of(self.symbols[expr.position])
        assert isinstance(expr, AffineBinaryOpExpr)
        left, right = self.from_expr(expr.lhs), self.from_expr(expr.rhs)
        if expr.kind == AffineBinaryOpKind.Add:
            return left + right
        if expr.kind == AffineBinaryOpKind.Mul and (left.is_constant or right.is_constant):
            return right * left.constant if left.is_constant else left * right.constant
        if expr.kind == AffineBinaryOpKind.Mul or not right.is_constant or right.constant < 1:
            raise VerifyException(f"{expr} is not affine: factors must be constant, and divisors positive")
        if expr.kind == AffineBinaryOpKind.Mod:
            return left % right.constant
        return (
            left + (right.constant - 1 if expr.kind == AffineBinaryOpKind.CeilDiv else 0)
        ) // right.constant

    def from_map(self, attr: AffineMapAttr) -> tuple[Affine, ...]:
        self._check_space(attr, attr.data.num_dims, attr.data.num_symbols)
        return tuple(map(self.from_expr, attr.data.results))

    def from_set(self, attr: AffineSetAttr) -> Conjunction:
        self._check_space(attr, attr.data.num_dims, attr.data.num_symbols)
        constraints = []
        for written in attr.data.constraints:
            value = self.from_expr(written.lhs) - self.from_expr(written.rhs)
            value = -value if written.kind == AffineConstraintKind.le else value
            constraints.append(Constraint(value, written.kind == AffineConstraintKind.eq))
        return tuple(c for c in constraints if not (c.value.is_constant and c.holds({})))

    def from_sets(self, attr: ArrayAttr[AffineSetAttr]) -> Domain:
        return Domain(tuple(self.from_set(piece) for piece in attr))

    def _check_space(self, attr: Attribute, dims: int, symbols: int) -> None:
        if (dims, symbols) != (len(self.dims), len(self.symbols)):
            raise VerifyException(
                f"expected {len(self.dims)} dimensions and {len(self.symbols)} symbols, but found {attr}"
            )
