"""Finding the ops of a module that make one staged program, and putting other ops in their place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.dialects import builtin, func, memref
from xdsl.ir import Block, Operation, SSAValue

from sure_ir import limits
from sure_ir.analysis.stages.forming import form_stages
from sure_ir.analysis.stages.legality import check_program
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.signature_attribute import record_signature
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.stage.writer import build_program
from sure_ir.dialects.sure import SystemOp, read_system
from sure_ir.dialects.sure.renaming import with_tensor_names
from sure_ir.passes.lean import make_lean
from sure_ir.targets.loops.placement import Placement

_BETWEEN = ("memref.alloc", "memref.dim", "affine.apply", "arith.constant")
"""The ops past which a system may move down."""


@dataclass(frozen=True)
class Staged:
    program: StagedProgram
    placement: Placement
    is_new: bool
    """Whether it was formed from systems just now, so that no one has chosen anything yet."""

    def write(self, program: StagedProgram) -> None:
        op = build_program(program, self.placement.tensors, self.placement.sizes)
        self.placement.replace(Block([op]), op.results)


def staged_programs(module: builtin.ModuleOp) -> Iterator[Staged]:
    """Each `stage.program`, checked, and the stages of each run of systems. The caller may replace them."""
    taken: set[Operation] = set()
    for op in unlowered(module):
        if isinstance(op, ProgramOp):
            yield read_staged(op)
        elif op not in taken:
            run = _Run(op)
            taken.update(run.ops)
            yield run.staged()


def unlowered(root: Operation) -> list[SystemOp | ProgramOp]:
    limits.allow_deep_expressions()
    return [op for op in root.walk() if isinstance(op, SystemOp | ProgramOp)]


def placement_of(op: SystemOp | ProgramOp) -> Placement:
    return Placement((op,), op.tensor_operands, op.size_operands)


def read_staged(op: ProgramOp) -> Staged:
    check_program(program := op.read())
    return Staged(program, placement_of(op), is_new=False)


def record_signatures(module: builtin.ModuleOp) -> None:
    """Only systems tell what a kernel takes and gives, so that is noted before they go."""
    for function in module.walk():
        if isinstance(function, func.FuncOp) and any(isinstance(op, SystemOp) for op in function.body.ops):
            record_signature(function)


class _Run:
    """Systems that follow one another, agree on their sizes, and use buffers that cannot overlap."""

    def __init__(self, first: SystemOp) -> None:
        self.ops: list[SystemOp] = []
        self._systems: list[System] = []
        self._buffers: dict[SSAValue, Tensor] = {}
        self._operands: dict[str, SSAValue] = {}
        self._sizes: dict[str, SSAValue] = {}
        self._indices: set[str] = set()
        if not _is_plain(first):
            self.ops, self._systems = [first], [make_lean(read_system(first))]
            self._operands, self._sizes = first.tensor_operands, first.size_operands
            return
        op: Operation | None = first
        while op is not None and (op.name in _BETWEEN or (isinstance(op, SystemOp) and self._add(op))):
            op = op.next_op

    def _add(self, op: SystemOp) -> bool:
        if not _is_plain(op):
            return False
        system, sizes = make_lean(read_system(op)), op.size_operands
        indices = _bound_names(system)
        known = [
            (self._buffers.get(value), system.tensors[name]) for name, value in op.tensor_operands.items()
        ]
        if (
            any(self._sizes.get(name, value) is not value for name, value in sizes.items())
            or any(earlier and earlier.extents != tensor.extents for earlier, tensor in known)
            or not (indices.isdisjoint(self._sizes) and self._indices.isdisjoint(sizes))
        ):
            return False
        for name, value in op.tensor_operands.items():
            if value not in self._buffers:
                own = name if name not in self._operands else fresh_name(name, self._operands)
                self._buffers[value], self._operands[own] = replace(system.tensors[name], name=own), value
        names = {name: self._buffers[value].name for name, value in op.tensor_operands.items()}
        self._systems.append(with_tensor_names(system, names, op))
        self.ops.append(op)
        self._sizes |= sizes
        self._indices |= indices
        return True

    def staged(self) -> Staged:
        members: set[Operation] = set(self.ops)
        internal = {t.name: value for value, t in self._buffers.items() if _is_private(value, members)}
        operands = {name: value for name, value in self._operands.items() if name not in internal}
        placement = Placement(tuple(self.ops), operands, self._sizes, tuple(internal.values()))
        return Staged(form_stages(self._systems, internal), placement, is_new=True)


def _is_plain(op: SystemOp) -> bool:
    """Whether each operand is a memref that is no view of another, and has one name."""
    values = list(op.tensor_operands.values())
    owners = (value.owner.parent_op() if isinstance(value.owner, Block) else value.owner for value in values)
    return (
        len(set(values)) == len(values)
        and all(isinstance(value.type, builtin.MemRefType) for value in values)
        and all(isinstance(owner, func.FuncOp | memref.AllocOp) for owner in owners)
    )


def _is_private(buffer: SSAValue, users: set[Operation]) -> bool:
    """Whether `buffer` is allocated for `users` alone, each time that they run."""
    return (
        isinstance(buffer.owner, memref.AllocOp)
        and buffer.owner.parent is next(iter(users)).parent
        and all(use.operation in users or isinstance(use.operation, memref.DeallocOp) for use in buffer.uses)
    )


def _bound_names(system: System) -> set[str]:
    nodes = ex.walk(*(definition.body for definition in system.definitions))
    axes = {axis for node in nodes if isinstance(axis := getattr(node, "axis", None), str)}
    return axes.union(system.indices, *(definition.indices for definition in system.definitions))
