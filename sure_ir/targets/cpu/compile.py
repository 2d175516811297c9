"""Compiles a function of loops and vectors, as `--lower-for-cpu` leaves it."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp

from sure_ir.dialects.signature import Signature
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.aot import standalone_module
from sure_ir.targets.cpu.llvm.optimizer import LlvmModule
from sure_ir.targets.cpu.llvm.writer import POINTER, VOID, Function, Module
from sure_ir.targets.cpu.runtime import ENTRY
from sure_ir.targets.cpu.translate import KERNEL, argument_types, translate


def llvm_text(func_op: FuncOp, signature: Signature, target: CpuTarget) -> str:
    """The optimised LLVM IR of what `aot.object_file` holds: the kernel as a C function, and its runtime."""
    return standalone_module(func_op, signature, target).text()


def object_code(func_op: FuncOp, signature: Signature, target: CpuTarget) -> bytes:
    """Machine code for `NativeFunction` to load. It lacks the runtime, which loaded kernels share."""
    module = translate(func_op, signature, target)
    _add_entry(module, signature)
    return LlvmModule(target, str(module)).object_code()


def _add_entry(module: Module, signature: Signature) -> None:
    entry = Function(module, ENTRY)
    run, packed = entry.parameter(POINTER), entry.parameter(POINTER)
    types = argument_types(signature)
    arguments = [entry.load(type_, entry.offset(packed, 8 * n)) for n, type_ in enumerate(types)]
    entry.call(VOID, KERNEL, run, *arguments)
    entry.finish(linkage="")
