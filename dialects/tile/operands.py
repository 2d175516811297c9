"""The rules for operands that the instructions share."""

from __future__ import annotations

from abc import ABC
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, f32
from xdsl.ir import SSAValue

from sure_ir.dialects.tile.base import ON_CHIP, RefType, TileOp, ref, require
from sure_ir.dialects.tile.memory import SliceOp, known_integer
from sure_ir.machines.trainium import TrainiumTarget

FREE_AXES = 3


def require_one_of(known: tuple[str, ...], *operators: StringAttr | None) -> None:
    for operator in filter(None, operators):
        require(operator.data in known, f"'{operator.data}' is not one of {', '.join(known)}")


def require_in(spaces: tuple[str, ...], **operands: SSAValue) -> None:
    for name, operand in operands.items():
        found = ref(operand).space
        require(found in spaces, f"{name} must be in {' or '.join(spaces)}, not in {found}")


def require_one_in_sbuf(first: SSAValue, second: SSAValue) -> None:
    require("sbuf" in (ref(first).space, ref(second).space), "only one input can be in psum")


class InstructionOp(TileOp, ABC):
    INSTRUCTION: ClassVar[str]

    @property
    def written(self) -> RefType:
        """The type of `dst`. Each op declares that itself, since xDSL would put an inherited operand last."""
        return ref(self.operands[0])


class ComputeOp(InstructionOp, ABC):
    """Runs on an engine, so it reaches only SBUF and PSUM."""

    def check(self, target: TrainiumTarget) -> None:
        for operand in self.operands:
            if isinstance(tile := operand.type, RefType):
                require(tile.space in ON_CHIP, "only DMA reaches hbm")
                require(len(tile.shape) <= 1 + FREE_AXES, f"an operand has at most {FREE_AXES} free axes")
                limit = target.sbuf_operand_max if tile.space == "sbuf" else target.psum_operand_max
                require(tile.free_size <= limit, f"an operand has at most {limit} elements in a partition")
                start = known_integer(operand.owner.bounds[0]) if isinstance(operand.owner, SliceOp) else 0
                require(
                    start is None or start in target.start_partitions(tile.partitions),
                    f"{tile.partitions} partitions cannot start at partition {start}",
                )
        self.check_operands(target)

    def check_operands(self, target: TrainiumTarget) -> None:
        raise NotImplementedError

    def require_like_dst(self, *operands: SSAValue) -> None:
        wanted = self.written.partitions, self.written.free_size
        for tile in map(ref, operands):
            found = tile.partitions, tile.free_size
            require(found == wanted, f"expected (partitions, elements) of {wanted}, but found {found}")

    def require_scalars(self, *operands: SSAValue | None) -> None:
        column = RefType.of("sbuf", (self.written.partitions, 1), "f32")
        for operand in filter(None, operands):
            require(operand.type in (f32, column), f"expected f32 or {column}, but found {operand.type}")
