"""The processor that we run on, and those that code can be built for."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from sure_ir.diagnostics import UsageError
from sure_ir.machines.cpu import CORES, CPUS, CpuTarget

_VARIABLE = "SURE_IR_CPU"
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_IDENTIFYING = ("vendor_id", "cpu family", "model", "flags", "CPU", "Features")


def cpu_target(name: str) -> CpuTarget:
    if name == "host":
        return host_cpu()
    if name not in CPUS:
        raise UsageError(f"unknown CPU '{name}'", hint=f"use one of host, {', '.join(CPUS)}")
    return CPUS[name]


def host_cpu() -> CpuTarget:
    """The target that `SURE_IR_CPU` names, or else this processor."""
    name, own = _chosen_name(), _this_processor()
    if name == "host":
        return own
    runnable = [other for other, target in CPUS.items() if _can_run(own, target)]
    if name not in runnable:
        fault = "this processor cannot run" if name in CPUS else "is not a known CPU"
        raise UsageError(
            f"{_VARIABLE} is '{name}', which {fault}",
            hint=f"unset it, or set it to one of {', '.join(['host', *runnable])}",
        )
    return replace(CPUS[name], triple=own.triple)


def describe_host() -> str:
    """Tells apart any two meanings of `host` that need different code. On Linux this avoids loading LLVM."""
    return f"{_chosen_name()} on {_describe_processor()}"


def _chosen_name() -> str:
    return os.environ.get(_VARIABLE) or "host"


def _can_run(processor: CpuTarget, target: CpuTarget) -> bool:
    return all(has_feature(processor, feature.lstrip("+")) for feature in target.features.split(","))


@cache
def _this_processor() -> CpuTarget:
    from llvmlite import binding

    triple, core = binding.get_process_triple(), binding.get_host_cpu_name()
    features = binding.get_host_cpu_features()
    if not triple.startswith("x86"):
        family = CPUS["neon"]
    elif features.get("avx512f"):
        family = CPUS["avx512"]
    else:
        family = replace(CPUS["avx2"], vector_bytes=32 if features.get("avx") else 16)
    # LLVM does not list NEON on every system, though each 64-bit Arm has it.
    features |= {"neon": True} if triple.startswith(("aarch64", "arm64")) else {}
    own: dict[str, Any] = CORES.get((core, family.vector_bytes), {}) | _cache_sizes()
    return replace(family, triple=triple, cpu=core, features=features.flatten(), **own)


@cache
def _describe_processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            first_core = takewhile(str.strip, lines)
            return "".join(line for line in first_core if line.startswith(_IDENTIFYING)) + str(_cache_sizes())
    except OSError:
        return str(_this_processor())


def _cache_sizes() -> dict[str, int]:
    """Those fields of a `CpuTarget` that Linux tells."""
    sizes = {}
    for name, file, unit in (
        ("l1_bytes", "index0/size", 1024),
        ("l1_ways", "index0/ways_of_associativity", 1),
        ("l2_bytes", "index2/size", 1024),
    ):
        with suppress(OSError, ValueError):
            sizes[name] = int((_CACHES / file).read_text().strip().removesuffix("K")) * unit
    return {name: size for name, size in sizes.items() if size}


def available_threads() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_x86(target: CpuTarget) -> bool:
    return target.triple.startswith("x86")


def has_feature(target: CpuTarget, feature: str) -> bool:
    return f"+{feature}," in f"{target.features},"
