"""The native code that kernels call: a pool of threads and a store of scratch memory.

It is written in LLVM IR, so that it needs no C compiler and can be part of any object file.
"""

from __future__ import annotations

from enum import IntEnum
from pathlib import Path

ENTRY = "sure_entry"
"""What `object_code` exports: `void (ptr run, ptr arguments)`, with 8 bytes for each argument.

A run is one call of a kernel: `{i32 status, i32 threads}`. Code stops soon after the status is set.
"""
MAX_THREADS = 1024

# Objects from different releases may meet in one C program, so raise the number if a layout changes.
ACQUIRE, RELEASE = "sure_rt1_acquire", "sure_rt1_release"
FORK_JOIN, LAUNCH = "sure_rt1_fork_join", "sure_rt1_launch"

# The plainest processor of a family, and an instruction that slows a spinning thread.
_X86 = "x86-64", "@llvm.x86.sse2.pause()"
_ARM = "generic", "@llvm.aarch64.isb(i32 15)"


class Status(IntEnum):
    OK = 0
    OUT_OF_MEMORY = 1
    BAD_SIZE = 2
    INTERRUPTED = 3
    OUT_OF_RANGE = 4


def runtime_text(triple: str, *parts: str) -> str:
    """The named `.ll` files as one module, for the plainest processor of its family."""
    cpu, relax = _X86 if triple.startswith("x86") else _ARM
    texts = [(Path(__file__).parent / f"{part}.ll").read_text() for part in parts]
    texts.append(f'attributes #0 = {{ nounwind "target-cpu"="{cpu}" "target-features"="" }}\n')
    return "\n".join(texts).replace("$RELAX", relax).replace("$MAX_THREADS", str(MAX_THREADS))
