"""SystemVerilog from `hw` modules, by CIRCT."""

from __future__ import annotations

from collections.abc import Sequence
from io import StringIO
from typing import Any

from xdsl.dialects.hw import HWModuleOp
from xdsl.printer import Printer

from sure_ir.diagnostics import SureError, UsageError

_OPTIONS = "disallowLocalVariables,disallowPackedArrays,locationInfoStyle=none,omitVersionComment"
_PIPELINE = (
    "builtin.module(hw.module(lower-seq-hlmem),lower-seq-to-sv,hw.module(hw-cleanup,prettify-verilog))"
)
_SEVERAL_TOPS = "// Each array is a top module of its own.\n/* verilator lint_off MULTITOP */\n"


def export_verilog(modules: Sequence[HWModuleOp]) -> str:
    try:
        from pycde import circt
        from pycde.circt import ir, passmanager
    except ImportError:
        raise UsageError(
            "Verilog is written by CIRCT, which is not installed", hint="pip install 'sure-ir[hardware]'"
        ) from None
    text, verilog = StringIO(), StringIO()
    for op in modules:
        Printer(text).print_op(op)
        text.write("\n")
    faults: list[str] = []

    def note(diagnostic: Any) -> bool:
        faults.append(str(diagnostic.message))
        return True

    with ir.Context() as context, ir.Location.unknown():
        # A forked child would wait for ever on the worker threads of its parent.
        context.enable_multithreading(False)
        circt.register_dialects(context)
        try:
            module = ir.Module.parse(text.getvalue())
            module.operation.attributes["circt.loweringOptions"] = ir.StringAttr.get(_OPTIONS)
            passmanager.PassManager.parse(_PIPELINE).run(module.operation)
        except ir.MLIRError as error:
            raise SureError(f"CIRCT refuses the hardware: {error}") from None
        # The export raises nothing when it fails.
        with context.attach_diagnostic_handler(note):
            circt.export_verilog(module, verilog)
    if faults:
        raise SureError(f"CIRCT cannot write the hardware as Verilog: {faults[0]}")
    tops = sum(op.sym_visibility is None for op in modules)
    return _SEVERAL_TOPS * (tops > 1) + verilog.getvalue()
