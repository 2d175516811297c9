"""One body evaluated at several points at once: a register tile.

Each `Instance` of the body puts forms in place of its indices, and is a vector if they hold `LANE`. What
instances share is built once, and their reductions run in one loop, each in its own order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import ne

from xdsl.dialects import arith, builtin
from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction, Domain
from sure_ir.dialects.builtin import TYPES
from sure_ir.targets.cpu.methods import transfers, vectors
from sure_ir.targets.cpu.methods.associative import extremes_unless_nan, fold_across, sum_in_blocks
from sure_ir.targets.cpu.methods.instances import Evaluator, Instance
from sure_ir.targets.cpu.methods.lookups import look_up
from sure_ir.targets.cpu.methods.structure import (
    folds_across,
    fused_steps,
    most_work,
    transposes_along,
    trips,
)
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, operate, spread
from sure_ir.targets.loops.builder import Values

_INSTANCES_HIDING_LATENCY = 8
"""A smaller tile waits for its accumulators, however few operations a step has."""


_Arm = Callable[["Tile"], Values]


@dataclass(frozen=True)
class Tile(Evaluator):
    """Loads are built once too, so take a new tile after a store that an instance may read."""

    def value(self, node: ex.Expr, instance: Instance) -> SSAValue:
        if isinstance(node, ex.Const):
            return self.machine.constant(node)
        if isinstance(node, ex.Accumulator):
            return instance.accumulators[node.free_name]
        if isinstance(node, ex.Read):
            return self._read(node, instance)
        return self.machine.once(self._key(node, instance), lambda: self._build(node, instance))

    def _key(self, node: ex.Expr, instance: Instance) -> Hashable:
        return self.identity, node, instance.seen_by(node), instance.is_vector(node) and self.lanes

    def _width(self, node: ex.Expr, instance: Instance) -> int:
        return self.lanes.width if self.lanes and instance.is_vector(node) else 0

    def _build(self, node: ex.Expr, instance: Instance) -> SSAValue:
        if isinstance(node, ex.Apply):
            operands = [self.value(operand, instance) for operand in node.operands]
            return operate(self.machine, node.op, operands, node.operands[-1].type, node.type)
        if isinstance(node, ex.IndexValue):
            return self._index_value(node.index.substitute(instance.forms), node.type)
        if isinstance(node, ex.Lookup):
            return look_up(self, node, instance)
        distinct = {other.seen_by(node): other for other in (*self.instances, instance)}
        group = replace(self, instances=[o for o in distinct.values() if self._joins(node, o, instance)])
        if isinstance(node, ex.If):
            results = group._if(node, node.condition.substitute(instance.forms))
        else:
            assert isinstance(node, ex.Reduce), node
            results = fold_across(group, node) if self._is_across(node) else group._reduce(node)
        for other, result in zip(group.instances, results, strict=True):
            self.machine.once(self._key(node, other), partial(lambda value: value, result))
        return self.value(node, instance)

    def _joins(self, node: ex.Expr, one: Instance, other: Instance) -> bool:
        """Whether the two instances can share a branch or a loop."""
        if isinstance(node, ex.If):
            return node.condition.substitute(one.forms) == node.condition.substitute(other.forms)
        assert isinstance(node, ex.Reduce)
        pairs = zip(one.at(node.starts + node.stops), other.at(node.starts + node.stops), strict=True)
        return all(a == b if self._is_across(node) else (a - b).is_constant for a, b in pairs)

    def _is_across(self, node: ex.Reduce) -> bool:
        return self.across and self.lanes is None and folds_across(node, self.machine.fast_math)

    def _read(self, node: ex.Read, instance: Instance) -> SSAValue:
        machine, array, subscripts = self.machine, self.machine.arrays[node.source], instance.at(node.indices)
        stride = transfers.stride_of(subscripts, LANE)
        lanes = None if stride == 0 else self.lanes

        def key(forms: Forms) -> Hashable:
            return self.identity, node.source, forms, lanes

        def build() -> SSAValue:
            run = next((name for name in self.runs if transfers.stride_of(node.indices, name) == 1), None)
            if lanes is None or stride is not None or run is None:
                return transfers.load(machine, array, subscripts, lanes)
            *row, last = subscripts
            first = last - instance.forms[run] + self.runs[run]
            for n, column in enumerate(transfers.load_transposed(machine, array, (*row, first), lanes)):
                machine.once(key((*row, first + n)), partial(lambda value: value, column))
            return self._read(node, instance)

        return machine.once(key(subscripts), build)

    def _index_value(self, index: Affine, element: str) -> SSAValue:
        machine, wide = self.machine, "f64" if ex.is_float(element) else element
        first = machine.index(index.substitute({LANE: Affine()}))
        value = machine.value(arith.IndexCastOp(first, builtin.i64 if wide == "f64" else TYPES[wide]))
        if wide == "f64":
            value = machine.value(arith.SIToFPOp(value, builtin.f64))
        if self.lanes and (step := index.coefficient(LANE)):
            value = operate(
                machine, "add", [value, vectors.counting(machine, step, wide, self.lanes.width)], wide, wide
            )
        return value if wide == element else operate(machine, "convert", [value], wide, element)

    def _if(self, node: ex.If, condition: Domain) -> Values:
        widths = [self._width(node, instance) for instance in self.instances]
        for read in ex.reads(node) if self.reads_ahead else ():
            # Built before the branch, these serve every group of instances.
            if self.machine.arrays[read.source].is_packed and read.names <= self.instances[0].forms.keys():
                self.values(read)

        def arm(branch: ex.Expr) -> _Arm:
            def build(tile: Tile) -> Values:
                return [
                    spread(self.machine, v, width)
                    for v, width in zip(tile.values(branch), widths, strict=True)
                ]

            return build

        # A transposed load takes a whole run, though the condition may hold for only a part of it.
        is_constant = condition.is_universe or not condition.pieces
        runs = {
            name: first
            for name, first in self.runs.items()
            if is_constant and name not in node.condition.names
        }
        return replace(self, runs=runs)._choose(node, condition, arm(node.then), arm(node.otherwise))

    def _choose(self, node: ex.If, condition: Domain, then: _Arm, otherwise: _Arm) -> Values:
        if condition.is_universe or not condition.pieces:
            return (then if condition.pieces else otherwise)(self)
        if LANE not in condition.names:
            return self.machine.branch(condition, lambda: then(self), lambda: otherwise(self))
        piece, *others = condition.pieces
        rest: _Arm = lambda tile: tile._choose(node, Domain(tuple(others)), then, otherwise)  # noqa: E731
        shared: Conjunction = tuple(c for c in piece if LANE not in c.value.names)
        sides = [side for c in piece if LANE in c.value.names for side in c.inequalities()]
        return self._choose(node, Domain((shared,)), lambda tile: tile._divide(node, sides, then, rest), rest)

    def _divide(self, node: ex.If, sides: Sequence[Affine], then: _Arm, otherwise: _Arm) -> Values:
        """Each inequality cuts the lanes in two. Either part is evaluated under its own mask."""
        if not sides:
            return then(self)
        assert self.lanes is not None
        factor, rest = sides[0].coefficient(LANE), sides[0].substitute({LANE: Affine()})
        cut = (-rest + factor - 1) // factor if factor > 0 else rest // -factor + 1
        inside: _Arm = lambda tile: tile._divide(node, sides[1:], then, otherwise)  # noqa: E731
        low, high = (otherwise, inside) if factor > 0 else (inside, otherwise)
        lows = self._under(node, replace(self.lanes, stops=(*self.lanes.stops, cut)), low)
        highs = self._under(node, replace(self.lanes, starts=(*self.lanes.starts, cut)), high)
        mask = vectors.below(self.machine, cut, self.lanes.width)
        return [
            operate(self.machine, "select", [mask, a, b], node.type, node.type)
            for a, b in zip(lows, highs, strict=True)
        ]

    def _under(self, node: ex.If, lanes: Lanes, arm: _Arm) -> Values:
        """Without an active lane only masked loads are harmless, so anything else is skipped."""
        tile, first = replace(self, lanes=lanes), self.instances[0]
        if all(
            transfers.stride_of(first.at(part.indices), LANE) in (1, -1)
            if isinstance(part, ex.Read)
            else not isinstance(part, ex.Reduce)
            for part in ex.walk(node)
        ):
            return arm(tile)
        nothing = spread(self.machine, self.machine.constant(ex.Const(0, type=node.type)), lanes.width)
        return self.machine.branch(
            lanes.any_active, lambda: arm(tile), lambda: [nothing] * len(self.instances)
        )

    def _reduce(self, node: ex.Reduce) -> Values:
        machine = self.machine
        seeds = zip(self.values(node.seed), self.instances, strict=True)
        values: Values = [spread(machine, seed, self._width(node, instance)) for seed, instance in seeds]
        (early_starts, late_starts), (early_stops, late_stops) = map(
            self._extremes, (node.starts, node.stops)
        )
        if (early_starts, early_stops) == (late_starts, late_stops):
            return self._steps(node, late_starts, early_stops, values)
        # Between the last start and the first stop every instance takes the step.
        guarded = replace(node, step=ex.choose(node.range, node.step, node.accumulator))
        moving = sum(map(ne, early_starts + early_stops, late_starts + late_stops))
        edge = replace(self, reads_ahead=self.reads_ahead and moving == 1)
        first = machine.greatest(late_starts)
        if early_starts != late_starts:
            values = edge._edge(guarded, early_starts, (first, *late_stops), values)
        values = self._steps(node, (first,), early_stops, values)
        if early_stops != late_stops:
            values = edge._edge(guarded, (first, machine.least(early_stops)), late_stops, values)
        return values

    def _edge(self, node: ex.Reduce, starts: Forms, stops: Forms, values: Values) -> Values:
        """The steps that only some instances take, which are few unless the bounds are steep."""
        slopes = (abs(factor) for bound in node.starts + node.stops for _, factor in bound.terms)
        if max(slopes) * most_work(node.step) == 1:
            return self._loop(node, starts, stops, values)
        return sum_in_blocks(self.machine, node, starts, stops, values, partial(self._loop, node))

    def _extremes(self, bounds: Forms) -> tuple[Forms, Forms]:
        """The least and the greatest value of each bound, over the instances and lanes."""
        ends = [{LANE: Affine.of(lane)} for lane in (0, self.lanes.width - 1 if self.lanes else 0)]
        taken = [
            [bound.substitute(i.forms).substitute(end) for i in self.instances for end in ends]
            for bound in bounds
        ]
        least, greatest = (
            tuple(pick(forms, key=lambda form: form.constant) for forms in taken) for pick in (min, max)
        )
        return least, greatest

    def _steps(self, node: ex.Reduce, starts: Forms, stops: Forms, values: Values) -> Values:
        return sum_in_blocks(self.machine, node, starts, stops, values, partial(self._chain, node))

    def _chain(self, node: ex.Reduce, starts: Forms, stops: Forms, values: Values) -> Values:
        count, target = replace(node, starts=starts, stops=stops).trip_count, self.machine.target
        if count is not None and count <= target.unrolled_steps and node.is_innermost and self.unrolls:
            return self._unrolled(node, max(starts, key=lambda start: start.constant), count, values)
        lanes = {name for name, form in self.instances[0].forms.items() if LANE in form.names}
        if self.lanes and any(transposes_along(node, name, self.lanes.width) for name in lanes):
            starts, values = self._in_runs(node, starts, stops, values, self.lanes.width, is_transposed=True)
        op, _ = node.split_step() or ("", None)
        is_extreme = op in ("min", "max") and ex.is_float(node.type) and node.is_innermost
        is_long = trips(node) >= target.unchecked_extreme_steps and len(values) >= _INSTANCES_HIDING_LATENCY
        if is_extreme and is_long and all(map(vectors.width_of, values)):
            careful = partial(self._loop, node, starts, stops, values)
            return extremes_unless_nan(self, node, (starts, stops), values, careful)
        if node.is_innermost and self.steps_at_once > 1 and trips(node) >= 8 * self.steps_at_once:
            starts, values = self._in_runs(node, starts, stops, values, self.steps_at_once)
        return self._loop(node, starts, stops, values)

    def _in_runs(
        self,
        node: ex.Reduce,
        starts: Forms,
        stops: Forms,
        values: Values,
        size: int,
        is_transposed: bool = False,
    ) -> tuple[Forms, Values]:
        """Take the steps `size` at a time. Gives the starts of those that are left, and the values so far."""
        machine = self.machine
        first, stop = machine.greatest(starts), machine.least(stops)
        whole = first + (stop - first) // size * size
        with machine.loop(name := machine.fresh(node.axis), [first], [whole], size, values) as carried:
            tile = replace(self, runs={node.axis: Affine.of(name)}) if is_transposed else self
            self._prefetch(node, Affine.of(name))
            carried.values = tile._unrolled(node, Affine.of(name), size, carried.values)
        return (first, whole), carried.values

    def _unrolled(self, node: ex.Reduce, first: Affine, count: int, values: Values) -> Values:
        for offset in range(count):
            values = self._step(node, first + offset, values)
        return values

    def _loop(self, node: ex.Reduce, starts: Forms, stops: Forms, values: Values) -> Values:
        with self.machine.loop(name := self.machine.fresh(node.axis), starts, stops, 1, values) as carried:
            self._prefetch(node, Affine.of(name))
            carried.values = self._step(node, Affine.of(name), carried.values)
        return carried.values

    def _prefetch(self, node: ex.Reduce, position: Affine) -> None:
        for read in self.prefetched_each_step:
            if node.axis in read.names and node.is_innermost:
                cell = Instance({**self.instances[0].forms, node.axis: position}).at(read.indices)
                transfers.prefetch(self.machine, self.machine.arrays[read.source], cell)

    def _step(self, node: ex.Reduce, position: Affine, values: Values) -> Values:
        runs = {name: first for name, first in self.runs.items() if name not in node.bound_names}
        is_wide = len(values) >= _INSTANCES_HIDING_LATENCY
        for step in fused_steps(node, self.machine.fast_math and is_wide):
            instances = [i.step(node, position, v) for i, v in zip(self.instances, values, strict=True)]
            pairs = zip(replace(self, instances=instances, runs=runs).values(step), values, strict=True)
            values = [spread(self.machine, new, vectors.width_of(old)) for new, old in pairs]
        return values
