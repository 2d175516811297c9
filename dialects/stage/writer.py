"""From a staged program to its ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.ir import Block, Operation, Region, SSAValue

from sure_ir.dialects.builtin import TYPES, Scope, integers, location_attr, strings
from sure_ir.dialects.model import Tensor
from sure_ir.dialects.stage import spelling
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram
from sure_ir.dialects.stage.ops import STAGE_OPS, BufferOp, GroupOp
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.sure.writer import build_body


def build_program(
    program: StagedProgram, tensors: Mapping[str, SSAValue], sizes: Mapping[str, SSAValue]
) -> ProgramOp:
    scope, declared = Scope((), program.symbols), program.inputs + program.outputs
    outs = [tensors[tensor.name] for tensor in program.outputs]
    op = ProgramOp.build(
        operands=[[tensors[t.name] for t in program.inputs], outs, [sizes[name] for name in program.symbols]],
        result_types=[[out.type for out in outs if isinstance(out.type, TensorType)]],
        properties={
            "parameters": strings(program.symbols),
            "typical": DictionaryAttr({name: IntegerAttr(n, i64) for name, n in program.typical.items()}),
            "tensors": strings(tensor.name for tensor in declared),
            "extents": ArrayAttr([scope.to_map(tensor.extents) for tensor in declared]),
            "target": StringAttr(program.target) if program.target else None,
            "fast_math": UnitAttr() if program.fast_math else None,
        },
        regions=[_body(program, program.buffers, program.steps)],
    )
    op.location = location_attr(program.location)
    return op


def _body(program: StagedProgram, buffers: Iterable[Tensor], steps: Iterable[Stage | Group]) -> Region:
    scope = Scope((), program.symbols)
    ops: list[Operation] = [
        BufferOp.create(
            properties={
                "label": StringAttr(t.name),
                "extents": scope.to_map(t.extents),
                "element": TYPES[t.element],
            }
        )
        for t in buffers
    ]
    for step in steps:
        ops.append(_group(program, step) if isinstance(step, Group) else _stage(step))
        ops[-1].location = location_attr(step.location)
    return Region(Block(ops))


def _group(program: StagedProgram, group: Group) -> GroupOp:
    scope = Scope((), program.symbols)
    slices = {
        name: spelling.slice_attr(len(program.tensors[name].extents), windows)
        for name, windows in group.slices.items()
    }
    return GroupOp.build(
        properties={
            "axes": strings(axis.name for axis in group.axes),
            "starts": scope.to_map(axis.start for axis in group.axes),
            "stops": scope.to_map(axis.stop for axis in group.axes),
            "sizes": integers(axis.size for axis in group.axes),
            "slices": DictionaryAttr(slices),
            "parallel": IntegerAttr(group.task, i64) if group.parallel else None,
        },
        regions=[_body(program, group.buffers, group.stages)],
    )


def _stage(stage: Stage) -> Operation:
    options = stage.choice.options if stage.choice else {}
    return STAGE_OPS[stage.structure.kind].build(
        properties={
            "indices": strings(stage.system.indices),
            "roles": DictionaryAttr({role: strings(names) for role, names in stage.structure.roles.items()}),
            "method": StringAttr(stage.choice.method) if stage.choice else None,
            "options": DictionaryAttr({name: spelling.option_attr(value) for name, value in options.items()}),
        },
        regions=[build_body(stage.system)],
    )
