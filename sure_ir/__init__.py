"""A compiler for systems of uniform recurrence equations."""

from sure_ir.diagnostics import SureError

__version__ = "0.1.0"
__all__ = ["SureError"]
