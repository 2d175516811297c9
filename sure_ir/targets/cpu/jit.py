"""Loads machine code into this process and calls it."""

from __future__ import annotations

import ctypes
import struct
import threading
from functools import cache

from sure_ir.arguments import Call, address_of
from sure_ir.diagnostics import SureError
from sure_ir.dialects.signature import Signature
from sure_ir.targets.cpu import cache as disk
from sure_ir.targets.cpu.host import host_cpu
from sure_ir.targets.cpu.linking import Library
from sure_ir.targets.cpu.runtime import (
    ACQUIRE,
    ENTRY,
    FORK_JOIN,
    LAUNCH,
    MAX_THREADS,
    RELEASE,
    Status,
    runtime_text,
)

_LAUNCH_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_int)


@cache
def _runtime() -> dict[str, int]:
    """The functions of the runtime, which all loaded kernels share."""
    code = disk.read("runtime")
    if code is None:
        from sure_ir.targets.cpu.llvm.optimizer import LlvmModule

        target = host_cpu()
        code = LlvmModule(target, runtime_text(target.triple, "pool", "scratch", "launch")).object_code()
        disk.write("runtime", code)
    library = Library(code, (ACQUIRE, RELEASE, FORK_JOIN, LAUNCH), {})
    # Idle workers still run this code while the interpreter shuts down, so it must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library.addresses


class LookupFailure(SureError):
    """Native code does not say which lookup it was."""


class NativeFunction:
    """A kernel from `compile.object_code`. Any number of threads may call it at once."""

    def __init__(self, code: bytes, signature: Signature) -> None:
        self._name = signature.name
        self._launch = _LAUNCH_TYPE(_runtime()[LAUNCH])
        self._library = Library(code, (ENTRY,), _runtime())
        self._entry = self._library.addresses[ENTRY]
        self._pack = struct.Struct(f"{len(signature.tensors)}P{len(signature.sizes)}q").pack

    def __call__(self, call: Call, threads: int) -> None:
        """Fill the outputs of `call`, which a `Binder` of the same signature has made."""
        arrays = *call.inputs.values(), *call.outputs.values()
        arguments = self._pack(*map(address_of, arrays), *call.sizes.values())
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        status = self._launch(self._entry, arguments, min(threads, MAX_THREADS), on_main_thread)
        if not status:
            return
        if status == Status.OUT_OF_MEMORY:
            raise SureError(
                f"there is not enough memory for the temporary values of '{self._name}'",
                hint="use smaller sizes",
            )
        if status == Status.OUT_OF_RANGE:
            raise LookupFailure(f"in '{self._name}', a subscript that comes from data is out of range")
        # Python's usual handler has raised KeyboardInterrupt by now. This is for one that raises nothing.
        raise SureError(f"'{self._name}' was interrupted, and its outputs are incomplete")
