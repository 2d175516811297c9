"""What a module can be turned into. Each target first runs the lowering that it needs."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from sure_ir.diagnostics import SureError
from sure_ir.dialects.sure import build_module, read_function
from sure_ir.dialects.sure.functions import has_plain_arguments
from sure_ir.loading import program_in
from sure_ir.passes import load_pass
from sure_ir.passes.base import system_ops
from sure_ir.passes.pipeline import run_passes

Emitter = Callable[[ModuleOp, Context, str | None], str | bytes]
"""Takes the name of the function to emit, which matters only if the module has several."""


def emit_sure(module: ModuleOp, context: Context, name: str | None = None) -> str:
    from sure_ir.lang.printer import print_function

    return print_function(read_function(program_in(module, name)))


def emit_llvm(module: ModuleOp, context: Context, name: str | None = None) -> str:
    from sure_ir.cpu.compile import llvm_ir

    return llvm_ir(_lowered(module, context, "lower-for-cpu", name))


def emit_object(module: ModuleOp, context: Context, name: str | None = None) -> bytes:
    from sure_ir.cpu.aot import object_file

    return object_file(_lowered(module, context, "lower-for-cpu", name))


def emit_c_header(module: ModuleOp, context: Context, name: str | None = None) -> str:
    from sure_ir.cpu.aot import c_header

    return c_header(_lowered(module, context, "lower-for-cpu", name))


def emit_nki(module: ModuleOp, context: Context, name: str | None = None) -> str:
    from sure_ir.nki import emitter

    return emitter.emit_nki(_lowered(module, context, "lower-to-tiles", name))


EMITTERS: dict[str, Emitter] = {
    "sure": emit_sure,
    "llvm": emit_llvm,
    "object": emit_object,
    "c-header": emit_c_header,
    "nki": emit_nki,
}


def _lowered(module: ModuleOp, context: Context, lowering: str, name: str | None) -> ModuleOp:
    if not system_ops(module):
        return module
    if name is not None:
        module = ModuleOp([program_in(module, name).clone()])
    for op in [op for op in module.ops if isinstance(op, FuncOp) and system_ops(op)]:
        _make_kernel(op)
    run_passes([load_pass(lowering)()], context, module)
    return module


def _make_kernel(op: FuncOp) -> None:
    """Give a function on tensors, or with its arguments in another order, the arguments of a kernel."""
    try:
        function = read_function(op)
    except SureError:
        # It holds other ops too, so it keeps its arguments; the back end says if it cannot take them.
        return
    if not has_plain_arguments(op, function):
        (kernel,) = build_module(function).ops
        kernel.detach()
        Rewriter.replace_op(op, kernel)
