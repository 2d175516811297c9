"""Pipes as variables with equations. Pipes that carry the same value along the same lines are merged."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import islpy as isl

from sure_ir.analysis.pipelining import Family, Feed, Pipe
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.model import Definition


@dataclass
class _Variable:
    name: str
    tap: ex.Tap
    pipe: Pipe
    """The first tap that it serves, and the first pipe that it stands for."""
    copies: dict[ex.Tap, isl.Set] = field(default_factory=dict)

    def copy(self, source: ex.Tap, points: isl.Set) -> None:
        """A point keeps the source that it was given first, so that merging makes no cycle."""
        for taken in self.copies.values():
            points = points.subtract(taken)
        self.copies[source] = points.union(self.copies.get(source, points))


class Plumbing:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._variables: dict[Hashable, _Variable] = {}
        system = family.system
        self._taken = {*system.indices, *system.parameters, *system.tensors, *system.variables}

    def connect(self, tap: ex.Tap, feed: Feed) -> ex.Tap:
        """Lay the pipes behind `feed`, and give the uniform tap that stands for `tap` at its points."""
        return replace(
            tap, source=self._lay(tap, feed.pipe) if feed.pipe else tap.source, indices=feed.target
        )

    def _lay(self, tap: ex.Tap, pipe: Pipe) -> str:
        sources = [(self.connect(tap, feed), feed.points) for feed in pipe.feeds]
        # A pipe with inlets is never shared, since the faces of two could overlap.
        key = object() if pipe.inlets else (tap.source, pipe.carried, pipe.direction, pipe.start)
        if key not in self._variables:
            self._variables[key] = _Variable(self._name(tap, pipe), tap, pipe)
        variable = self._variables[key]
        sources += [(replace(tap, source=variable.name, indices=s.target), s.points) for s in pipe.steps]
        for source, points in sources:
            variable.copy(source, points)
        return variable.name

    def _name(self, tap: ex.Tap, pipe: Pipe) -> str:
        """`a_j` carries `a` along `j`."""
        axes = "".join(i for i, entry in zip(self._family.indices, pipe.direction, strict=True) if entry)
        name = fresh_name(f"{tap.source}_{axes or 'here'}", self._taken)
        self._taken.add(name)
        return name

    def equations(self) -> Iterable[Definition]:
        family = self._family
        for variable in self._variables.values():
            for source, points in variable.copies.items():
                for part in family.convex_parts(points, family.domain):
                    yield Definition(
                        "equation",
                        variable.name,
                        family.indices,
                        part,
                        source,
                        location=variable.tap.location,
                    )

    def faces_from(self, origin: Definition) -> Iterable[Definition]:
        """The input faces through which the data of `origin` enters pipes."""
        family = self._family
        for variable in self._variables.values():
            for inlet in (inlet for inlet in variable.pipe.inlets if inlet.origin is origin):
                body = ex.substitute(origin.body, origin.at(variable.pipe.carried))
                for part in family.convex_parts(inlet.points, family.where(*filter(None, [inlet.plane]))):
                    yield replace(origin, target=variable.name, domain=part, body=body, plane=inlet.plane)
