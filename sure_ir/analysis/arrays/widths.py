"""The type of each signal of a cell. An integer is as wide as its proved range."""

from __future__ import annotations

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.value_ranges import ValueRanges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.array.design import scalar_for
from sure_ir.dialects.model import Definition


def scalar_types(program: CellProgram) -> dict[ex.Expr, str]:
    ranges = ValueRanges(program.system)
    ends: dict[ex.Expr, list[int]] = {}
    for root in program.roots:
        domain = program.geometry.polyhedra.domain(root.points, program.indices)
        found = ranges.within(Definition("output", root.name, program.indices, domain, root.body))
        if root.element is None and root.body in found:
            (least, greatest), (low, high) = ranges.variables[root.name], found[root.body]
            found[root.body] = max(least, low), min(greatest, high)
        for node, interval in found.items():
            ends.setdefault(node, []).extend(interval)

    def scalar(node: ex.Expr) -> str:
        if isinstance(node, ex.Tap):
            return scalar(program.variables[node.source].body)
        return scalar_for(min(ends[node]), max(ends[node])) if node in ends else node.type

    return {node: scalar(node) for node in program.needs}
