"""Where a planned system keeps each value."""

from __future__ import annotations

from typing import NamedTuple

from sure_ir.analysis.sets import Forms, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain, variables
from sure_ir.dialects.model import Definition, System


class Buffer(NamedTuple):
    """A tensor, or the buffer of a variable, which may have the same name."""

    name: str
    is_tensor: bool


class Cell(NamedTuple):
    buffer: Buffer
    subscripts: Forms


class Memory:
    def __init__(self, system: System) -> None:
        self.storage = {storage.variable: storage for storage in system.storage}

    def residents(self, buffer: Buffer) -> list[str]:
        """The variables kept in `buffer`."""
        if buffer.is_tensor:
            return [name for name, storage in self.storage.items() if storage.tensor == buffer.name]
        return [buffer.name]

    def of_variable(self, name: str, point: Forms) -> Cell:
        storage = self.storage[name]
        return Cell(Buffer(storage.tensor or name, storage.tensor is not None), storage.cell_at(point))

    def of_access(self, access: ex.Access) -> Cell:
        if isinstance(access, ex.Tap):
            return self.of_variable(access.source, access.indices)
        return Cell(Buffer(access.source, is_tensor=True), access.indices)

    def of_target(self, definition: Definition) -> Cell:
        """Where a definition puts its value, in terms of its own indices."""
        if definition.is_output:
            return Cell(Buffer(definition.target, is_tensor=True), definition.subscripts)
        return self.of_variable(definition.target, variables(definition.indices))

    def is_idle(self, polyhedra: Polyhedra, definition: Definition) -> bool:
        """Whether a definition only copies each cell onto itself, and so needs no code."""
        body = definition.body
        if not isinstance(body, ex.Access) or (isinstance(body, ex.Tap) and body.source not in self.storage):
            return False
        source, target = self.of_access(body), self.of_target(definition)
        if source.buffer != target.buffer:
            return False
        pairs = zip(source.subscripts, target.subscripts, strict=True)
        same = Domain.where(*(Constraint(a - b, is_equality=True) for a, b in pairs))
        points = polyhedra.set(definition.indices, definition.domain)
        return polyhedra.is_subset(points, polyhedra.set(definition.indices, same))
