"""Places an object file in executable memory, with LLVM's linker."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import binding

from sure_ir.diagnostics import SureError


class Library:
    """The `addresses` of the exports stay valid for as long as this is kept.

    Symbols that `imports` lacks are looked for in the process, which has the C library.
    """

    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        # A JIT never forgets a library's name and symbols, so each library has its own.
        jit = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        try:
            loaded = builder.link(jit, "library")
        except RuntimeError as error:
            raise SureError(f"cannot load native code: {error}") from None
        self.addresses: dict[str, int] = {name: loaded[name] for name in exports}
        # The code must be unloaded before its JIT goes, whatever order the garbage collector takes.
        weakref.finalize(self, _unload, loaded, jit).atexit = False


def _unload(loaded: Any, jit: Any) -> None:
    loaded.close()
    jit.close()
