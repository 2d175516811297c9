"""A scan of one row, with consecutive steps in the lanes.

What does not feed back is plain vector code. What does is a parallel prefix if it can be regrouped, and
else runs lane by lane. Steps that change nothing, as most do in a running maximum, are skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from xdsl.dialects import arith, builtin, vector
from xdsl.ir import SSAValue

from sure_ir.analysis.graphs import components
from sure_ir.analysis.recurrences.first_order import FirstOrder, Selection, first_order, selection
from sure_ir.analysis.stages.structure import identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import vector_type
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.ranges import Range
from sure_ir.targets.cpu.methods.scans.registers import State, Statement, Steps, earlier, instance_with
from sure_ir.targets.cpu.methods.scans.scope import STEP
from sure_ir.targets.cpu.methods.structure import always_evaluated, branches_little, steers_linearly
from sure_ir.targets.cpu.methods.tile import Tile
from sure_ir.targets.cpu.methods.vectors import (
    LANE,
    Lanes,
    constant_lanes,
    filled,
    lane_of,
    operate,
    shuffle,
    spread,
)
from sure_ir.targets.loops.builder import Values


def build_along(steps: Steps, width: int) -> None:
    """With a `width` of 1 the steps are scalar."""
    machine, span, steady = steps.machine, steps.span, steps.steady()
    usual = steps.within(steps.statements, steady)
    low, high = steps.split(span, steady)
    run: Callable[[Range, Values], Values] = partial(steps.loop, usual)
    if width > 1 and _is_regular(steps, usual, width):
        vectors = _Vectors(steps, usual, width)
        low = machine.least([low + vectors.steps_to_boundary(low), high])
        high, run = low + (high - low) // width * width, vectors.loop
    steps.around(steps.statements, span, (low, high), steps.initial(), run)


def _is_regular(steps: Steps, statements: Sequence[Statement], width: int) -> bool:
    """Whether each statement runs once at every step."""
    return all(depth <= width for depth in steps.depths.values()) and all(
        not own.indices
        and own.domain.is_universe
        and steers_linearly(own.body, STEP)
        and branches_little(own.body, STEP)
        for own in (statement.assignment for statement in statements)
    )


class _Vectors:
    def __init__(self, steps: Steps, statements: Sequence[Statement], width: int) -> None:
        self._steps, self._machine, self._statements, self._width = steps, steps.machine, statements, width
        self._bodies = {s.register: s.assignment.body for s in statements if s.register}
        current = {earlier(now, lag): now for now, depth in steps.depths.items() for lag in range(depth + 1)}
        self._needs = {
            now: [
                current[node]
                for node in ex.walk(body)
                if isinstance(node, ex.Accumulator) and current.get(node) in self._bodies
            ]
            for now, body in self._bodies.items()
        }
        self._groups = components(self._needs)
        self._prefixes = {
            now: form
            for now, *others in self._groups
            if not others
            and steps.depths[now] == 1
            and (form := first_order(self._bodies[now], earlier(now)))
            if form.is_exact or self._machine.fast_math
        }
        results = (
            s.assignment
            for s in statements
            if s.is_stored and transfers.stride_of(s.assignment.subscripts, STEP) == 1
        )
        # Where the vectors start must not decide how a sum is grouped, since it depends on an address.
        self._aligned = (
            next(results, None) if all(form.is_exact for form in self._prefixes.values()) else None
        )

    def steps_to_boundary(self, step: Affine) -> Affine:
        if self._aligned is None:
            return Affine()
        cell = tuple(form.substitute({STEP: step}) for form in self._aligned.subscripts)
        return transfers.elements_to_boundary(
            self._machine, self._machine.arrays[self._aligned.target], cell, self._width
        )

    def loop(self, span: Range, values: Values) -> Values:
        machine, selections = self._machine, self._selections()
        with machine.loop(
            name := machine.fresh("step"), span.starts, span.stops, self._width, values
        ) as carried:
            past, first = dict(zip(self._steps.history, carried.values, strict=True)), Affine.of(name)
            if selections is None:
                carried.values = self._advance(first, past)
            else:
                kept = self._keeps_state(selections, first, past)
                carried.values = machine.branch(
                    kept, lambda: list(past.values()), lambda: self._advance(first, past)
                )
        return carried.values

    def _evaluate(self, node: ex.Expr, first: Affine, state: State) -> SSAValue:
        instance = instance_with({STEP: first + Affine.of(LANE)}, state)
        return spread(
            self._machine,
            Tile(self._machine, [instance], Lanes(self._width)).value(node, instance),
            self._width,
        )

    def _selections(self) -> list[Selection] | None:
        """None unless a step that leaves the state as it is has no effect at all."""
        carried = [now for now, depth in self._steps.depths.items() if depth]
        if any(s.is_stored for s in self._statements) or any(
            self._steps.depths[now] > 1 or now not in self._bodies for now in carried
        ):
            return None
        found = [form for now in carried if (form := selection(self._bodies[now], earlier(now)))]
        return found if found and len(found) == len(carried) else None

    def _keeps_state(self, selections: Sequence[Selection], first: Affine, past: State) -> SSAValue:
        """If every lane keeps the state that the first starts with, then by induction so do the steps."""
        machine, width, state = self._machine, self._width, dict(past)
        for now, body in self._bodies.items():
            state[now] = past[earlier(now)] if self._steps.depths[now] else self._evaluate(body, first, state)
        ones = machine.value(vector.CreateMaskOp([machine.constant(width)], vector_type(builtin.i1, width)))
        tests = ((self._evaluate(form.test, first, state), form.keeps) for form in selections)
        masks = [test if keeps else machine.value(arith.XOrIOp(test, ones)) for test, keeps in tests]
        bits = builtin.IntegerType(width)
        packed = vector.BitcastOp(
            reduce(lambda a, b: machine.value(arith.AndIOp(a, b)), masks), vector_type(bits, 1)
        )
        everywhere = machine.value(arith.ConstantOp(builtin.IntegerAttr(-1, bits)))
        return machine.value(arith.CmpiOp(lane_of(machine, machine.value(packed), 0), everywhere, "eq"))

    def _advance(self, first: Affine, past: State) -> Values:
        """Take one vector of steps. Gives the new history."""
        machine, width, steps = self._machine, self._width, self._steps
        state: State = {now: filled(machine, 0, now.type, width) for now in steps.depths} | past
        following = dict(past)
        for group in self._groups:
            if group[0] in self._prefixes:
                results = {
                    group[0]: self._prefix(self._prefixes[group[0]], first, state, past[earlier(group[0])])
                }
            elif len(group) > 1 or group[0] in self._needs[group[0]]:
                results = self._lane_by_lane(group, first, state, past)
            else:
                results = {group[0]: self._evaluate(self._bodies[group[0]], first, state)}
            for now, value in results.items():
                state[now] = value
                for lag in range(1, steps.depths[now] + 1):
                    entering = spread(machine, past[earlier(now, lag)], width)
                    state[earlier(now, lag)] = shuffle(
                        machine, entering, state[earlier(now, lag - 1)], [0, *range(width, 2 * width - 1)]
                    )
                    following[earlier(now, lag)] = lane_of(machine, value, width - lag)
        for statement in (s for s in self._statements if s.is_stored):
            own, array = statement.assignment, machine.arrays[statement.assignment.target]
            value = (
                state[statement.register] if statement.register else self._evaluate(own.body, first, state)
            )
            cell = tuple(form.substitute({STEP: first + Affine.of(LANE)}) for form in own.subscripts)
            streams = own is self._aligned and array.is_result and array.is_huge
            transfers.store(machine, value, array, cell, Lanes(width), streams)
        return [following[name] for name in steps.history]

    def _prefix(self, form: FirstOrder, first: Affine, state: State, before: SSAValue) -> SSAValue:
        machine, width, element = self._machine, self._width, form.term.type
        value, nothing = (
            self._evaluate(form.term, first, state),
            filled(machine, identity(form.op, element), element, width),
        )

        def combine(past: SSAValue, powers: Sequence[int]) -> SSAValue:
            if form.factor != 1:
                factors = constant_lanes(machine, [form.factor**power for power in powers], element)
                past = operate(machine, "mul", [factors, past], element, element)
            return operate(machine, form.op, [past, value], element, element)

        for distance in (2**n for n in range(width.bit_length() - 1)):
            value = combine(
                shuffle(machine, nothing, value, range(width - distance, 2 * width - distance)),
                [distance] * width,
            )
        return combine(before, range(1, width + 1))

    def _lane_by_lane(
        self, group: Sequence[ex.Accumulator], first: Affine, state: State, past: State
    ) -> State:
        machine, width = self._machine, self._width
        own = {earlier(now, lag) for now in group for lag in range(self._steps.depths[now] + 1)}
        bodies = {now: body for now, body in self._bodies.items() if now in group}
        free_names = {name.free_name for name in own}
        # Arithmetic that does not wait for the step before is done on vectors first.
        terms = {
            operand: ex.Accumulator(f"term {number}", type=operand.type)
            for number, operand in enumerate(
                operand
                for body in bodies.values()
                for node in always_evaluated(body)
                if isinstance(node, ex.Apply) and node.names & free_names
                for operand in node.operands
                if operand.children and operand.names.isdisjoint(free_names)
            )
        }
        given = {name: value for name, value in state.items() if name not in own}
        given |= {name: self._evaluate(term, first, state) for term, name in terms.items()}
        bodies = {now: _with_terms(body, terms) for now, body in bodies.items()}
        used = {node for node in ex.walk(*bodies.values()) if node in given}
        scalars = {name: past[name] for name in own if name in past} | {
            now: filled(machine, 0, now.type, 0) for now in group
        }
        results: State = {}
        for lane in range(width):
            scalars |= {
                name: lane_of(machine, spread(machine, value, width), lane)
                for name, value in given.items()
                if name in used
            }
            for now, body in bodies.items():
                instance = instance_with({STEP: first + lane}, scalars)
                scalars[now] = value = Tile(machine, [instance]).value(body, instance)
                results[now] = (
                    machine.value(vector.InsertOp(value, results[now], [lane]))
                    if lane
                    else spread(machine, value, width)
                )
            scalars |= {name: scalars[earlier(name, -1)] for name in own if name not in group}
        return results


def _with_terms(node: ex.Expr, terms: dict[ex.Expr, ex.Accumulator]) -> ex.Expr:
    done: dict[ex.Expr, ex.Expr] = dict(terms)
    for part in ex.walk(node):
        if part not in done:
            done[part] = (
                part.with_children(tuple(done[c] for c in part.children))
                if isinstance(part, ex.Apply)
                else part
            )
    return done[node]
