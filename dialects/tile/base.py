"""The type of buffers and views, and what every op of the dialect shares."""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from math import prod
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, IntAttr, StringAttr
from xdsl.ir import Attribute, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.sure.reader import MalformedError
from sure_ir.machines.trainium import TRAINIUM_TARGETS, TrainiumTarget

TARGET = "tile.target"
INPUTS = "tile.inputs"
SPACES = ("hbm", "sbuf", "psum")
ON_CHIP = ("sbuf", "psum")
ELEMENT_BYTES = {"f32": 4, "bf16": 2, "f16": 2, "i32": 4, "ui32": 4, "i16": 2, "i8": 1, "ui8": 1, "i1": 1}
FLOATS = ("f32", "bf16", "f16")


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


@irdl_attr_definition
class RefType(ParametrizedAttribute, TypeAttribute):
    """A buffer in HBM, SBUF or PSUM, or a view of one. On chip the first axis runs over partitions.

    The shape of a view is the largest that it takes in any iteration.

        !tile.ref<sbuf, 128x512xbf16>
    """

    name = "tile.ref"

    space_attr: StringAttr
    shape_attr: ArrayAttr[IntAttr]
    element_attr: StringAttr

    @staticmethod
    def of(space: str, shape: Sequence[int], element: str) -> RefType:
        return RefType(StringAttr(space), ArrayAttr(map(IntAttr, shape)), StringAttr(element))

    @property
    def space(self) -> str:
        return self.space_attr.data

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(extent.data for extent in self.shape_attr)

    @property
    def element(self) -> str:
        return self.element_attr.data

    @property
    def partitions(self) -> int:
        return self.shape[0]

    @property
    def free_size(self) -> int:
        """The elements in one partition."""
        return prod(self.shape[1:])

    @property
    def free_bytes(self) -> int:
        return self.free_size * ELEMENT_BYTES[self.element]

    def verify(self) -> None:
        require(self.space in SPACES, f"the memory space must be hbm, sbuf or psum, not {self.space}")
        require(
            self.element in ELEMENT_BYTES,
            f"the element type must be one of {', '.join(ELEMENT_BYTES)}, not {self.element}",
        )
        least = 2 if self.space in ON_CHIP else 1
        require(len(self.shape) >= least, f"a buffer in {self.space} has at least {least} axes")
        require(min(self.shape) >= 1, "a buffer cannot be empty")

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.space}, {'x'.join([*map(str, self.shape), self.element])}>")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            start, space = parser.pos, parser.parse_identifier()
            parser.parse_punctuation(",")
            shape, element = parser.parse_ranked_shape()
        try:
            return RefType.of(space, shape, str(element)).parameters
        except VerifyException as error:
            parser.raise_error(str(error), start)


def ref(value: SSAValue) -> RefType:
    if not isinstance(value.type, RefType):
        raise VerifyException(f"expected a buffer or a view, but found {value.type}")
    return value.type


def target_of(op: Operation) -> TrainiumTarget:
    kernel: Operation | None = op
    while kernel is not None and TARGET not in kernel.attributes:
        kernel = kernel.parent_op()
    for target in TRAINIUM_TARGETS:
        if kernel is not None and kernel.attributes[TARGET] == StringAttr(target.name):
            return target
    names = " or ".join(f'"{target.name}"' for target in TRAINIUM_TARGETS)
    raise VerifyException(f"it must be inside a function with {TARGET} = {names}")


def _parse_operand(parser: Parser) -> SSAValue:
    """No type is written, since the value is defined before it is used."""
    position, operand = parser.pos, parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined", position)
    return values[operand.index]


class TileOp(IRDLOperation, ABC):
    """Written as its operands, its properties in `<{...}>`, and the type of its result."""

    def check(self, target: TrainiumTarget) -> None:
        """Raise VerifyException if `target` cannot do this."""

    def verify_(self) -> None:
        try:
            self.check(target_of(self))
        except VerifyException as error:
            raise MalformedError(f"{self.name}: {error}", location_of(self)) from None

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)
        if self.properties:
            printer.print_string(" ")
            with printer.in_angle_brackets():
                printer.print_attr_dict(self.properties)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        for result in self.results:
            printer.print_string(" : ")
            printer.print_attribute(result.type)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        operands = [_parse_operand(parser)] if definition.operands else []
        while operands and parser.parse_optional_punctuation(","):
            operands.append(_parse_operand(parser))
        properties = parser.parse_optional_properties_dict()
        attributes = parser.parse_optional_attr_dict_with_keyword()
        typed = definition.results and parser.parse_punctuation(":")
        return cls.create(
            operands=operands,
            properties=properties,
            attributes=dict(attributes.data) if attributes else {},
            result_types=[parser.parse_type()] if typed else [],
            regions=[parser.parse_region() for _ in definition.regions],
        )
