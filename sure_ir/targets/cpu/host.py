"""The processor that we run on, and those that code can be built for."""

from __future__ import annotations

import os
from functools import cache
from itertools import takewhile
from pathlib import Path

from sure_ir.diagnostics import UsageError
from sure_ir.machines.cpu import CpuTarget

_X86 = "x86_64-unknown-linux-gnu"
_AVX2_FEATURES = "+avx2,+fma,+f16c"
_NAMED = {
    "avx512": CpuTarget(_X86, "x86-64-v4", f"{_AVX2_FEATURES},+avx512f,+avx512dq,+avx512vl", 64, 32, 2**20),
    "avx2": CpuTarget(_X86, "x86-64-v3", _AVX2_FEATURES, 32, 16, 2**19),
    "neon": CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 2**20),
}
_L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
_USUAL_L2_BYTES = 2**19
_IDENTIFYING = ("vendor_id", "cpu family", "model", "flags", "CPU", "Features")


def cpu_target(name: str) -> CpuTarget:
    if name == "host":
        return host_cpu()
    if name not in _NAMED:
        raise UsageError(f"unknown CPU '{name}'", hint=f"use one of host, {', '.join(_NAMED)}")
    return _NAMED[name]


@cache
def host_cpu() -> CpuTarget:
    from llvmlite import binding

    triple = binding.get_process_triple()
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        vector_bytes, registers = 64, 32
    elif features.get("avx"):
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 16 if triple.startswith("x86") else 32
    return CpuTarget(
        triple, binding.get_host_cpu_name(), features.flatten(), vector_bytes, registers, _l2_bytes()
    )


def describe_host() -> str:
    """Tells apart any two processors that need different code. On Linux this avoids loading LLVM."""
    try:
        with open("/proc/cpuinfo") as lines:
            first_core = takewhile(str.strip, lines)
            return "".join(line for line in first_core if line.startswith(_IDENTIFYING)) + str(_l2_bytes())
    except OSError:
        return str(host_cpu())


def _l2_bytes() -> int:
    try:
        return int(_L2_SIZE.read_text().strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return _USUAL_L2_BYTES


def available_threads() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_x86(target: CpuTarget) -> bool:
    return target.triple.startswith("x86")


def has_feature(target: CpuTarget, feature: str) -> bool:
    return f"+{feature}," in f"{target.features},"
