"""Long reductions to few results, cut into parts so that threads can share them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.analysis.stages.structure import identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import Pointwise, build_pointwise, check_steps, storage_order
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import Sum, replaced
from sure_ir.targets.cpu.methods.sizes import estimate
from sure_ir.targets.cpu.methods.structure import outermost_reductions, work_of

_PART = "part%"
_MOST_RESULTS = 64
_GAIN = 0.99
"""On one thread the parts cost next to nothing. This breaks the tie in their favour."""


@dataclass(frozen=True)
class InParts(Method[Machine, Definition]):
    name = "parts"

    terms: int
    """In a part. It is fixed, so that the result does not depend on the number of threads."""

    @classmethod
    def candidates(cls, context: Machine, work: Definition) -> Iterator[tuple[Self, float]]:
        method, nests = cls(context.target.part_steps), _divisible(context, work)
        if context.is_threaded:
            raise UnsuitableError("it runs on one thread")
        likely = estimate(context, work)
        if likely.points > _MOST_RESULTS or likely.open_ended:
            raise UnsuitableError("threads can share its results")
        is_open = not work.indices and any(node.trip_count is None for node in nests)
        if not is_open and likely.work(work.body) < 4 * method.terms:
            raise UnsuitableError("its reductions are short")
        yield method, method.check(context, work)

    def check(self, context: Machine, work: Definition) -> float:
        _divisible(context, work)
        check_steps(self.terms, least=1, option="terms")
        with context.alone():
            return Pointwise.candidates(context, work)[0][1] * _GAIN

    def emit(self, context: Machine, work: Definition) -> None:
        body, context.location = work.body, work.location
        with ExitStack() as arrays:
            for node, op in _divisible(context, work).items():
                body = replaced(body, node, arrays.enter_context(self._parts(context, work, node, op)))
            build_pointwise(context, replace(work, body=body))

    def traversal(self, context: Machine, work: Definition) -> Traversal:
        point, nests, zero = variables(storage_order(work)), _divisible(context, work), Affine()
        visits = []
        for number, node in enumerate(nests):
            axis = Affine.of(node.axis)
            order = (zero + number, (axis - node.starts[0]) // self._steps(node), *point, axis)
            visits.append(Visit(0, order, tuple(range(1, len(point) + 2)), reduction=node))
        last = Visit(0, (zero + len(nests), zero, *point, zero), tuple(range(2, len(point) + 2)))
        return Traversal([*visits, last])

    def _steps(self, node: ex.Reduce) -> int:
        return max(1, self.terms // work_of(node.step))

    @contextmanager
    def _parts(self, machine: Machine, work: Definition, node: ex.Reduce, op: str) -> Iterator[ex.Reduce]:
        """Reduce the parts as points of their own. Gives what is left to do."""
        steps, first, part = self._steps(node), machine.greatest(node.starts), Affine.of(_PART)
        count, start = (machine.least(node.stops) - first + steps - 1) // steps, first + part * steps
        seed = ex.constant(identity(op, node.type), node.type)
        body = replace(node, starts=(start,), stops=(*node.stops, start + steps), seed=seed)
        region = Region(machine, work.indices, work.domain)
        boxes = {name: enclosing(region.bounds(name)) for name in storage_order(work)}
        cell = tuple(Affine.of(name) - low for name, (low, _) in boxes.items())
        with machine.scratch(
            "parts", node.type, (count, *(high - low for low, high in boxes.values()))
        ) as array:
            domain = work.domain & Domain.box([part], [count])
            parts = replace(work, target=array, indices=(_PART, *work.indices), subscripts=(part, *cell))
            build_pointwise(machine, replace(parts, domain=domain, body=body))
            step = ex.apply(
                op, node.accumulator, ex.Read(array, (Affine.of(node.axis), *cell), type=node.type)
            )
            yield replace(node, starts=(Affine(),), stops=(count,), step=step)


def _divisible(machine: Machine, work: Definition) -> dict[ex.Reduce, str]:
    """The reductions that may be cut anywhere, each with the operation that combines its parts."""
    reductions = outermost_reductions(work.body)
    found = {
        node: "add" if nest.op == "sub" else nest.op
        for node in reductions
        if (nest := Sum.of(node, machine.fast_math))
        and nest.is_free(machine.fast_math)
        and node.bound_names.isdisjoint(work.indices)
    }
    if not found:
        raise UnsuitableError("no reduction of it has a free order and the same range at all points")
    return found
