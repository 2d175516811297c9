"""The pieces of custom syntax of the `stage` ops: options, axes and slices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, BoolAttr, DenseArrayBase, IntegerAttr, StringAttr, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from sure_ir.dialects.builtin import Scope, integers
from sure_ir.dialects.stage.model import Axis, Option, Window
from sure_ir.dialects.sure import syntax

ROLES = ("batch", "rows", "columns", "over", "combiner", "order", "along", "free")


class InProgram(OpTrait):
    """The op stands in a `stage.program`, or in a group there. The program checks all else about it."""

    def verify(self, op: Operation) -> None:
        if (parent := op.parent_op()) is None or parent.name not in ("stage.program", "stage.group"):
            raise VerifyException("this op belongs inside a stage.program")


def print_body(printer: Printer, op: Operation) -> None:
    printer.print_op_attributes(op.attributes, print_keyword=True)
    printer.print_string(" ")
    printer.print_region(op.regions[0], print_empty_block=False)


def parse_body(parser: Parser) -> Region:
    body = parser.parse_region()
    return body if body.blocks else Region(Block())


def names_in(attribute: Attribute) -> tuple[str, ...]:
    if not isa(attribute, ArrayAttr[StringAttr]):
        raise VerifyException(f"expected a list of names, but found {attribute}")
    return tuple(name.data for name in attribute)


def format_names(attribute: Attribute) -> str:
    return f"({', '.join(names_in(attribute))})"


def option_attr(value: Option) -> Attribute:
    if isinstance(value, tuple):
        return ArrayAttr(map(option_attr, value))
    if isinstance(value, str):
        return StringAttr(value)
    return BoolAttr.from_bool(value) if isinstance(value, bool) else IntegerAttr(value, i64)


def option_of(attribute: Attribute) -> Option:
    return tuple(map(_entry_of, attribute)) if isinstance(attribute, ArrayAttr) else _entry_of(attribute)


def _entry_of(attribute: Attribute) -> bool | int | str:
    if isinstance(attribute, StringAttr):
        return attribute.data
    if not isa(attribute, IntegerAttr):
        raise VerifyException(f"an option is an integer, a name, true, false or a list, not {attribute}")
    return bool(attribute.value.data) if attribute.type == i1 else attribute.value.data


def format_options(options: Mapping[str, Option]) -> str:
    return (
        f"({', '.join(f'{name} = {_format(value)}' for name, value in options.items())})" if options else ""
    )


def _format(value: Option) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format, value))}]"
    if isinstance(value, str) and (not value.isidentifier() or value in ("true", "false")):
        return str(StringAttr(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_options(parser: Parser) -> dict[str, Attribute]:
    options: dict[str, Attribute] = {}

    def entry() -> bool | int | str:
        if (word := parser.parse_optional_identifier()) is not None:
            return word == "true" if word in ("true", "false") else word
        text = parser.parse_optional_str_literal()
        return syntax.parse_integer(parser) if text is None else text

    def option() -> None:
        position, name = parser.pos, parser.parse_identifier()
        if name in options:
            parser.raise_error(f"the option '{name}' is given twice", position)
        parser.parse_punctuation("=")
        listed = parser.parse_optional_comma_separated_list(Parser.Delimiter.SQUARE, entry)
        options[name] = option_attr(entry() if listed is None else tuple(listed))

    parser.parse_optional_comma_separated_list(Parser.Delimiter.PAREN, option)
    return options


def parse_axis(parser: Parser, scope: Scope) -> Axis:
    name = parser.parse_identifier()
    parser.parse_keyword("from")
    start = syntax.parse_form(parser, scope)
    parser.parse_keyword("to")
    stop = syntax.parse_form(parser, scope)
    parser.parse_keyword("by")
    return Axis(name, start, stop, syntax.parse_integer(parser))


def slice_attr(rank: int, windows: Sequence[Window]) -> Attribute:
    return integers([rank, *(n for w in windows for n in (w.dimension, w.before, w.after, w.block))])


def slice_of(attribute: Attribute) -> tuple[int, tuple[Window, ...]]:
    """The rank of the buffer, and its windows."""
    if not isinstance(attribute, DenseArrayBase) or len(attribute) % 4 != 1:
        raise VerifyException("a slice is a rank, and then four integers for each axis")
    rank, *rest = map(int, attribute.get_values())
    return rank, tuple(Window(*rest[n : n + 4]) for n in range(0, len(rest), 4))


def format_slice(name: str, attribute: Attribute, axes: Sequence[str]) -> str:
    rank, windows = slice_of(attribute)
    entries = ["*"] * rank
    for axis, window in zip(axes, windows, strict=True):
        halo = f" halo({window.before}, {window.after})" if window.before or window.after else ""
        entries[window.dimension] = axis + halo + f" by {window.block}" * (window.block != 1)
    return f"{name}[{', '.join(entries)}]"


def parse_slice(parser: Parser, axes: Sequence[str]) -> tuple[str, Attribute]:
    def entry() -> tuple[str, tuple[int, ...]]:
        if parser.parse_optional_punctuation("*"):
            return "*", ()
        axis, position = parser.parse_identifier(), parser.pos
        if parser.parse_optional_keyword("by"):
            return axis, (0, 0, syntax.parse_integer(parser))
        if not parser.parse_optional_keyword("halo"):
            return axis, ()
        halo = syntax.parse_list(parser, lambda: syntax.parse_integer(parser))
        return (axis, halo) if len(halo) == 2 else parser.raise_error("write halo(before, after)", position)

    position, name = parser.pos, parser.parse_identifier()
    entries = syntax.parse_list(parser, entry, "[]")
    if sorted(axis for axis, _ in entries if axis != "*") != sorted(axes):
        parser.raise_error(f"the slice of '{name}' must name each of {', '.join(axes)} once", position)
    windows = {axis: Window(dimension, *rest) for dimension, (axis, rest) in enumerate(entries)}
    return name, slice_attr(len(entries), [windows[axis] for axis in axes])
