"""A compiler for systems of uniform recurrence equations."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sure_ir.diagnostics import SureError, SureWarning

if TYPE_CHECKING:
    from sure_ir import nki, ops
    from sure_ir.api import Kernel, Program, load, parse

__version__ = "0.1.0"
__all__ = ["Kernel", "Program", "SureError", "SureWarning", "load", "nki", "ops", "parse"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Each part is imported on first use, so that `sure-opt` never waits for NumPy."""
        if name in ("nki", "ops", "torch"):
            return import_module(f"{__name__}.{name}")
        if name in __all__:
            return getattr(import_module(f"{__name__}.api"), name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
