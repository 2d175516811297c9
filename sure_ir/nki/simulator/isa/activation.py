"""The Scalar engine: a scale and a bias, a function, and a running sum."""

from __future__ import annotations

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.dtypes import TFLOAT32
from sure_ir.nki.simulator.enums import SCALAR, ReduceCommand, check_member
from sure_ir.nki.simulator.isa.accumulators import (
    ALWAYS_REDUCING,
    IDLE,
    WITHOUT_LOAD,
    Accumulation,
    result_column,
)
from sure_ir.nki.simulator.isa.elementwise import Step, chain
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import check_together, fp32_scalar, like, refuse_dtype, scalar, tile
from sure_ir.nki.simulator.operators import ACTIVATION_RANGES, ACTIVATIONS, Operator, operator_name
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction
from sure_ir.nki.simulator.tensor import Tensor


def activation(
    dst: Tensor,
    op: Operator,
    data: Tensor,
    bias: Operand | None = None,
    scale: Operand = 1.0,
    reduce_op: Operator | None = None,
    reduce_res: Tensor | None = None,
    reduce_cmd: ReduceCommand = IDLE,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    function = operator_name(op, "op", ACTIVATIONS)
    dst = tile(core, dst, "dst")
    data = like(core, data, "data", dst)
    steps: list[Step] = [("multiply", fp32_scalar(core, scale, "scale", dst), False)]
    if bias is not None:
        steps.append(("add", scalar(core, bias, "bias", dst), False))
        refuse_dtype(bias, "bias", (TFLOAT32,))
    check_together(dst, data, steps[0][1], steps[-1][1])
    accumulation = _accumulation(core, dst, reduce_op, ("add",), reduce_res, reduce_cmd)
    core.tally.charge_activation(dst, reads_out=reduce_res is not None)
    if core.computes:
        accumulation.write(core, dst, data, _activated(core, function, chain(core, data, steps)))
    return HANDLE


def activation_reduce(
    dst: Tensor,
    op: Operator,
    data: Tensor,
    reduce_op: Operator,
    reduce_res: Tensor,
    bias: Operand | None = None,
    scale: Operand = 1.0,
    name: str | None = None,
) -> NkiInstruction:
    return activation(dst, op, data, bias, scale, reduce_op, reduce_res, ReduceCommand.reset_reduce)


def activate2(
    dst: Tensor,
    op: Operator,
    data: Tensor,
    imm0: Operand,
    imm1: Operand,
    op0: Operator,
    op1: Operator,
    relu_param: Operand = 0.0,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_op: Operator | None = None,
    reduce_res: Tensor | None = None,
    reduce_cmd: ReduceCommand = IDLE,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    core.need_trn3("this instruction")
    function = operator_name(op, "op", (*ACTIVATIONS, "prelu"))
    first = operator_name(op0, "op0", ("multiply", "add", "subtract", "bypass"))
    second = operator_name(op1, "op1", ("add", "subtract", "bypass") if first == "multiply" else ("bypass",))
    dst = tile(core, dst, "dst")
    data = like(core, data, "data", dst)
    steps = [
        (operator, scalar(core, operand, role, dst), reverse)
        for operator, operand, role, reverse in (
            (first, imm0, "imm0", reverse0),
            (second, imm1, "imm1", reverse1),
        )
        if operator != "bypass"
    ]
    slope = scalar(core, relu_param, "relu_param", dst)
    check_together(dst, data, slope, *(operand for _, operand, _ in steps))
    accumulation = _accumulation(core, dst, reduce_op, ("add", "maximum", "minimum"), reduce_res, reduce_cmd)
    core.tally.charge_activation(dst, reads_out=reduce_res is not None)
    if core.computes:
        values = chain(core, data, steps)
        if function == "prelu":
            values = memory.elementwise(
                lambda x, a: np.where(x > 0, x, a * x), values, memory.read(core, slope)
            )
        else:
            values = _activated(core, function, values)
        accumulation.write(core, dst, data, values)
    return HANDLE


def _accumulation(
    core: Core,
    dst: Tensor,
    reduce_op: Operator | None,
    folds: tuple[str, ...],
    reduce_res: Tensor | None,
    command: ReduceCommand,
) -> Accumulation:
    check_member(command, "reduce_cmd", WITHOUT_LOAD)
    if reduce_op is None and command in ALWAYS_REDUCING:
        raise SureError(f"nisa.{command} needs a reduce_op", hint="pass reduce_op=nl.add")
    fold = "add" if reduce_op is None else operator_name(reduce_op, "reduce_op", folds)
    result = result_column(core, reduce_res, dst)
    return Accumulation(SCALAR, fold, command, result)


def _activated(core: Core, function: str, inputs: Values) -> Values:
    values = memory.elementwise(ACTIVATIONS[function], inputs)
    if function not in ACTIVATION_RANGES:
        return values
    low, high = ACTIVATION_RANGES[function]
    arguments = np.abs(inputs.data) if function == "reciprocal" else inputs.data
    outside = (arguments < low) | (arguments > high)
    if inputs.poison is not None:
        outside &= inputs.poison == 0
    if not outside.any():
        return values
    cause = f"nl.{function} of a value outside its valid range, {low:.3g} to {high:.3g}"
    mark = core.device.poison_for(core.device.current_line(), cause)
    return memory.chosen(Values(outside), Values(values.data, np.full((1, 1), mark, np.uint8)), values)
