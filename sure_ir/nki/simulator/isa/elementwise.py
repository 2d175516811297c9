"""Elementwise arithmetic on the Vector and GpSimd engines."""

from __future__ import annotations

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.dtypes import WIDE_INTEGERS
from sure_ir.nki.simulator.enums import (
    ANY_ENGINE,
    GPSIMD,
    SBUF,
    SCALAR,
    VECTOR,
    Engine,
    ReduceCommand,
    check_member,
)
from sure_ir.nki.simulator.isa.accumulators import ALWAYS_REDUCING, IDLE, Accumulation, result_column
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import (
    check_kind,
    check_not_both_in_psum,
    check_together,
    fp32_scalar,
    like,
    reach_of,
    scalar,
    tile,
)
from sure_ir.nki.simulator.operators import (
    ACTIVATIONS,
    ARITHMETIC,
    BITWISE,
    UNARY_ARITHMETIC,
    Operator,
    alu_name,
    binary,
    operator_name,
)
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, integer
from sure_ir.nki.simulator.tensor import Tensor

_BINARY = dict.fromkeys([*ARITHMETIC, *BITWISE])
_UNARY_OR_BINARY = dict.fromkeys([*_BINARY, *UNARY_ARITHMETIC])
_TRN2_SCALAR_CHAINS = (["multiply"], ["add"], ["multiply", "add"])

Step = tuple[str, Operand, bool]  # an operator, its other operand, and whether that comes first


def tensor_tensor(
    dst: Tensor,
    data1: Tensor,
    data2: Tensor,
    op: Operator,
    engine: Engine = ANY_ENGINE,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    operator = alu_name(op, "op", _BINARY, core.target)
    check_member(engine, "engine", (ANY_ENGINE, VECTOR, GPSIMD))
    if operator == "power":
        check_member(engine, "with nl.power, engine", (ANY_ENGINE, GPSIMD))
        engine = GPSIMD
    reach = reach_of(engine)
    dst = tile(core, dst, "dst", reach)
    data1, data2 = like(core, data1, "data1", dst, reach), like(core, data2, "data2", dst, reach)
    check_not_both_in_psum(data1, data2, "data1 and data2")
    check_together(dst, data1, data2)
    is_exact = (
        dst.dtype in WIDE_INTEGERS
        and engine is not VECTOR
        and operator not in BITWISE
        and all(view.dtype in WIDE_INTEGERS and view.buffer is SBUF for view in (dst, data1, data2))
    )
    if operator in BITWISE:
        check_bitwise(dst, data1, data2)
    core.tally.charge_two_inputs(GPSIMD if is_exact or engine is GPSIMD else VECTOR, dst, data1, data2)
    if core.computes and is_exact:
        function = binary(operator)
        result = memory.elementwise(
            lambda x, y: function(x.astype(np.int64), y.astype(np.int64)).astype(dst.dtype.host),
            memory.read_bits(core, data1),
            memory.read_bits(core, data2),
        )
        memory.write_bits(core, dst, result)
    elif core.computes:
        _run_chain(core, dst, data1, [(operator, data2, False)])
    return HANDLE


def tensor_scalar(
    dst: Tensor,
    data: Tensor,
    op0: Operator,
    operand0: Operand | None,
    reverse0: bool = False,
    op1: Operator | None = None,
    operand1: Operand | None = None,
    reverse1: bool = False,
    engine: Engine = ANY_ENGINE,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    operators = [alu_name(op0, "op0", _UNARY_OR_BINARY, core.target)]
    if op1 is not None:
        operators.append(
            alu_name(op1, "op1", BITWISE if operators[0] in BITWISE else ARITHMETIC, core.target)
        )
    elif operand1 is not None:
        raise SureError("operand1 is given without op1")
    engine = _tensor_scalar_engine(core, engine, operators)
    dst = tile(core, dst, "dst", reach_of(engine))
    data = like(core, data, "data", dst, reach_of(engine))
    steps = [(operators[0], _operand(core, operators[0], operand0, "operand0", dst, engine), reverse0)]
    if op1 is not None:
        steps.append(
            (operators[1], _operand(core, operators[1], operand1, "operand1", dst, engine), reverse1)
        )
    if operators[0] in BITWISE:
        check_bitwise(dst, data, steps[0][1], steps[-1][1])
    check_together(dst, data, steps[0][1], steps[-1][1])
    core.tally.charge_one_input(engine, dst, data)
    if core.computes:
        _run_chain(core, dst, data, steps)
    return HANDLE


def scalar_tensor_tensor(
    dst: Tensor,
    data: Tensor,
    op0: Operator,
    operand0: Operand,
    op1: Operator,
    operand1: Tensor,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    first, second = (
        alu_name(op0, "op0", ARITHMETIC, core.target),
        alu_name(op1, "op1", ARITHMETIC, core.target),
    )
    dst = tile(core, dst, "dst")
    data, operand1 = like(core, data, "data", dst), like(core, operand1, "operand1", dst)
    operand0 = scalar(core, operand0, "operand0", dst)
    check_not_both_in_psum(data, operand1, "data and operand1")
    check_together(dst, data, operand0, operand1)
    core.tally.charge_two_inputs(VECTOR, dst, data, operand1)
    if core.computes:
        _run_chain(core, dst, data, [(first, operand0, reverse0), (second, operand1, reverse1)])
    return HANDLE


def tensor_scalar_reduce(
    dst: Tensor,
    data: Tensor,
    op0: Operator,
    operand0: Operand | None,
    reduce_op: Operator,
    reduce_res: Tensor | None = None,
    reverse0: bool = False,
    reduce_cmd: ReduceCommand = ReduceCommand.reset_reduce,
    reduce_init: Operand | None = None,
    reduce_res_negate: bool = False,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    operator = alu_name(op0, "op0", (*ARITHMETIC, *UNARY_ARITHMETIC), core.target)
    fold = operator_name(reduce_op, "reduce_op", ("add", "multiply", "maximum", "minimum"))
    check_member(reduce_cmd, "reduce_cmd", ALWAYS_REDUCING)
    dst = tile(core, dst, "dst")
    data = like(core, data, "data", dst)
    operand = _operand(core, operator, operand0, "operand0", dst, VECTOR)
    initial = (
        scalar(core, reduce_init, "reduce_init", dst) if reduce_cmd is ReduceCommand.load_reduce else 0.0
    )
    result = result_column(core, reduce_res, dst)
    accumulation = Accumulation(VECTOR, fold, reduce_cmd, result, initial, reduce_res_negate)
    check_together(dst, data, operand)
    core.tally.charge(VECTOR, dst.layout.width)
    if core.computes:
        values = chain(core, data, [(operator, operand, reverse0)])
        accumulation.write(core, dst, data, values)
    return HANDLE


def exponential(
    dst: Tensor,
    src: Tensor,
    max_value: Operand = 0.0,
    reduce_res: Tensor | None = None,
    reduce_cmd: ReduceCommand = IDLE,
    reduce_init: Operand = 0.0,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    core.need_trn3("this instruction")
    check_member(reduce_cmd, "reduce_cmd", tuple(ReduceCommand))
    dst = tile(core, dst, "dst")
    src = like(core, src, "src", dst)
    shift, initial = scalar(core, max_value, "max_value", dst), scalar(core, reduce_init, "reduce_init", dst)
    accumulation = Accumulation(VECTOR, "add", reduce_cmd, result_column(core, reduce_res, dst), initial)
    check_together(dst, src, shift)
    core.tally.charge(VECTOR, dst.layout.width)
    if core.computes:
        values = memory.elementwise(ACTIVATIONS["exp"], chain(core, src, [("subtract", shift, False)]))
        accumulation.write(core, dst, src, values)
    return HANDLE


def reciprocal(dst: Tensor, data: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    dst = tile(core, dst, "dst")
    data = like(core, data, "data", dst)
    check_together(dst, data)
    core.tally.charge(VECTOR, 8 * dst.layout.width)
    if core.computes:
        memory.write(core, dst, memory.elementwise(np.reciprocal, memory.read(core, data)))
    return HANDLE


def _tensor_scalar_engine(core: Core, engine: Engine, operators: list[str]) -> Engine:
    if "rsqrt" in operators or "power" in operators:
        check_member(engine, "with nl.rsqrt or nl.power, engine", (ANY_ENGINE, GPSIMD))
        return GPSIMD
    check_member(
        engine, "engine", (ANY_ENGINE, VECTOR) if operators[0] in BITWISE else (ANY_ENGINE, VECTOR, SCALAR)
    )
    if engine is SCALAR and core.target.generation < 4 and operators not in _TRN2_SCALAR_CHAINS:
        raise SureError(
            f"on {core.target.name} the scalar engine can only multiply, add, or multiply and then add",
            hint="leave engine out",
        )
    return VECTOR if engine is ANY_ENGINE else engine


def _operand(core: Core, operator: str, value: object, role: str, dst: Tensor, engine: Engine) -> Operand:
    if operator in UNARY_ARITHMETIC or operator == "invert":
        if value not in (None, 0):
            raise SureError(f"nl.{operator} takes one operand, so {role} must be None")
        return 0
    if operator not in BITWISE:
        return fp32_scalar(core, value, role, dst, reach_of(engine))
    return scalar(core, value, role, dst) if isinstance(value, Tensor) else integer(value, role)


def check_bitwise(dst: Tensor, *inputs: Operand) -> None:
    for view in (dst, *inputs):
        if isinstance(view, Tensor):
            check_kind(view, "an operand of a bitwise operator", "integer")
            if view.dtype.itemsize != dst.dtype.itemsize:
                raise SureError(
                    f"bitwise operators do not convert, but dst is {dst.dtype} and an input {view.dtype}"
                )


def chain(core: Core, data: Tensor, steps: list[Step]) -> Values:
    """Apply arithmetic steps in turn, all in fp32."""
    values = memory.read(core, data)
    for operator, operand, reverse in steps:
        values = memory.elementwise(binary(operator, reverse), values, memory.read(core, operand))
    return values


def _run_chain(core: Core, dst: Tensor, data: Tensor, steps: list[Step]) -> None:
    if steps[0][0] not in BITWISE:
        memory.write(core, dst, chain(core, data, steps))
        return
    unsigned = np.dtype(f"u{dst.dtype.itemsize}")

    def bits(operand: Operand) -> Values:
        values = memory.read_bits(core, operand) if isinstance(operand, Tensor) else Values(np.array(operand))
        return Values(values.data.astype(unsigned), values.poison)

    values = bits(data)
    for operator, operand, reverse in steps:
        values = memory.elementwise(binary(operator, reverse), values, bits(operand))
    memory.write_bits(core, dst, values)
