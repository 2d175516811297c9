"""`--lower-to-affine`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block

from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.targets.loops.affine_builder import AffineBuilder
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.placement import Placement


@dataclass(frozen=True)
class LowerToAffine(LowerToScf):
    """Replace each system by `affine` loops, loads and stores. Otherwise it is `--lower-to-scf`.

    `scf` stands in where `affine` has no words: for a condition that is a union of sets, and for a system
    whose symbolic sizes are computed inside another op's region.
    """

    name = "lower-to-affine"

    def builder_type(self, placement: Placement) -> type[Builder]:
        owners = (size.owner for size in placement.sizes.values())
        blocks = (owner if isinstance(owner, Block) else owner.parent for owner in owners)
        are_symbols = all(block and isinstance(block.parent_op(), func.FuncOp) for block in blocks)
        return AffineBuilder if are_symbols else Builder
