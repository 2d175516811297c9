"""What a module can be turned into. Each target first runs the lowering that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.diagnostics import SureError, UsageError, remark
from sure_ir.dialects import signature_attribute
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.model import Function
from sure_ir.dialects.signature import Signature
from sure_ir.dialects.sure.functions import has_plain_arguments
from sure_ir.dialects.text import new_context, print_mlir
from sure_ir.driver.loading import choose_function, exact_signature, program_in
from sure_ir.driver.staged import StagedFunction, module_of, read_any_function
from sure_ir.machines.cpu import CpuTarget
from sure_ir.passes import load_pass
from sure_ir.passes.pipeline import configure, run_passes
from sure_ir.passes.staging import unlowered

LOWERINGS = {
    "mlir": None,
    "sure": None,
    "affine": "lower-to-affine",
    "scf": "lower-to-scf",
    "linalg": "lower-to-linalg",
    "llvm": "lower-for-cpu",
    "object": "lower-for-cpu",
    "c-header": "lower-for-cpu",
    "nki": "lower-to-tiles",
    "hw": "lower-to-hw",
    "verilog": "lower-to-hw",
    "testbench": "lower-to-hw",
}
"""Each format, with the pass that leads to it."""


def emit_function(function: Function, format: str, options: Mapping[str, object]) -> str | bytes:
    """`options` are those of the format's pass."""
    lowering = LOWERINGS[format]
    if lowering is None and options:
        raise UsageError(f"the format '{format}' has no option '{min(options)}'", hint="it takes none")
    passes = [configure(load_pass(lowering), options, f"the format '{format}'")] if lowering else []
    module, context = module_of(function), new_context()
    if format in EMITTERS:
        return emit_module(module, context, passes, format)
    run_passes(passes, context, module)
    return print_mlir(module, context)


def emit_module(
    module: ModuleOp, context: Context, passes: Iterable[ModulePass], target: str, name: str | None = None
) -> str | bytes:
    """Run `passes`, and lower what systems remain. `name` picks one of several functions."""
    lowering = LOWERINGS[target]
    if lowering == "lower-to-hw":
        from sure_ir.driver.hardware import design_arrays

        design_arrays(module, context, passes, target)
        return EMITTERS[target](module, name)
    for each in passes:
        # Any pass may be the one that lowers the systems, after which it would be too late.
        if lowering:
            _make_kernels(module)
        run_passes([each], context, module)
    if lowering and unlowered(module):
        if name is not None:
            module = ModuleOp([program_in(module, name).clone()])
        _make_kernels(module, strict=True)
        run_passes([load_pass(lowering)()], context, module)
    return EMITTERS[target](module, name)


def loadable_code(function: Function, fast_math: bool) -> tuple[bytes, Signature]:
    """Machine code for this process."""
    from sure_ir.passes.verify_lowering import verifies_own_plans
    from sure_ir.targets.cpu.compile import object_code

    module = module_of(function)
    _make_kernels(module)
    lowering = configure(load_pass("lower-for-cpu"), {"fast_math": fast_math}, "native")
    # Only LLVM sees this IR, and verifies it in a fraction of the time.
    run_passes([lowering], new_context(), module, verifies=verifies_own_plans())
    op, signature, cpu = _native_kernel(module, function.name)
    return object_code(op, signature, cpu), signature


def nki_kernel(
    function: Function, sizes: Mapping[str, int], target: str, fast_math: bool
) -> tuple[str, Signature]:
    """The text of `kernel`, which has fixed shapes. Stages keep their choices, unless made for a CPU."""
    from sure_ir.passes.machines import is_cpu

    is_kept = (
        isinstance(function, StagedFunction) and not sizes and not is_cpu(function.program.target or target)
    )
    fixed = replace(function if is_kept else function.specialized(sizes), name="kernel")
    return str(emit_function(fixed, "nki", {"target": target, "fast_math": fast_math})), exact_signature(
        fixed
    )


def _make_kernels(module: ModuleOp, strict: bool = False) -> None:
    """Give each function of systems a kernel's arguments, and a record of them that outlasts lowering."""
    for op in [
        op
        for op in module.ops
        if isinstance(op, FuncOp) and signature_attribute.ATTRIBUTE not in op.attributes
    ]:
        try:
            function = read_any_function(op)
        except SureError:
            # Unless this is the last chance, a later pass may yet turn its other ops into systems.
            if strict and unlowered(op):
                raise
            continue
        for constant in function.constants:
            remark(f"the constant '{constant}' becomes an input of the kernel", location_of(op))
        if has_plain_arguments(op, function) and not isinstance(function, StagedFunction):
            signature_attribute.record_signature(op, exact_signature(function))
        else:
            block = module_of(function).body.block
            kernel = block.detach_op(next(iter(block.ops)))
            assert isinstance(kernel, FuncOp)
            signature_attribute.record_signature(kernel, exact_signature(function))
            Rewriter.replace_op(op, kernel)


def _native_kernel(module: ModuleOp, name: str | None) -> tuple[FuncOp, Signature, CpuTarget]:
    from sure_ir.targets.cpu.host import cpu_target

    kernels = [
        op
        for op in module.walk()
        if isinstance(op, FuncOp) and signature_attribute.ATTRIBUTE in op.attributes
    ]
    op = choose_function(module, kernels, name)
    cpu = op.attributes.get("sure.cpu")
    return (
        op,
        signature_attribute.signature_of(op),
        cpu_target(cpu.data if isinstance(cpu, StringAttr) else "host"),
    )


def _sure(module: ModuleOp, name: str | None) -> str:
    from sure_ir.lang.printer import print_function
    from sure_ir.passes.to_short_form import to_short_form

    function = read_any_function(program_in(module, name))
    (system, *others) = function.systems
    if system.is_lean and not others:
        function = replace(function, systems=(to_short_form(system),))
    return print_function(function)


def _llvm(module: ModuleOp, name: str | None) -> str:
    from sure_ir.targets.cpu.compile import llvm_text

    return llvm_text(*_native_kernel(module, name))


def _object(module: ModuleOp, name: str | None) -> bytes:
    from sure_ir.targets.cpu.aot import object_file

    return object_file(*_native_kernel(module, name))


def _c_header(module: ModuleOp, name: str | None) -> str:
    from sure_ir.targets.cpu.aot import c_header

    return c_header(_native_kernel(module, name)[1])


def _nki(module: ModuleOp, name: str | None) -> str:
    from sure_ir.targets.trainium.emitter import emit_nki

    return emit_nki(module)


def _verilog(module: ModuleOp, name: str | None) -> str:
    from sure_ir.driver.hardware import emit_verilog

    return emit_verilog(module, name)


def _testbench(module: ModuleOp, name: str | None) -> str:
    from sure_ir.driver.hardware import emit_testbench

    return emit_testbench(module, name)


EMITTERS: dict[str, Callable[[ModuleOp, str | None], str | bytes]] = {
    "sure": _sure,
    "llvm": _llvm,
    "object": _object,
    "c-header": _c_header,
    "nki": _nki,
    "verilog": _verilog,
    "testbench": _testbench,
}
