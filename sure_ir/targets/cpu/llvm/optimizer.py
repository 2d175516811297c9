"""LLVM's optimiser and code generator."""

from __future__ import annotations

from typing import Any

from llvmlite import binding

from sure_ir.diagnostics import SureError
from sure_ir.machines.cpu import CpuTarget


def target_machine(target: CpuTarget) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=3, reloc="pic", codemodel="small"
    )


class LlvmModule:
    """Texts of LLVM IR, linked into one module and optimised for a target."""

    def __init__(self, target: CpuTarget, *texts: str) -> None:
        self._machine = target_machine(target)
        # A context is not safe to share between threads, and never frees its constants.
        context = binding.create_context()
        head = f'target triple = "{target.triple}"\ntarget datalayout = "{self._machine.target_data}"\n'
        try:
            self._module, *others = (binding.parse_assembly(head + text, context) for text in texts)
            for other in others:
                self._module.link_in(other)
            self._module.verify()
        except RuntimeError as error:
            raise SureError(f"LLVM refuses the code for this function: {error}") from None
        passes = binding.create_pass_builder(self._machine, binding.create_pipeline_tuning_options(3))
        manager = passes.getModulePassManager()
        manager.run(self._module, passes)
        # llvmlite's `close` reaches the wrong base class and frees nothing, though the passes hold 0.4 MB.
        binding.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()

    def text(self) -> str:
        return str(self._module)

    def object_code(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))
