"""Integer division that rounds one way on both sides of zero, and the affine expressions built on it."""

from __future__ import annotations

from collections.abc import Mapping

from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.llvm.writer import I64, Function, Value, constant


def floor_divide(function: Function, numerator: Value, divisor: Value) -> Value:
    if divisor.name.isdigit() and int(divisor.name).bit_count() == 1:
        return function.binary("ashr", numerator, int(divisor.name).bit_length() - 1)
    remainder = function.binary("srem", numerator, divisor)
    signs_differ = function.compare("slt", function.binary("xor", remainder, divisor), 0)
    rounded_up = function.binary("and", function.compare("ne", remainder, 0), signs_differ)
    quotient = function.binary("sdiv", numerator, divisor)
    return function.binary("sub", quotient, function.cast("zext", rounded_up, quotient.type.element))


def ceiling_divide(function: Function, numerator: Value, divisor: Value) -> Value:
    floor = floor_divide(function, numerator, divisor)
    inexact = function.compare("ne", function.binary("srem", numerator, divisor), 0)
    return function.binary("add", floor, function.cast("zext", inexact, floor.type.element))


def evaluate(function: Function, expression: Affine, values: Mapping[str, Value]) -> Value:
    total = constant(I64, expression.constant)
    for atom, coefficient in expression.terms:
        if isinstance(atom, str):
            value = values[atom]
        else:
            numerator = evaluate(function, atom.numerator, values)
            value = floor_divide(function, numerator, constant(I64, atom.divisor))
            if atom.remainder:
                value = function.binary("sub", numerator, function.binary("mul", value, atom.divisor))
        total = function.binary("add", total, function.binary("mul", value, coefficient))
    return total
