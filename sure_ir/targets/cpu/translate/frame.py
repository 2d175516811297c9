"""The state of one function being translated: its values, and the memory it must give back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from sure_ir.targets.cpu.host import is_x86
from sure_ir.targets.cpu.llvm.writer import I32, I64, POINTER, VOID, Function, Value, constant
from sure_ir.targets.cpu.runtime import ACQUIRE, RELEASE, Status
from sure_ir.targets.cpu.translate.polling import LoopWork
from sure_ir.targets.cpu.translate.types import llvm_type

PAGE_BYTES = 4096
_STACK_BYTES = 8192
"""How much of its stack a function may use for buffers. The caller's stack may be as small as 32 KiB."""
_STAGGER_BYTES = 9 * 64
"""Blocks start on a page. Buffers start at different places in theirs, so as not to meet in the cache."""
_NULL = Value(POINTER, "null")


class Slot(NamedTuple):
    """The two stack cells that record a block of scratch memory. The first is null when none is held."""

    block: Value
    byte_count: Value


class Frame:
    def __init__(
        self, function: Function, run: Value, loops: Mapping[Operation, LoopWork], thread: Value | None = None
    ) -> None:
        self.function = function
        self.run = run
        self.loops = loops
        self.is_worker = thread is not None
        self.values: dict[SSAValue, Value] = {}
        self.extents: dict[SSAValue, list[Value]] = {}
        self.has_streamed = False
        self._thread = thread or constant(I64, 0)
        self._slots: dict[SSAValue, Slot] = {}
        self._stack_bytes = 0

    def values_of(self, values: Iterable[SSAValue]) -> list[Value]:
        return [self.values[value] for value in values]

    def add_parameter(self, value: SSAValue) -> None:
        type_ = llvm_type(value)
        self.values[value] = self.function.parameter(type_, "noalias" if type_ == POINTER else "")

    def poll(self) -> None:
        """Leave the function if the run has been interrupted, or has failed on another thread."""
        # Unordered, since a stronger load would stop LLVM from moving other accesses across it.
        status = self.function.emit(I32, f"load atomic volatile i32, {self.run} unordered, align 4")
        self.function.leave_if(self.function.compare("ne", status, Status.OK), "exit")

    def fence_streams(self) -> None:
        """Order the non-temporal stores so far before whatever tells another thread to read them."""
        if self.has_streamed and is_x86(self.function.module.target):
            self.function.call(VOID, "llvm.x86.sse.sfence")

    def on_stack(self, byte_count: int, alignment: int) -> Value | None:
        """A buffer on the stack, if there is room."""
        if self._stack_bytes + byte_count > _STACK_BYTES:
            return None
        self._stack_bytes += byte_count
        return self.function.alloca(byte_count, alignment)

    def acquire(self, owner: SSAValue, byte_count: Value, alignment: int) -> Value:
        """A buffer from the runtime, held until it is released or asked for again, or the function ends."""
        function = self.function
        slot = self._slots[owner] = Slot(function.alloca(8), function.alloca(8))
        with function.at_entry():
            function.store(_NULL, slot.block)
            function.store(constant(I64, 0), slot.byte_count)
        self.release(owner)
        stagger = len(self._slots) * _STAGGER_BYTES % PAGE_BYTES // alignment * alignment
        total = function.intrinsic("uadd.sat", byte_count, stagger)
        declaration = f"declare noalias align {PAGE_BYTES} ptr @{ACQUIRE}(i64, i64) nounwind"
        function.module.declarations[ACQUIRE] = declaration
        block = function.call(POINTER, ACQUIRE, total, self._thread)
        function.store(block, slot.block)
        function.store(total, slot.byte_count)
        function.leave_if(function.compare("eq", block, _NULL), "out_of_memory")
        return function.offset(block, stagger)

    def release(self, owner: SSAValue) -> None:
        """Give back the owner's buffer, if this function took it from the runtime."""
        if owner not in self._slots:
            return
        function, slot = self.function, self._slots[owner]
        block, byte_count = function.load(POINTER, slot.block), function.load(I64, slot.byte_count)

        def give_back() -> list[Value]:
            self.fence_streams()
            function.call(VOID, RELEASE, block, byte_count, self._thread)
            function.store(_NULL, slot.block)
            return []

        function.choose(function.compare("ne", block, _NULL), give_back, list)

    def finish(self) -> None:
        function = self.function
        function.jump("exit")
        for status in (Status.OUT_OF_MEMORY, Status.OUT_OF_RANGE):
            function.begin(status.name.lower())
            function.do(f"store atomic i32 {status:d}, {self.run} monotonic, align 4")
            function.jump("exit")
        function.begin("exit")
        self.fence_streams()
        for owner in self._slots:
            self.release(owner)
        # Inlining would turn `noalias` into scopes, which are slower to compile and easier to lose.
        function.finish(attributes="noinline")
