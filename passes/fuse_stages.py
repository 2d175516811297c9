"""`--fuse-stages`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.passes.machines import check_machine, fused
from sure_ir.passes.staging import record_signatures, staged_programs


@dataclass(frozen=True)
class FuseStages(ModulePass):
    """Fuse producers with their consumers, where the cost model of `target=` says that it pays.

    Runs `--form-stages` first. Costly work that is the same along a row, and a product inside a recurrence,
    get stages of their own. A cheap map is computed again wherever it is read, and a map that takes each
    result of a reduction once becomes its epilogue. A buffer that is copied whole into an output is
    computed there. Then runs of stages become a `stage.group`, with a halo where a consumer reads its
    neighbours. A sum down the columns of a matrix is split into blocks of rows if it can then join a group,
    but only where its order is free. Nothing else changes a bit. A stage that names a method is left alone,
    and so is a program that has a group. `fast-math=true` marks the program, which frees every order.
    """

    name = "fuse-stages"

    target: str = "host"
    fast_math: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_machine(self.target)
        record_signatures(op)
        for staged in staged_programs(op):
            staged.write(
                fused(
                    replace(staged.program, fast_math=self.fast_math or staged.program.fast_math), self.target
                )
            )
