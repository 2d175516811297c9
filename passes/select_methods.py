"""`--select-methods`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.passes.machines import check_machine, decisions_for, for_machine, with_choices
from sure_ir.passes.staging import record_signatures, staged_programs


@dataclass(frozen=True)
class SelectMethods(ModulePass):
    """Give each stage the method and the numbers of the least modelled time on `target=`.

    The target is `host`, `avx2`, `avx512`, `neon`, `trn2` or `trn3`; by default the one that the program
    names, or else `host`. `fast-math=true` allows methods that change last bits. A method that a stage names
    already is kept: numbers that it lacks are filled in, and illegal ones are an error. Systems go through
    `--fuse-stages` first, while stages keep the groups that they have.
    """

    name = "select-methods"

    target: str | None = None
    fast_math: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_machine(self.target or "host")
        record_signatures(op)
        for staged in staged_programs(op):
            program = for_machine(staged, self.target, self.fast_math)
            staged.write(with_choices(program, decisions_for(program)))
