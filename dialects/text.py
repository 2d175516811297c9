"""MLIR text to verified ops and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from io import StringIO

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Dialect, Operation
from xdsl.utils.exceptions import DiagnosticException

from sure_ir import limits
from sure_ir.diagnostics import Source, SureError
from sure_ir.dialects import DIALECTS
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.sure import SystemOp
from sure_ir.dialects.sure.size_limits import check_limits
from sure_ir.dialects.xdsl_patches.mlir_parser import MlirParser, first_line
from sure_ir.dialects.xdsl_patches.mlir_printer import AFFINE_ACCESSES, MlirPrinter, turn_symbols_into_dims
from sure_ir.dialects.xdsl_patches.scalar_expansion import is_scalar_expansion


def new_context(dialects: Mapping[str, Callable[[], Dialect]] | None = None) -> Context:
    """Knows our dialects and `dialects`, by default xDSL's, and lets the ops of any other through."""
    context = Context(allow_unregistered=True)
    for name, factory in {**(dialects or get_all_dialects()), **DIALECTS}.items():
        context.register_dialect(name, factory)
    return context


def parse_mlir(source: Source, context: Context) -> builtin.ModuleOp:
    limits.allow_deep_expressions()
    module = MlirParser(context, source).parse()
    verify(module)
    _check_order_of_uses(module)
    for op in module.walk():
        if op.name in AFFINE_ACCESSES:
            turn_symbols_into_dims(op)
        elif isinstance(op, SystemOp):
            check_limits(op)
    return module


def print_mlir(
    module: builtin.ModuleOp, context: Context, generic: bool = False, locations: bool = False
) -> str:
    stream = StringIO()
    printer = MlirPrinter(stream=stream, print_generic_format=generic, print_debuginfo=locations)
    printer.print_op(module)
    printer.print_metadata(context.loaded_dialects)
    return stream.getvalue() + "\n"


def verify(module: builtin.ModuleOp, preamble: str = "") -> None:
    """Verify inner ops before outer ones, so as to know which is at fault."""
    for op in module.walk(region_first=True):
        try:
            if not is_scalar_expansion(op):
                op.verify(verify_nested_ops=False)
            for block in (block for region in op.regions for block in region.blocks if block.is_empty):
                block.verify()
        except SureError as error:
            fault = error.diagnostic
            raise SureError(preamble + fault.message, fault.location or location_of(op), fault.hint) from None
        except Exception as error:
            # xDSL's verifiers also assert, and index without looking.
            is_explained = isinstance(error, DiagnosticException)
            message = (
                first_line(error) if is_explained else "it, or an op around it, is not built as it must be"
            )
            raise SureError(f"{preamble}'{op.name}' is invalid: {message}", location_of(op)) from error


def _check_order_of_uses(module: builtin.ModuleOp) -> None:
    """xDSL leaves this out. A module, a circuit, an unknown op and several blocks may have any order."""
    done: set[Operation] = set()
    for op in module.walk(region_first=True):
        for owner in (operand.owner for operand in op.operands):
            if not isinstance(owner, Operation) or owner in done or not (region := owner.parent_region()):
                continue
            is_graph = isinstance(region.parent, builtin.ModuleOp | builtin.UnregisteredOp)
            is_graph = is_graph or (region.parent is not None and region.parent.name == "hw.module")
            if not is_graph and region.first_block is region.last_block:
                raise SureError(
                    f"'{op.name}' uses the result of '{owner.name}' before it is computed", location_of(op)
                )
        done.add(op)
