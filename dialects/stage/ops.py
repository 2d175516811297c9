"""The children of a `stage.program`: buffers, groups and stages."""

from __future__ import annotations

from abc import ABC
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    i64,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from sure_ir.dialects.builtin import integers, strings
from sure_ir.dialects.stage import spelling
from sure_ir.dialects.stage.model import Kind
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.scopes import scope_around


@irdl_op_definition
class BufferOp(IRDLOperation):
    """An intermediate array. It takes memory only from its first use to its last.

    One that is declared inside a group still has its whole extents here, but only one tile of it is kept.

        stage.buffer S[8, N, N] : f32
    """

    name = "stage.buffer"

    label = prop_def(StringAttr)
    extents = prop_def(AffineMapAttr)
    element = prop_def(TypeAttribute)

    traits = traits_def(spelling.InProgram())

    def print(self, printer: Printer) -> None:
        extents = syntax.format_forms(scope_around(self).from_map(self.extents), "[]")
        printer.print_string(f" {self.label.data}{extents} : ")
        printer.print_attribute(self.element)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope, label = syntax.current_scope(parser), StringAttr(parser.parse_identifier())
        extents = scope.to_map(syntax.parse_forms(parser, scope, "[]"))
        parser.parse_punctuation(":")
        properties = {"label": label, "extents": extents, "element": parser.parse_type()}
        return cls.create(properties=properties, attributes=parser.parse_optional_attr_dict())


@irdl_op_definition
class GroupOp(IRDLOperation):
    """Maps, reductions and contractions that run a tile at a time, inside shared loops.

    `slices` says which part of each written buffer belongs to a tile: a subscript follows an axis, or is
    `*`. In each tile a stage computes the points that write this part. `halo(1, 2)` widens it by one before
    and two after; those elements are computed again by the next tile, so the buffer must be the group's own.
    In `P[i by 32, *]`, row `n` belongs to the tile that has `i = 32 * n`, which suits partial sums.
    With `parallel` the tiles are shared among threads, and with `parallel 16` a thread takes 16 at once.
    Without it each stage may use the threads itself.

        stage.group (i from 0 to 3000 by 32) parallel slices(T[i halo(1, 1), *], Y[i, *]) {
          stage.buffer T[3002, 4000] : f32
          ...
        }
    """

    name = "stage.group"

    axes = prop_def(ArrayAttr[StringAttr])
    starts = prop_def(AffineMapAttr)
    stops = prop_def(AffineMapAttr)
    sizes = prop_def(DenseArrayBase[I64])
    slices = prop_def(DictionaryAttr)
    """For each buffer its rank, and for each axis the dimension, the two sides of the halo, and the block."""
    parallel = opt_prop_def(IntegerAttr[I64])
    body = region_def("single_block")

    traits = traits_def(NoTerminator(), spelling.InProgram())

    def print(self, printer: Printer) -> None:
        scope, names = scope_around(self), [name.data for name in self.axes]
        starts, stops = (map(syntax.format_form, scope.from_map(m)) for m in (self.starts, self.stops))
        loops = zip(names, starts, stops, self.sizes.get_values(), strict=True)
        printer.print_string(f" ({', '.join(f'{i} from {a} to {b} by {n}' for i, a, b, n in loops)})")
        if self.parallel is not None:
            task = self.parallel.value.data
            printer.print_string(" parallel" if task == 1 else f" parallel {task}")
        slices = (spelling.format_slice(name, value, names) for name, value in self.slices.data.items())
        with printer.indented(2):
            printer.print_string(f"\nslices({', '.join(slices)})")
        spelling.print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        axes = syntax.parse_list(parser, lambda: spelling.parse_axis(parser, scope))
        names = [axis.name for axis in axes]
        parallel = IntegerAttr(1, i64) if parser.parse_optional_keyword("parallel") else None
        if not parser.parse_optional_keyword("slices"):
            parallel = parallel if parallel is None else IntegerAttr(syntax.parse_integer(parser), i64)
            parser.parse_keyword("slices")
        slices = dict(syntax.parse_list(parser, lambda: spelling.parse_slice(parser, names)))
        properties = {
            "axes": strings(names),
            "starts": scope.to_map(axis.start for axis in axes),
            "stops": scope.to_map(axis.stop for axis in axes),
            "sizes": integers(axis.size for axis in axes),
            "slices": DictionaryAttr(slices),
            "parallel": parallel,
        }
        attributes = syntax.parse_attributes(parser)
        return cls.build(properties=properties, attributes=attributes, regions=[spelling.parse_body(parser)])


class StageOp(IRDLOperation, ABC):
    """What all stages share: lean definitions, the roles of their indices, and perhaps a method."""

    KIND: ClassVar[Kind]

    indices = prop_def(ArrayAttr[StringAttr])
    """The order in which the user wrote the indices of a recurrence, which its loops prefer."""
    roles = prop_def(DictionaryAttr)
    method = opt_prop_def(StringAttr)
    options = prop_def(DictionaryAttr)
    body = region_def("single_block")

    traits = traits_def(NoTerminator(), spelling.InProgram())

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {spelling.format_names(self.indices)}" if self.indices.data else "")
        for role, names in self.roles.data.items():
            printer.print_string(f" {role}{spelling.format_names(names)}")
        if self.method:
            options = {name: spelling.option_of(value) for name, value in self.options.data.items()}
            with printer.indented(2):
                printer.print_string("\n" if self.roles.data else " ")
                printer.print_string(f"method {self.method.data}{spelling.format_options(options)}")
        spelling.print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        indices = parser.parse_optional_comma_separated_list(Parser.Delimiter.PAREN, parser.parse_identifier)
        roles: dict[str, Attribute] = {}
        while role := parser.parse_optional_keyword_in(spelling.ROLES):
            roles[role] = strings(syntax.parse_names(parser))
        method = StringAttr(parser.parse_identifier()) if parser.parse_optional_keyword("method") else None
        properties = {
            "indices": strings(indices or ()),
            "roles": DictionaryAttr(roles),
            "method": method,
            "options": DictionaryAttr(spelling.parse_options(parser) if method else {}),
        }
        attributes = syntax.parse_attributes(parser)
        return cls.build(properties=properties, attributes=attributes, regions=[spelling.parse_body(parser)])


@irdl_op_definition
class MapOp(StageOp):
    """One `sure.output` on a convex domain, whose points are independent and hold no reduction.

    Any stage may name a `method` of its target, with numbers. `--select-methods` fills in what is left out.

        stage.map method pointwise(rows = 4) {
          sure.output Y[i] from (i) where (0 <= i < N) { ... }
        }
    """

    name = "stage.map"
    KIND: ClassVar[Kind] = "map"


@irdl_op_definition
class ReductionOp(StageOp):
    """As `stage.map`, with a `sure.reduce` in its body.

    `combiner` is `add`, `mul`, `min` or `max`, with the identity -0, 1, inf or -inf, or else `other`. `order`
    is `any` if the terms may be regrouped without `fast_math`, and otherwise `fixed`.

        stage.reduction over(j) combiner(max) order(any) { ... }
    """

    name = "stage.reduction"
    KIND: ClassVar[Kind] = "reduction"


@irdl_op_definition
class ContractionOp(StageOp):
    """A reduction in which one operand is the same for all `rows`, and another for all `columns`.

    Matrix products and convolutions are such, over any combiner.

        stage.contraction batch(h) rows(i) columns(j) over(d) combiner(add) order(fixed) { ... }
    """

    name = "stage.contraction"
    KIND: ClassVar[Kind] = "contraction"


@irdl_op_definition
class ScanOp(StageOp):
    """A recurrence that moves along one index, with independent rows along the `free` ones.

    Like the other recurrences, it holds the equations of its variables and the outputs that tap them.

        stage.scan (i, j) along(j) free(i) { ... }
    """

    name = "stage.scan"
    KIND: ClassVar[Kind] = "scan"


@irdl_op_definition
class SweepOp(StageOp):
    """A recurrence whose taps are shifts along several indices: a stencil in time, or a table.

    stage.sweep (t, i) along(t, i) { ... }
    """

    name = "stage.sweep"
    KIND: ClassVar[Kind] = "sweep"


@irdl_op_definition
class BlockedOp(StageOp):
    """A recurrence in which a point reduces over earlier ones: a factorisation, or an interval table."""

    name = "stage.blocked"
    KIND: ClassVar[Kind] = "blocked"


@irdl_op_definition
class PlanOp(StageOp):
    """Any other lean system, and any with a schedule or a loop plan. Its reads see the initial values."""

    name = "stage.plan"
    KIND: ClassVar[Kind] = "plan"


STAGE_OPS = {op.KIND: op for op in (MapOp, ReductionOp, ContractionOp, ScanOp, SweepOp, BlockedOp, PlanOp)}
