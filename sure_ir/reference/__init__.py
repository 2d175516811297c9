"""The equations evaluated as written, point by point, with NumPy.

This is the witness that the compiler is tested against, so it uses neither isl nor any analysis.
"""

from sure_ir.reference.evaluator import evaluate

__all__ = ["evaluate"]
