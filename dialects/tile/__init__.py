"""The `tile` dialect: Trainium's memories and instructions, for use inside `scf` loops.

A kernel is a `func.func` whose `tile.target` attribute names the chip. Its arguments and results are
buffers in HBM, and `tile.inputs` lists the names of the arguments. All index arithmetic is settled when
NKI unrolls the loops, so sizes may change from one iteration to the next.
"""

from xdsl.ir import Dialect

from sure_ir.dialects.tile import instructions, memory
from sure_ir.dialects.tile.base import INPUTS, TARGET, RefType

Tile = Dialect("tile", [*memory.OPS, *instructions.OPS], [RefType])

__all__ = ["INPUTS", "TARGET", "RefType", "Tile"]
