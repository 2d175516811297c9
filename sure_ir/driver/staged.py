"""A function that was given as a `stage.program`, so that it can be run with the choices that it holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Region

from sure_ir.analysis.stages.legality import check_program
from sure_ir.diagnostics import SureError
from sure_ir.dialects.builtin import location_attr, location_of, memref_type, named
from sure_ir.dialects.model import Function
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.dialects.signature_attribute import record_signature
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.stage.writer import build_program
from sure_ir.dialects.sure import build_module, read_function
from sure_ir.targets.loops.placement import needs_initial_value


@dataclass(frozen=True)
class StagedFunction(Function):
    """Its systems are the stages, which is all that their meaning takes."""

    program: StagedProgram = field(kw_only=True)

    @staticmethod
    def of(name: str, program: StagedProgram) -> StagedFunction:
        first, *rest = (stage.system for stage in program.stages)
        unread = (t for t in program.inputs if t.name not in first.tensors)
        systems = (replace(first, inputs=(*first.inputs, *unread), typical=program.typical), *rest)
        inputs, outputs = (tuple(t.name for t in tensors) for tensors in (program.inputs, program.outputs))
        return StagedFunction(name, systems, inputs, outputs, program.symbols, program=program)

    @property
    def signature(self) -> Signature:
        program = self.program
        inputs, outputs = (
            tuple(TensorSpec(t.name, t.element, t.extents) for t in tensors)
            for tensors in (program.inputs, program.outputs)
        )
        updated = tuple(t.name for t in program.outputs if needs_initial_value(program, t))
        return Signature(self.name, inputs, outputs, program.symbols, updated)

    def specialized(self, sizes: Mapping[str, int]) -> Function:
        return Function(self.name, self.systems, self.inputs, self.outputs, self.symbols).specialized(sizes)


def read_any_function(op: func.FuncOp) -> Function:
    """A function of systems, or of one `stage.program` on its arguments."""
    programs = [child for child in op.walk() if isinstance(child, ProgramOp)]
    if not programs:
        return read_function(op)
    staged, arguments = programs[0], op.body.blocks[0].args
    if (
        list(op.body.blocks[0].ops)[:-1] != [staged]
        or staged.results
        or sorted(staged.operands, key=id) != sorted(arguments, key=id)
    ):
        problem = "stages can be run only as one stage.program that takes each memref of its function"
        raise SureError(problem, location_of(staged), "run the systems that they were formed from")
    check_program(program := staged.read())
    if not {tensor.name for tensor in program.outputs} <= {
        n for stage in program.stages for n in stage.writes
    }:
        raise SureError("some stage must write each of outs", location_of(staged))
    position = {name: arguments.index(value) for name, value in staged.tensor_operands.items()}
    inputs, outputs = (
        tuple(sorted(tensors, key=lambda t: position[t.name]))
        for tensors in (program.inputs, program.outputs)
    )
    symbols = tuple(sorted(program.symbols, key=lambda name: arguments.index(staged.size_operands[name])))
    return StagedFunction.of(
        op.sym_name.data, replace(program, inputs=inputs, outputs=outputs, symbols=symbols)
    )


def module_of(function: Function) -> builtin.ModuleOp:
    """As `build_module`, but stages stay stages."""
    if not isinstance(function, StagedFunction):
        return build_module(function)
    program = function.program
    tensors = program.inputs + program.outputs
    types = [
        *(memref_type(t.element, t.extents) for t in tensors),
        *[builtin.IndexType()] * len(program.symbols),
    ]
    block, names = Block(arg_types=types), (*function.inputs, *function.outputs, *program.symbols)
    values = [(name, named(value, name)) for name, value in zip(names, block.args, strict=True)]
    block.add_ops(
        [build_program(program, dict(values[: len(tensors)]), dict(values[len(tensors) :])), func.ReturnOp()]
    )
    op = func.FuncOp(function.name, (types, ()), Region(block))
    record_signature(op, function.signature)
    module = builtin.ModuleOp([op])
    module.location = op.location = location_attr(program.location)
    return module
