"""Checks what a caller gives a kernel, and turns it into arrays that any back end can use as they are."""

from sure_ir.arguments.arrays import address_of, numpy_dtype
from sure_ir.arguments.binder import Binder, Call

__all__ = ["Binder", "Call", "address_of", "numpy_dtype"]
