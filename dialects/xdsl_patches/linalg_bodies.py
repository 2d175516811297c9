"""The bodies that linalg's named ops imply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects import arith, builtin, math
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from sure_ir.dialects.named_linalg import ELEMENTWISE, WINDOWED

_ON_ONE_VALUE: list[type[Operation]] = [*math.Math.operations, arith.NegfOp]
_UNARY = {op.name.partition(".")[2]: op for op in _ON_ONE_VALUE} | {"abs": math.AbsFOp}
_BINARY: dict[str, tuple[type[Operation] | None, ...]] = {
    "add": (arith.AddfOp, arith.AddiOp, arith.OrIOp),
    "sub": (arith.SubfOp, arith.SubiOp, None),
    "mul": (arith.MulfOp, arith.MuliOp, arith.AndIOp),
    "div": (arith.DivfOp, arith.DivSIOp, None),
    "div_unsigned": (None, arith.DivUIOp, None),
    "max": (arith.MaximumfOp, arith.MaxSIOp, arith.MaxSIOp),
    "min": (arith.MinimumfOp, arith.MinSIOp, arith.MinSIOp),
    "max_unsigned": (arith.MaximumfOp, arith.MaxUIOp, arith.MaxUIOp),
    "min_unsigned": (arith.MinimumfOp, arith.MinUIOp, arith.MinUIOp),
    "powf": (math.PowFOp, None, None),
}
"""On floats, on integers and on i1."""


def element_types(values: Iterable[SSAValue]) -> list[Attribute]:
    types = (value.type for value in values)
    return [t.get_element_type() if isinstance(t, builtin.ContainerType) else t for t in types]


def implied_body(name: str, properties: Mapping[str, Attribute], types: list[Attribute]) -> Region:
    """`types` are those of the elements, the output's last. Raises ValueError if they do not suit the op."""
    window = WINDOWED.fullmatch(name)
    is_unsigned = "unsigned" in str(properties.get("cast", "")) or bool(window and window["unsigned"])
    body = _Body(types, is_unsigned)
    *inputs, so_far = body.block.args
    if name == "elementwise":
        kind = re.search(r"<(\w+)>", str(properties.get("kind")))
        result = body.elementwise(kind[1].removesuffix("_signed") if kind else "", inputs)
    elif name in ELEMENTWISE:
        result = body.elementwise(name, inputs)
    elif window and window["fold"]:
        sample, _ = inputs
        fold = window["fold"].replace("sum", "add") + (window["unsigned"] or "")
        result = body.binary(fold, so_far, body.cast(sample))
    else:
        left, right, *zero_points = map(body.cast, inputs)
        if zero_points:
            left, right = (body.binary("sub", *pair) for pair in zip((left, right), zero_points, strict=True))
        result = body.binary("add", so_far, body.binary("mul", left, right))
    body.block.add_op(YieldOp(result))
    return Region(body.block)


class _Body:
    def __init__(self, types: list[Attribute], is_unsigned: bool) -> None:
        self.block = Block(arg_types=types)
        self._is_unsigned = is_unsigned

    def _add(self, op_type: type[Operation] | None, *operands: SSAValue) -> SSAValue:
        if op_type is None:
            raise ValueError
        self.block.add_op(op := op_type.create(operands=operands, result_types=[self.block.args[-1].type]))
        return op.results[0]

    def elementwise(self, name: str, inputs: Sequence[SSAValue]) -> SSAValue:
        if name == "select":
            condition, then, otherwise = inputs
            return self._add(arith.SelectOp, condition, then, otherwise)
        if name in _BINARY:
            left, right = inputs
            return self.binary(name, left, right)
        (value,) = inputs
        if name == "reciprocal" and isinstance(value.type, builtin.AnyFloat):
            self.block.add_op(one := arith.ConstantOp(builtin.FloatAttr(1.0, value.type)))
            return self.binary("div", one.result, value)
        if name == "square":
            return self.binary("mul", value, value)
        return self.cast(value) if name == "copy" else self._add(_UNARY.get(name), value)

    def binary(self, name: str, left: SSAValue, right: SSAValue) -> SSAValue:
        kind = 0 if isinstance(left.type, builtin.AnyFloat) else 2 if left.type == builtin.i1 else 1
        return self._add(_BINARY[name][kind], left, right)

    def cast(self, value: SSAValue) -> SSAValue:
        """To the type of the output."""
        source, target = value.type, self.block.args[-1].type
        if source == target:
            return value
        numbers = builtin.AnyFloat | builtin.IntegerType
        if not (isinstance(source, numbers) and isinstance(target, numbers)):
            raise ValueError
        from_integer, to_integer = (isinstance(each, builtin.IntegerType) for each in (source, target))
        widens = source.bitwidth < target.bitwidth
        choices: tuple[type[Operation], type[Operation]]
        if from_integer != to_integer:
            choices = (arith.SIToFPOp, arith.UIToFPOp) if from_integer else (arith.FPToSIOp, arith.FPToUIOp)
        elif source.bitwidth == target.bitwidth:
            raise ValueError
        elif from_integer:
            choices = (arith.ExtSIOp, arith.ExtUIOp) if widens else (arith.TruncIOp, arith.TruncIOp)
        else:
            choices = (arith.ExtFOp, arith.ExtFOp) if widens else (arith.TruncFOp, arith.TruncFOp)
        return self._add(choices[self._is_unsigned], value)
