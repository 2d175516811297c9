"""The ops of the `array` dialect."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    SymbolNameConstraint,
    UnitAttr,
)
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    IRDLOperation,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import HasParent, IsolatedFromAbove, NoTerminator


@irdl_op_definition
class DesignOp(IRDLOperation):
    """A fixed array, and in its body what a cell does in one slot.

    The cells have the coordinates `axes`, which run up to `shape`. Each counts through the same slots, one
    every `period` cycles: the `counters`, outermost first, run up to `extents`. A cell lags the one before
    it by `skew`, and the earliest begins `lead` cycles after the counters. `point` is the point of the system
    that a slot stands for, and `cycles` the length of a run without stalls. The dimensions of every map and
    set are the axes and then the counters, and a list of sets is their union.

    A value is there `at` so many cycles into its slot. A user that comes later takes it through registers.

        array.design @matmul_array axes ["cell_i", "cell_j"] ... lead 2 cycles 71 {
          ...
        }
    """

    name = "array.design"

    sym_name = prop_def(SymbolNameConstraint())
    axes = prop_def(ArrayAttr[StringAttr])
    shape = prop_def(DenseArrayBase[I64])
    skew = prop_def(DenseArrayBase[I64])
    counters = prop_def(ArrayAttr[StringAttr])
    extents = prop_def(DenseArrayBase[I64])
    period = prop_def(IntegerAttr[I64])
    point = prop_def(AffineMapAttr)
    lead = prop_def(IntegerAttr[I64])
    cycles = prop_def(IntegerAttr[I64])
    body = region_def("single_block")

    traits = traits_def(NoTerminator(), IsolatedFromAbove())
    assembly_format = (
        "$sym_name `axes` $axes `shape` $shape `skew` $skew `counters` $counters `extents` $extents "
        "`period` $period `point` $point `lead` $lead `cycles` $cycles attr-dict-with-keyword $body"
    )


class CellOp(IRDLOperation):
    traits = traits_def(HasParent(DesignOp))


class SignalOp(CellOp):
    at = prop_def(IntegerAttr[I64])
    result = result_def()


class TransferOp(CellOp):
    tensor = prop_def(StringAttr)
    element = prop_def(AffineMapAttr)
    where = prop_def(ArrayAttr[AffineSetAttr])
    cells = prop_def(ArrayAttr[AffineSetAttr])
    axis = opt_prop_def(IntegerAttr[I64])
    from_last = opt_prop_def(UnitAttr)
    chains = prop_def(IntegerAttr[I64])
    words = prop_def(IntegerAttr[I64])


_RESULT = " `at` $at attr-dict `:` type($result)"
_COMPUTED = " `at` $at attr-dict `:` functional-type(operands, results)"
_TRANSFER = (
    "$tensor $element `where` $where `cells` $cells (`axis` $axis^)? (`from_last` $from_last^)? "
    "`chains` $chains `words` $words"
)


@irdl_op_definition
class ConstantOp(SignalOp):
    """A number."""

    name = "array.constant"
    value = prop_def(base(IntegerAttr) | base(FloatAttr))
    assembly_format = "$value" + _RESULT


@irdl_op_definition
class IndexOp(SignalOp):
    """The value of `form` in this cell and slot."""

    name = "array.index"
    form = prop_def(AffineMapAttr)
    assembly_format = "$form" + _RESULT


@irdl_op_definition
class LinkOp(SignalOp):
    """What the cell `direction` behind this one had as `variable`, `delay` cycles ago.

    A link that `crosses_tiles` is a buffer, which holds values from one tile for a later one.

        %0 = array.link "a" direction [0, 1] delay 1 at 0 : si8
    """

    name = "array.link"
    variable = prop_def(StringAttr)
    direction = prop_def(DenseArrayBase[I64])
    delay = prop_def(IntegerAttr[I64])
    crosses_tiles = opt_prop_def(UnitAttr)
    assembly_format = (
        "$variable `direction` $direction `delay` $delay (`crosses_tiles` $crosses_tiles^)?" + _RESULT
    )


@irdl_op_definition
class InputOp(SignalOp, TransferOp):
    """The `element` of `tensor`, which `cells` take in the slots of `where`: so many `words` in all.

    The words come from the edge on shift registers along `axis`, starting beside its first cell or
    `from_last`. Each line of cells has so many `chains`, and each chain is one stream. Without an `axis`
    each cell has a stream.

        %0 = array.input "A" affine_map<...> where [...] cells [...] axis 1 chains 1 words 64 at 0 : si8
    """

    name = "array.input"
    assembly_format = _TRANSFER + _RESULT


@irdl_op_definition
class OperatorOp(SignalOp):
    """An operator of the language, pipelined: it takes its operands `latency` cycles before `at`.

    An integer operand counts by its value, whatever its width, and the result wraps to its type.

        %2 = array.operator "mul" (%0, %1) latency 2 at 2 : (si8, si8) -> si16
    """

    name = "array.operator"
    op = prop_def(StringAttr)
    arguments = var_operand_def()
    latency = prop_def(IntegerAttr[I64])
    assembly_format = "$op `(` $arguments `)` `latency` $latency" + _COMPUTED


@irdl_op_definition
class ChoiceOp(SignalOp):
    """`then` in the slots of `condition`, else `otherwise`.

    In a cell where that varies, a bit of control comes with the wavefront.

        %2 = array.choice %0, %1 when [affine_set<(d0, d1) : (d1 == 0)>] at 0 : (si8, si8) -> si8
    """

    name = "array.choice"
    then = operand_def()
    otherwise = operand_def()
    condition = prop_def(ArrayAttr[AffineSetAttr])
    assembly_format = "$then `,` $otherwise `when` $condition" + _COMPUTED


@irdl_op_definition
class EntryOp(SignalOp):
    """The element at a row-major `position` of `table`.

    Each cell has a copy, which is loaded before the counters start.

        %1 = array.entry "Score" size 576 [%0] at 0 : (ui10) -> si8
    """

    name = "array.entry"
    position = operand_def()
    table = prop_def(StringAttr)
    size = prop_def(IntegerAttr[I64])
    assembly_format = "$table `size` $size `[` $position `]`" + _COMPUTED


@irdl_op_definition
class CheckOp(SignalOp):
    """`value`. If `in_range` is 0 in a slot of `where`, the array reports a fault."""

    name = "array.check"
    in_range = operand_def()
    value = operand_def()
    where = prop_def(ArrayAttr[AffineSetAttr])
    assembly_format = "$in_range `,` $value `where` $where" + _COMPUTED


@irdl_op_definition
class VariableOp(CellOp):
    """`cells` compute `value` as `variable`, for links to read."""

    name = "array.variable"
    variable = prop_def(StringAttr)
    value = operand_def()
    cells = prop_def(ArrayAttr[AffineSetAttr])
    assembly_format = "$variable `=` $value `cells` $cells attr-dict `:` type($value)"


@irdl_op_definition
class OutputOp(TransferOp):
    """`value` leaves as the `element` of `tensor`, in a word of type `word`.

    The rest is as for `array.input`.

        array.output %5 as si32 to "C" affine_map<...> where [...] cells [...] chains 1 words 16 : si19
    """

    name = "array.output"
    value = operand_def()
    word = prop_def(Attribute)
    assembly_format = "$value `as` $word `to` " + _TRANSFER + " attr-dict `:` type($value)"


Array = Dialect(
    "array",
    [
        DesignOp,
        ConstantOp,
        IndexOp,
        LinkOp,
        InputOp,
        OperatorOp,
        ChoiceOp,
        EntryOp,
        CheckOp,
        VariableOp,
        OutputOp,
    ],
)
