"""Proofs that a staged program is well formed, and that its groups compute what its stages say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.checks import check_function
from sure_ir.analysis.geometry import when
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.stages.forming import polyhedra_of
from sure_ir.analysis.stages.structure import independent_structure, recurrence_structure
from sure_ir.analysis.stages.tiles import GroupTile
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Function
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram

_FUSE_AGAIN = "widen the slices or the axes, or remove the group and let --fuse-stages form it"


def check_program(program: StagedProgram) -> None:
    """Raise a `SureError` for the first fault of a program that someone may have edited."""
    inputs, outputs = (tuple(t.name for t in tensors) for tensors in (program.inputs, program.outputs))
    check_function(Function("", tuple(s.system for s in program.stages), inputs, outputs, program.symbols))
    for stage in program.stages:
        _check_structure(stage)
    check_groups(program)


def check_groups(program: StagedProgram) -> None:
    for group in (step for step in program.steps if isinstance(step, Group)):
        with bounded("verify the tiles of", group.location):
            for fault in _GroupCheck(polyhedra_of(program), group).faults():
                raise fault


def _check_structure(stage: Stage) -> None:
    """Any stage may be called a plan, and roles may be left out."""
    written, system = stage.structure, stage.system
    if written.kind == "plan":
        return
    found = independent_structure(stage.definition) if stage.is_independent else recurrence_structure(system)
    is_in_place = not stage.is_independent and not set(stage.reads).isdisjoint(stage.writes)
    if is_in_place or system.is_planned or system.is_scheduled:
        raise SureError("only a stage.plan may have an order or read what it writes", stage.location)
    if written.kind != found.kind or any(found.roles.get(r) != names for r, names in written.roles.items()):
        roles = "".join(f" {role}({', '.join(names)})" for role, names in found.roles.items())
        problem = "the structure that this stage claims is not that of its definitions"
        raise SureError(problem, stage.location, f"write stage.{found.kind}{roles}")


class _GroupCheck:
    """A tile that touches only its own slices, and runs its stages in order, keeps every dependence."""

    def __init__(self, polyhedra: Polyhedra, group: Group) -> None:
        self._polyhedra, self._group = polyhedra, group
        self._numbers = tuple(f"tile {n}" for n in range(len(group.axes)))
        corner = (a.start + Affine.of(n) * a.size for n, a in zip(self._numbers, group.axes, strict=True))
        self._tile = GroupTile(group, tuple(corner))
        self._local = {tensor.name for tensor in group.buffers}

    def faults(self) -> Iterator[SureError]:
        for name, windows in self._group.slices.items():
            if name not in self._local and any(window.overlap for window in windows):
                problem = f"the slices of '{name}' overlap, so two tiles would write one element"
                yield SureError(problem, self._group.location, "only the group's own buffers can have a halo")
        for stage in self._group.stages:
            yield from self._stage_faults(stage)

    def _stage_faults(self, stage: Stage) -> Iterator[SureError]:
        polyhedra, own, tile = self._polyhedra, stage.definition, self._tile
        domain = own.domain & tile.holds(own.target, own.subscripts) & Domain.where(*tile.within_axes())
        tiled = replace(own, indices=(*self._numbers, *own.indices), domain=domain)
        if own.target not in self._local:
            written = polyhedra.map(tiled.indices, own.subscripts, domain).range()
            missed = polyhedra.map(own.indices, own.subscripts, own.domain).range().subtract(written)
            if not polyhedra.is_empty(missed):
                point, sizes = polyhedra.sample(missed)
                problem = f"no tile computes {_element(own.target, point)}{when(sizes)}"
                yield SureError(problem, stage.location, _FUSE_AGAIN)
        for site in sites(polyhedra, tiled):
            if isinstance(read := site.access, ex.Read) and read.source in self._group.slices:
                inside = polyhedra.set(site.indices, tile.holds(read.source, read.indices))
                if not polyhedra.is_empty(outside := site.points.subtract(inside)):
                    point, sizes = polyhedra.sample(outside)
                    values = sizes | dict(zip(site.indices, point, strict=True))
                    reader = _element(own.target, [form.evaluate(values) for form in own.subscripts])
                    element = _element(read.source, [form.evaluate(values) for form in read.indices])
                    problem = f"{reader} reads {element}{when(sizes)}, which lies outside its tile's slice"
                    yield SureError(problem, read.location or stage.location, _FUSE_AGAIN)


def _element(name: str, subscripts: Sequence[int]) -> str:
    return name + "".join(f"[{subscript}]" for subscript in subscripts)
