"""Where the loops of a part are built, and what they would cost there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from xdsl.ir import Block

from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile import RefType
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.nodes import UnmappableError
from sure_ir.targets.trainium.parts import Buffer, Part
from sure_ir.targets.trainium.regions import Span, Tile
from sure_ir.targets.trainium.transfers import Memory
from sure_ir.targets.trainium.workload import nanoseconds, peak_bytes, workloads


@dataclass(frozen=True)
class Site:
    builder: Builder
    memories: Mapping[str, Memory]
    around: Tile = field(default_factory=lambda: Tile({}))
    """The turn of each sweep around the part."""
    is_shared: bool = True
    """Whether two cores divide the work."""

    @staticmethod
    def for_trials(part: Part, buffers: Mapping[str, Buffer], target: TrainiumTarget) -> Site:
        """In a block of its own, at the middle turn of any sweep."""
        roots = (*part.beside, part)
        read = (read.source for read in ex.reads(*(root.body for root in roots)))
        used = {name: buffers[name] for name in (*read, *(root.target for root in roots))}
        block = Block(
            arg_types=[RefType.of("hbm", each.shape or (1,), each.element) for each in used.values()]
        )
        pairs = zip(used.items(), block.args, strict=True)
        memories = {name: Memory(value, buffer.ranges, buffer.shape) for (name, buffer), value in pairs}
        turns = {name: Span.at(Affine.of(values[len(values) // 2])) for name, values in part.counters.items()}
        builder = Builder(block, target)
        builder.location = part.location
        return Site(builder, memories, Tile(turns), is_shared=False)

    @property
    def target(self) -> TrainiumTarget:
        return self.builder.target

    def shared(self, axis: str) -> str | None:
        return axis if self.is_shared else None

    def with_scratch(self, name: str, shape: tuple[int, ...]) -> Site:
        """For a trial that writes a buffer whose shape depends on its numbers."""
        memory = Memory(self.builder.alloc(name, "hbm", shape, "f32"), tuple(map(range, shape)), shape)
        return replace(self, memories={**self.memories, name: memory})

    def modelled(self, build: Callable[[], None]) -> float:
        """The nanoseconds of what `build` builds, on one core. It is thrown away."""
        target, block = self.target, Block()
        try:
            with self.builder.inside(block):
                build()
        except UnmappableError as error:
            raise UnsuitableError(error.reason) from None
        if (
            used := peak_bytes(block, "sbuf", target.alignment_bytes)
        ) > target.sbuf_usable_bytes - TUNING.spare_bytes:
            raise UnsuitableError(f"it takes {used:,} bytes of each partition of SBUF, which is too many")
        if (
            banks := peak_bytes(block, "psum", target.psum_bank_bytes) // target.psum_bank_bytes
        ) > target.psum_banks:
            raise UnsuitableError(f"it takes {banks} banks of PSUM, and there are {target.psum_banks}")
        return nanoseconds(workloads(block, target).values())
