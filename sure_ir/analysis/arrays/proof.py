"""The proof that a design computes its system. It does not trust the search that found the design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import islpy as isl

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.geometry import Point, least_point, spell
from sure_ir.analysis.sets import Polyhedra
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.array.design import Cell, Design, Link, Node, Operator, source_of


@dataclass(frozen=True)
class Reading:
    """In these slots, `link` stands for the tap with the dependence `vector`."""

    link: Link
    vector: Point
    slots: isl.Set


def prove(design: Design, slots: isl.Set, program: CellProgram, readings: Sequence[Reading]) -> None:
    """`slots` are those that stand for a point."""
    names = (*design.axes, *design.counters)
    polyhedra, cell = Polyhedra(), variables(design.axes)

    def function(*forms: Affine, on: isl.Set = slots) -> isl.Map:
        return polyhedra.map(names, forms).intersect_domain(on)

    def require(faults: isl.Set, claim: str) -> None:
        if not faults.is_empty():
            message = f"cannot prove that {claim}: it fails at {spell(least_point(faults))}"
            raise SureError(message, design.location, "this is a fault of sure-ir; another size may avoid it")

    point = function(*design.point)
    require(program.points.subtract(point.range()), "every point has a slot")
    require(_shared(point.intersect_range(program.points)), "no point has two slots")
    require(_shared(function(*cell, design.cycle)), "no cell has two slots in one cycle")
    served = dict.fromkeys(program.vectors.values(), program.points.subtract(program.points))
    for reading in readings:
        link, vector = reading.link, reading.vector
        sent = function(*cell, design.cycle + design.variables[link.variable].value.at)
        behind = (c - d for c, d in zip(cell, link.direction, strict=True))
        taken = function(*behind, design.cycle + link.at - link.delay, on=reading.slots)
        wanted = function(*(x - d for x, d in zip(design.point, vector, strict=True)), on=reading.slots)
        faults = wanted.subtract(taken.apply_range(sent.reverse()).apply_range(point)).range()
        require(
            faults if link.delay >= 0 else wanted.range(),
            f"a link brings the right value of '{link.variable}' in time",
        )
        served[vector] = served[vector].union(reading.slots.apply(point))
    for tap, vector in program.vectors.items():
        require(program.needs[tap].subtract(served[vector]), f"a link serves each tap of '{tap.source}'")
    for end in design.ends:
        conveyor, where = end.transfer.conveyor, slots.intersect(polyhedra.set(names, end.transfer.where))
        chain = (c % conveyor.chains if axis == conveyor.axis else c for axis, c in enumerate(cell))
        crossings = function(*chain, design.crossing(end), on=where)
        require(_shared(crossings), f"no two words of '{end.transfer.tensor}' meet on a conveyor")
    _refuse_loops_of_wires(design)


def _shared(function: isl.Map) -> isl.Set:
    """The values that it has at two points."""
    pairs = function.apply_range(function.reverse())
    return pairs.subtract(function.domain().identity()).domain().apply(function)


def _refuse_loops_of_wires(design: Design) -> None:
    """Taps that take no time may form a loop that no one point follows, but hardware would."""
    if all(node.delay for node in design.nodes if isinstance(node, Link)):
        return
    wires: dict[tuple[Cell, Node], list[tuple[Cell, Node]]] = {}
    for cell, contents in design.contents.items():
        for node, operands in contents.items():
            taken = node.at - node.latency if isinstance(node, Operator) else node.at
            wires[cell, node] = [(cell, operand) for operand in operands if operand.at == taken == node.at]
            if isinstance(node, Link) and not node.delay:
                wires[cell, node] = [(source_of(node, cell), design.variables[node.variable].value)]
    try:
        TopologicalSorter(wires).prepare()
    except CycleError as error:
        names = dict.fromkeys(f"'{node.variable}'" for _, node in error.args[1] if isinstance(node, Link))
        raise SureError(
            f"the taps of {' and '.join(names)} that take no time would make a loop of wires in the array",
            design.location,
            "use step timing, under which every tap takes a cycle",
        ) from None
