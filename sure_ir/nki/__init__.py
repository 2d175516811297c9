"""NKI, the kernel language of Trainium: printing kernels, running them on NumPy, and modelling their time."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sure_ir.nki.estimator import Estimate, estimate
    from sure_ir.nki.simulator import simulate

__all__ = ["Estimate", "estimate", "simulate"]

# Emitting a kernel should not pay for importing NumPy and the simulator.
_HOMES = {"Estimate": "estimator", "estimate": "estimator", "simulate": "simulator"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
