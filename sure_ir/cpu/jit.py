"""Loads machine code into this process and calls it."""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
from functools import cache
from typing import Any

from llvmlite import binding

from sure_ir.arguments import Call
from sure_ir.cpu import cache as disk
from sure_ir.cpu.host import host_cpu
from sure_ir.cpu.machine import LlvmModule, target_machine
from sure_ir.cpu.runtime import ENTRY, MAX_THREADS, Status, runtime_text
from sure_ir.diagnostics import SureError
from sure_ir.signature import Signature

_RUNTIME = "runtime"
_LAUNCH = "sure_rt1_launch"
_LAUNCH_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_int)


class _Linker:
    """Holds the runtime, and links kernels to it. Workers run its code for ever, so it is never dropped."""

    def __init__(self) -> None:
        self._jit = binding.create_lljit_compiler(
            target_machine(host_cpu()), use_jit_link=True, suppress_errors=True
        )
        self._numbers = itertools.count()
        self._runtime = self._link(binding.JITLibraryBuilder(), _runtime_code(), _LAUNCH, _RUNTIME)
        self.launch = _LAUNCH_TYPE(self._runtime[_LAUNCH])

    def load(self, code: bytes) -> Any:
        """The kernel stays loaded for as long as the result is kept."""
        library = binding.JITLibraryBuilder().add_jit_library(_RUNTIME)
        return self._link(library, code, ENTRY, f"kernel{next(self._numbers)}")

    def _link(self, library: Any, code: bytes, symbol: str, name: str) -> Any:
        try:
            return (
                library.add_object_img(code).add_current_process().export_symbol(symbol).link(self._jit, name)
            )
        except RuntimeError as error:
            raise SureError(f"cannot load native code: {error}") from None


_linker = cache(_Linker)


def _runtime_code() -> bytes:
    code = disk.read(_RUNTIME)
    if code is None:
        target = host_cpu()
        code = LlvmModule(target, runtime_text(target.triple, "pool", "scratch", "launch")).object_code()
        disk.write(_RUNTIME, code)
    return code


class NativeFunction:
    """A kernel from `compile.object_code`. Any number of threads may call it at once."""

    def __init__(self, code: bytes, signature: Signature) -> None:
        self._name = signature.name
        self._linker = _linker()
        self._library = self._linker.load(code)
        self._entry = self._library[ENTRY]
        self._pack = struct.Struct(f"{len(signature.tensors)}P{len(signature.sizes)}q").pack

    def __call__(self, call: Call, threads: int) -> None:
        """Fill the outputs of `call`, which a `Binder` of the same signature has made."""
        addresses = [array.ctypes.data for array in (*call.inputs.values(), *call.outputs.values())]
        arguments = self._pack(*addresses, *call.sizes.values())
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        status = self._linker.launch(self._entry, arguments, min(threads, MAX_THREADS), on_main_thread)
        if status == Status.OK:
            return
        if status == Status.OUT_OF_MEMORY:
            raise SureError(
                f"there is not enough memory for the temporary values of '{self._name}'",
                hint="use smaller sizes",
            )
        # Python's usual handler has raised KeyboardInterrupt by now. This is for one that raises nothing.
        raise SureError(f"'{self._name}' was interrupted, and its outputs are incomplete")
