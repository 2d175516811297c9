"""Processors, as data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CpuTarget:
    """What code generation needs to know of a processor."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    l2_bytes: int
