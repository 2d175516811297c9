"""How much an independent stage computes and reads, at typical sizes. Domains count as their boxes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from sure_ir.analysis.accesses import unconditional
from sure_ir.analysis.intervals import interval
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import StagedProgram

UNDECLARED_SIZE = 1024
"""What a symbolic size is costed at if the program declares no value for it."""
_SLOTS = {"div": 8, "sqrt": 10, "rsqrt": 16, **dict.fromkeys(ex.TRANSCENDENTALS, 20)}


def typical_sizes(program: StagedProgram) -> dict[str, int]:
    return {name: program.typical.get(name, UNDECLARED_SIZE) for name in program.symbols}


def size_in_bytes(tensor: Tensor, sizes: Mapping[str, int]) -> int:
    return prod(max(0, e.evaluate(sizes)) for e in tensor.extents) * ex.ELEMENT_BYTES[tensor.element]


def slots(node: ex.Expr) -> int:
    """The price of one evaluation of a node without its operands, in additions."""
    return _SLOTS.get(node.op, 1) if isinstance(node, ex.Apply) else int(isinstance(node, ex.If | ex.Lookup))


@dataclass(frozen=True)
class Use:
    read: ex.Read
    times: float
    """How often the whole stage evaluates it."""
    around: tuple[ex.Expr, ...]
    """The reductions, conditions and lookups that it lies in, outermost first."""


class Workload:
    def __init__(self, definition: Definition, sizes: Mapping[str, int]) -> None:
        self.ranges = _box(definition, sizes)
        self.points = float(prod(values.stop - values.start for values in self.ranges.values()))
        self.operations = 0.0
        self.uses: list[Use] = []
        fixed = {name: range(size, size + 1) for name, size in sizes.items()}
        self._count(definition.body, fixed | self.ranges, self.points, ())

    def _count(
        self, root: ex.Expr, ranges: dict[str, range], times: float, around: tuple[ex.Expr, ...]
    ) -> None:
        for node in unconditional(root):
            self.operations += times * slots(node)
            if isinstance(node, ex.Read):
                self.uses.append(Use(node, times, around))
            elif isinstance(node, ex.If):
                for branch in node.children:
                    self._count(branch, ranges, times, (*around, node))
            elif isinstance(node, ex.Lookup):
                keys = range(max(1, interval(node.extent, ranges).start))
                self._count(node.body, {**ranges, node.axis: keys}, times, (*around, node))
            elif isinstance(node, ex.Reduce):
                first = max(interval(start, ranges).start for start in node.starts)
                stop = max(first + 1, min(interval(stop, ranges).stop - 1 for stop in node.stops))
                steps = min(interval(b - a, ranges).stop - 1 for a in node.starts for b in node.stops)
                inner = {**ranges, node.axis: range(first, stop)}
                self._count(node.step, inner, times * max(1, steps), (*around, node))


def _box(definition: Definition, sizes: Mapping[str, int]) -> dict[str, range]:
    domain = definition.domain.substitute({name: Affine.of(size) for name, size in sizes.items()})
    with bounded("fuse", definition.location):
        points = Polyhedra().set(definition.indices, domain)
        if points.is_empty():
            return dict.fromkeys(definition.indices, range(1))
        return {
            name: range(minimum(points, n).to_python(), maximum(points, n).to_python() + 1)
            for n, name in enumerate(definition.indices)
        }
