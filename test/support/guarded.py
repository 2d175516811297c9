"""Runs a native kernel so that a stray access or a missed write cannot go unseen.

Every array, scratch included, starts out as NaNs and lies against a page that may not be touched.
"""

import ctypes
import mmap
import os
from math import prod
from unittest.mock import patch

import numpy as np

from support import DTYPES, shape_of
from sure_ir.arguments import Binder
from sure_ir.targets.cpu import jit
from sure_ir.targets.cpu.compile import object_code
from sure_ir.targets.cpu.runtime import ACQUIRE, RELEASE
from sure_ir.targets.cpu.translate import frame

_GUARD_BYTES = 2**20
_LINE_BYTES = 64
_libc = ctypes.CDLL(None)


def guarded_bytes(count, at_end):
    """Bytes that are shared with child processes. The guard touches their last one, or else their first."""
    inside = count + -count % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * _GUARD_BYTES), np.uint8)
    for start in (0, _GUARD_BYTES + inside):
        assert not _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), _GUARD_BYTES, 0)
    start = _GUARD_BYTES + (inside - count) * at_end
    memory[start : start + count] = 255
    return memory[start : start + count]


class GuardedKernel:
    def __init__(self, func_op, signature, target):
        self._signature, self._at_end = signature, False
        self._free, self._held = {}, {}
        size, pointer = ctypes.c_int64, ctypes.c_void_p
        self._allocator = {
            ACQUIRE: ctypes.CFUNCTYPE(pointer, size, size)(self._acquire),
            RELEASE: ctypes.CFUNCTYPE(None, pointer, size, size)(self._release),
        }
        runtime = jit._runtime() | {n: ctypes.cast(f, pointer).value for n, f in self._allocator.items()}
        with (
            patch.multiple(frame, _STACK_BYTES=-1, _STAGGER_BYTES=0, PAGE_BYTES=_LINE_BYTES),
            patch.object(jit, "_runtime", lambda: runtime),
        ):
            self._native = jit.NativeFunction(object_code(func_op, signature, target), signature)

    def runs(self, inputs, sizes=None):
        """The outputs on one thread with guards after the arrays, and on two with guards before them."""
        calls = [(self._call(inputs, sizes, at_end), at_end, 2 - at_end) for at_end in (True, False)]
        if not (child := os.fork()):
            try:
                for call, self._at_end, threads in calls:
                    self._native(call, threads)
                os._exit(len(self._held) > 0)
            finally:
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == 0, f"the kernel {'faulted' if status < 0 else 'failed or kept memory'}: {status}"
        return [{name: array.copy() for name, array in call.outputs.items()} for call, _, _ in calls]

    def _call(self, inputs, sizes, at_end):
        arrays = {}
        for tensor in self._signature.tensors:
            shape, dtype = shape_of(tensor, sizes), np.dtype(DTYPES[tensor.element])
            arrays[tensor.name] = (
                guarded_bytes(prod(shape) * dtype.itemsize, at_end).view(dtype).reshape(shape)
            )
            if tensor.name in inputs:
                arrays[tensor.name][...] = inputs[tensor.name]
        outputs = {tensor.name: arrays[tensor.name] for tensor in self._signature.outputs}
        call = Binder(self._signature).bind({name: arrays[name] for name in inputs}, outputs, sizes)
        for name, array in (call.inputs | call.outputs).items():
            assert not array.size or array.ctypes.data == arrays[name].ctypes.data
        return call

    def _acquire(self, count, thread):
        key = count + -count % _LINE_BYTES or _LINE_BYTES, self._at_end
        shelf = self._free.setdefault((key, thread), [])
        block = shelf.pop() if shelf else guarded_bytes(*key)
        block[...] = 255
        self._held[block.ctypes.data] = shelf, block
        return block.ctypes.data

    def _release(self, address, count, thread):
        shelf, block = self._held.pop(address)
        shelf.append(block)
