"""Whole operators, written as recurrences and compiled like any other program."""

from sure_ir.ops.contraction import einsum, einsum_program
from sure_ir.ops.convolution import conv3d, conv3d_program
from sure_ir.ops.layer import ActFnType, BatchNormMode, ResidualAddLoc

__all__ = [
    "ActFnType",
    "BatchNormMode",
    "ResidualAddLoc",
    "conv3d",
    "conv3d_program",
    "einsum",
    "einsum_program",
]
