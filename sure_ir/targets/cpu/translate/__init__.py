"""Translates func, arith, math, scf, memref and vector ops to LLVM IR."""

from __future__ import annotations

from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType
from xdsl.dialects.func import FuncOp

from sure_ir.dialects.signature import Signature
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.llvm.writer import I64, POINTER, Function, Module, Type, constant
from sure_ir.targets.cpu.translate.control import translate_block
from sure_ir.targets.cpu.translate.frame import Frame
from sure_ir.targets.cpu.translate.indices import evaluate
from sure_ir.targets.cpu.translate.polling import survey_loops
from sure_ir.targets.cpu.translate.types import memref_type, unsupported

KERNEL = "kernel"


def argument_types(signature: Signature) -> list[Type]:
    return [POINTER] * len(signature.tensors) + [I64] * len(signature.sizes)


def translate(func_op: FuncOp, signature: Signature, target: CpuTarget) -> Module:
    """A module whose internal function `KERNEL` takes a run, then the arguments of `func_op`."""
    _check_arguments(func_op, signature)
    module = Module(target)
    function = Function(module, KERNEL)
    frame = Frame(function, function.parameter(POINTER), survey_loops(func_op))
    arguments = func_op.body.block.args
    for argument in arguments:
        frame.add_parameter(argument)
    sizes = dict(zip(signature.sizes, frame.values_of(arguments[len(signature.tensors) :]), strict=True))
    for argument, tensor in zip(arguments, signature.tensors, strict=False):
        frame.extents[argument] = [
            function.intrinsic("smax", evaluate(function, extent, sizes), 0)
            if static == DYNAMIC_INDEX
            else constant(I64, static)
            for static, extent in zip(memref_type(argument).get_shape(), tensor.extents, strict=True)
        ]
    translate_block(frame, func_op.body.block)
    frame.finish()
    return module


def _check_arguments(func_op: FuncOp, signature: Signature) -> None:
    if len(func_op.body.blocks) != 1 or func_op.function_type.outputs.data:
        raise unsupported(func_op, "a function that returns values or has no single block")
    ranks = [
        None if a.type == IndexType() else memref_type(a).get_num_dims() for a in func_op.body.block.args
    ]
    if ranks != [len(tensor.extents) for tensor in signature.tensors] + [None] * len(signature.sizes):
        raise unsupported(func_op, "a function whose arguments are not its tensors followed by its sizes")
