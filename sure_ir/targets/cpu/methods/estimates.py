"""Rough cycle counts of a recurrence's definitions, by which its methods are compared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.structure import is_associative, trips

Stride = Callable[[ex.Access, str], int | None]
"""The elements that an access moves by for one step of an index, or None if it changes rows."""
STEP_CYCLES = 20
"""Setting up a loop whose bounds change from step to step."""
_DIVISION, _FUNCTION = 10, 24
"""In simple operations."""
_STREAMS = 64
_LENGTH = "length%"


class Workload:
    """The sizes of a system's definitions, at the declared values of its symbolic sizes."""

    def __init__(self, machine: Machine, system: System) -> None:
        self.machine, self.system = machine, system
        self._sizes = dict(machine.typical)
        self._extents = {d: self.extents_of(d.indices, d.domain) for d in system.definitions}
        if (
            self._sizes
            and max(prod(own.values()) for own in self._extents.values()) < machine.target.trivial_work
        ):
            # Declared sizes that leave no work to speak of are samples.
            self._sizes = {name: max(size, machine.target.usual_extent) for name, size in self._sizes.items()}
            self._extents = {d: self.extents_of(d.indices, d.domain) for d in system.definitions}
        self._trips: dict[tuple[Definition, ex.Reduce], float] = {}

    def extents_of(self, indices: Sequence[str], domain: Domain) -> dict[str, int]:
        region = Region(
            self.machine, indices, domain.substitute({n: Affine.of(size) for n, size in self._sizes.items()})
        )
        return {
            name: region.span(name) or (1 if region.is_empty else self.machine.target.usual_extent)
            for name in indices
        }

    def extents(self, definition: Definition) -> Mapping[str, int]:
        return self._extents[definition]

    def points(self, definition: Definition) -> float:
        """Those of its box, less what slanted walls cut off. Two that face each other leave a band."""
        extents = self._extents[definition]
        count = float(prod(extents.values()))
        walls = {
            side - side.constant: side.constant
            for c in definition.domain.constraints()
            for side in c.inequalities()
        }
        for wall, reach in walls.items():
            if len(lengths := [extents[name] for name in wall.names if name in extents]) > 1:
                band = (reach + walls[-wall] + 1) / min(lengths) if -wall in walls else None
                count *= 0.5 if band is None else min(1, max(0, band)) ** 0.5
        return count

    def box(self, variable: str) -> list[int]:
        own = self.system.variables[variable]
        return [max(lengths) for lengths in zip(*(self._extents[d].values() for d in own), strict=True)]

    def trips(self, definition: Definition, node: ex.Reduce) -> float:
        """The mean number of steps, taken to be half the greatest where they vary."""
        if node.trip_count is not None or not node.bound_names <= {*definition.indices, *self.system.symbols}:
            return trips(node, self._sizes)
        if (definition, node) not in self._trips:
            length = Affine.of(_LENGTH)
            within = Domain.where(
                Constraint(length), *(Constraint(b - a - 1 - length) for a in node.starts for b in node.stops)
            )
            longest = self.extents_of((_LENGTH, *definition.indices), definition.domain & within)[_LENGTH]
            self._trips[definition, node] = longest / (1 + bool(node.bound_names & set(definition.indices)))
        return self._trips[definition, node]

    def uses(self, definition: Definition) -> Iterator[tuple[ex.Expr, float, ex.Reduce | None]]:
        """Each node, how often one point evaluates it, and the reduction around it."""
        stack: list[tuple[ex.Expr, float, ex.Reduce | None]] = [(definition.body, 1, None)]
        seen = set()
        while stack:
            node, times, within = stack.pop()
            if (node, within) not in seen:
                seen.add((node, within))
                yield node, times, within
                if isinstance(node, ex.Reduce):
                    stack += [
                        (node.seed, times, within),
                        (node.step, times * self.trips(definition, node), node),
                    ]
                else:
                    stack += [(child, times, within) for child in node.children]

    def vector_cycles(
        self, definition: Definition, lane: str | None, width: int, stride: Stride, held: Collection[str] = ()
    ) -> float:
        """For a vector of points along `lane`, or for one point. The variables `held` are in registers."""
        target, arithmetic, loads, chain = self.machine.target, 0.0, 0.0, 0.0
        for node, times, within in self.uses(definition):
            along = lane
            if lane is None and within and is_associative(within, self.machine.fast_math):
                along, times = within.axis, times / width
            if isinstance(node, ex.Tap) and node.source in held:
                continue
            if isinstance(node, ex.Access):
                loads += times * (1 if along is None or stride(node, along) in (0, 1, -1) else 1.5 * width)
            elif (
                isinstance(node, ex.Reduce)
                and lane is None
                and not is_associative(node, self.machine.fast_math)
            ):
                chain += times * self.trips(definition, node) * target.fma_latency
            else:
                arithmetic += times * operations(node)
        store = 0 if definition.target in held and not definition.is_output else 1 / target.store_ports
        return max(arithmetic / target.arithmetic_ports, loads / target.load_ports, chain, store) + store / 2

    def independent_cycles(self, definition: Definition, indices: Sequence[str], stride: Stride) -> float:
        """For all its points, with lanes along the best of `indices` or of its reductions."""
        width = self.machine.lanes_for(definition.body)
        own = ex.Read(definition.target, definition.subscripts, type=definition.body.type)
        stored = (
            own
            if definition.is_output
            else ex.Tap(definition.target, tuple(map(Affine.of, definition.indices)), type=own.type)
        )
        options = [self.vector_cycles(definition, None, width, stride)]
        for name in indices:
            scatter = 0 if stride(stored, name) in (1, -1) else width
            options.append(
                (self.vector_cycles(definition, name, width, stride) + scatter)
                / min(width, self._extents[definition][name])
            )
        return self.points(definition) * min(options)

    def traffic(self, byte_count: float, footprint: float) -> float:
        return byte_count / self.machine.target.bytes_per_cycle(footprint)

    @property
    def tensor_cycles(self) -> float:
        """Reading and writing each tensor once, which every method must."""
        return self.traffic(self.tensor_bytes, self.tensor_bytes)

    @cached_property
    def tensor_bytes(self) -> float:
        sizes: dict[str, float] = {}
        for definition in self.system.definitions:
            places = [(read.source, read.type, read.names) for read in ex.reads(definition.body)]
            places += [
                (definition.target, definition.body.type, frozenset(definition.indices))
            ] * definition.is_output
            for tensor, element, names in places:
                count = prod(n for name, n in self._extents[definition].items() if name in names)
                sizes[tensor] = max(sizes.get(tensor, 0), count * ex.ELEMENT_BYTES[element])
        return sum(sizes.values())


def operations(node: ex.Expr) -> float:
    """What one node costs, in simple operations."""
    if not isinstance(node, ex.Apply):
        return isinstance(node, ex.If | ex.IndexValue)
    if node.op in ex.TRANSCENDENTALS:
        return _FUNCTION
    if node.op in ("div", "sqrt", "rsqrt"):
        return _DIVISION
    return 3 if node.op in ("min", "max") and ex.is_float(node.type) else 1


def stream_penalty(arrays: int, rows: int) -> float:
    """Each row of a strip is a stream from memory, and prefetchers follow only so many."""
    return 1 + arrays * rows / _STREAMS


def latency(machine: Machine, node: ex.Expr) -> float:
    if not isinstance(node, ex.Apply):
        return 0
    count = operations(node)
    return (
        count + machine.target.fma_latency
        if count > 1
        else machine.target.fma_latency
        if ex.is_float(node.type)
        else 1
    )
