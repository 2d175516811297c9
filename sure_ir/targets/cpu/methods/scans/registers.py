"""The step of a scan, with the last few values of its variables in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from sure_ir.analysis.bodies import simplified
from sure_ir.analysis.recurrences.scans import Scan
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.arrays import Homes
from sure_ir.targets.cpu.methods.instances import Instance
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.scans.scope import ROW, STEP, Middles, Scope
from sure_ir.targets.cpu.methods.tile import Tile
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, filled, operate, spread
from sure_ir.targets.loops.builder import Values

State = dict[ex.Accumulator, SSAValue]


@dataclass(frozen=True)
class Statement:
    """A definition at the coordinate `STEP`. Its taps of registers have become accumulators."""

    assignment: Definition
    register: ex.Accumulator | None
    """The one that takes its value."""
    is_stored: bool
    fills_lanes: bool = False
    """Whether its array has room for a whole strip, so that the store needs no mask."""


def register(variable: str, lag: int, element: str) -> ex.Accumulator:
    return ex.Accumulator(f"{variable} {lag}", type=element)


def earlier(value: ex.Accumulator, steps: int = 1) -> ex.Accumulator:
    variable, lag = value.axis.rsplit(" ", 1)
    return register(variable, int(lag) + steps, value.type)


def instance_with(forms: Mapping[str, Affine], state: Mapping[ex.Accumulator, SSAValue]) -> Instance:
    return Instance(forms, {name.free_name: value for name, value in state.items()})


@dataclass(frozen=True)
class Steps:
    machine: Machine
    statements: Sequence[Statement]
    depths: Mapping[ex.Accumulator, int]
    """For the register of each variable's current value, how many earlier ones are read."""
    span: Range
    middles: Middles
    first: Affine | None = None
    """The `ROW` of the first lane, if the lanes are a strip of rows."""
    size: int = 0
    """Of the strip."""

    @property
    def history(self) -> list[ex.Accumulator]:
        """The registers that go from one step to the next."""
        return [earlier(now, lag + 1) for now, depth in self.depths.items() for lag in range(depth)]

    def steady(self) -> Range:
        """The steps at which every test of the step or the enclosing loops comes out as in their middle."""
        middles, sides = self.middles, []
        for side in (side for statement in self.statements for side in _tests(statement.assignment)):
            if self._is_settled_in_steady_steps(side):
                side = side if middles.of(side) >= 0 else -side - 1
                worst = (self.first or Affine()) + (self.size - 1) * (side.coefficient(ROW) < 0)
                sides.append(side.substitute({ROW: worst}))
        rests = [(side.coefficient(STEP), side.substitute({STEP: Affine()})) for side in dict.fromkeys(sides)]
        starts = [(-rest + factor - 1) // factor for factor, rest in rests if factor > 0]
        stops = [rest // -factor + 1 for factor, rest in rests if factor < 0]
        outer = _extreme([rest for factor, rest in rests if not factor and not rest.is_constant], min)
        starts, stops = _extreme([*self.span.starts, *starts], max), _extreme([*self.span.stops, *stops], min)
        return Range(STEP, tuple(starts), tuple(stops), Domain.where(*map(Constraint, outer)))

    def _is_settled_in_steady_steps(self, side: Affine) -> bool:
        """A ragged last strip differs only in its masks, which cost next to nothing."""
        return ROW not in side.names or STEP in side.names

    def _finish(self, state: State, step: Affine) -> None:
        """What else a step does after its statements."""

    def within(self, statements: Sequence[Statement], steps: Range) -> list[Statement]:
        """The statements that have points at these steps, without the tests that those settle."""
        given, result = Domain.where(*steps.constraints) & steps.condition, []
        for statement in statements:
            own = statement.assignment
            wide = replace(own, indices=(STEP, *own.indices), domain=own.domain & given)
            polyhedra = self.machine.polyhedra(
                (wide.domain.names | _forms_names(wide.body)) - set(wide.indices)
            )
            if not polyhedra.is_empty(points := polyhedra.set(wide.indices, wide.domain)):
                domain = polyhedra.domain(points, wide.indices, polyhedra.set(wide.indices, given))
                body = simplified(polyhedra, wide).body
                result.append(replace(statement, assignment=replace(own, domain=domain, body=body)))
        return result

    def initial(self) -> list[SSAValue]:
        return [filled(self.machine, 0, name.type, self.size) for name in self.history]

    def split(self, steps: Range, steady: Range) -> tuple[Affine, Affine]:
        """The start and the stop of the steady ones among `steps`. They are equal if there are none."""
        machine = self.machine
        low = machine.least([machine.greatest([*steps.starts, *steady.starts]), *steps.stops])
        high = machine.greatest([machine.least([*steps.stops, *steady.stops]), low])
        return low, high if steady.condition.is_universe else self._either(steady.condition, high, low)

    def around(
        self,
        statements: Sequence[Statement],
        steps: Range,
        middle: tuple[Affine, Affine],
        values: Values,
        run: Callable[[Range, Values], Values],
    ) -> Values:
        """The `steps` in `middle` by `run`, and those on both sides by one loop with every test."""
        machine, (low, high) = self.machine, middle
        begin, end = machine.greatest(steps.starts), machine.least(steps.stops)
        with machine.loop(name := machine.fresh("side"), [Affine()], [Affine.of(2)], 1, values) as carried:
            is_first = Domain.where(Constraint(-Affine.of(name)))
            start, stop, last = (
                self._either(is_first, *forms) for forms in ((begin, high), (low, end), (high, low))
            )
            values = self.loop(statements, Range(STEP, (start, begin), (stop, end)), carried.values)
            carried.values = run(Range(STEP, (low,), (last,)), values)
        return carried.values

    def _either(self, condition: Domain, then: Affine, otherwise: Affine) -> Affine:
        machine = self.machine
        chosen = arith.SelectOp(machine.condition(condition), machine.index(then), machine.index(otherwise))
        return machine.named_index("bound", machine.value(chosen), [then, otherwise])

    def loop(self, statements: Sequence[Statement], steps: Range, values: Values) -> Values:
        """One step at a time."""
        machine, width = self.machine, self.size
        with machine.loop(name := machine.fresh("step"), steps.starts, steps.stops, 1, values) as carried:
            state: State = dict(zip(self.history, carried.values, strict=True))
            state |= {now: filled(machine, 0, now.type, width) for now in self.depths}
            done: set[ex.Accumulator | None] = set()
            for statement in statements:
                here = statement.assignment.substitute({STEP: Affine.of(name)})
                for part in Region(machine, here.indices, here.domain).convex_parts():
                    placed = replace(statement, assignment=replace(here, domain=part))
                    self._run(placed, state, merges=statement.register in done)
                    done.add(statement.register)
            self._finish(state, Affine.of(name))
            carried.values = [state[earlier(name, -1)] for name in self.history]
        return carried.values

    def _run(self, statement: Statement, state: State, merges: bool) -> None:
        """With `merges`, an earlier statement may have given the register its value in other lanes."""
        machine, assignment, now = self.machine, statement.assignment, statement.register
        machine.location, width = assignment.location, self.size
        region = Region(machine, assignment.indices, assignment.domain)
        inner = [name for name in assignment.indices if name != ROW]
        ranges = region.ranges(assignment.indices)
        with ExitStack() as loops:
            forms: dict[str, Affine] = {}
            for span in ranges[: len(inner)]:
                span = span.at(forms)
                forms[span.name] = loops.enter_context(machine.each(span.name, span.starts, span.stops))
            condition = region.shadow(inner).substitute(forms)

            def compute() -> Values:
                lanes, point = None, dict(forms)
                if (first := self.first) is not None:
                    lanes, point[ROW] = (
                        active_lanes(machine, ranges[-1].at(forms), first, width),
                        first + Affine.of(LANE),
                    )
                instance = instance_with(point, state)
                value = spread(
                    machine, Tile(machine, [instance], lanes).value(assignment.body, instance), width
                )
                if now and merges and lanes and not lanes.is_full:
                    value = operate(
                        machine, "select", [lanes.mask(machine), value, state[now]], now.type, now.type
                    )
                if statement.is_stored:
                    cell = instance.at(assignment.subscripts)
                    stored = Lanes(width) if statement.fills_lanes else lanes
                    transfers.store(machine, value, machine.arrays[assignment.target], cell, stored)
                return [value] if now else []

            results = if_within(machine, condition, compute, [state[now]] if now else [])
        if now:
            (state[now],) = results


def steps_of(scope: Scope, scan: Scan, in_registers: Sequence[str], in_strip: Sequence[str] = ()) -> Steps:
    """`in_registers` are variables that have no index but the axes of `scope` and of the scan.

    Those `in_strip` have an array with a cell for each lane.
    """
    definitions, homes = scope.nest.flow.definitions, Homes(scope.homes)
    depths = {register(name, 0, scope.nest.system.variables[name][0].body.type): 0 for name in in_registers}

    def statement(position: int) -> Statement:
        def from_register(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap) or (now := register(node.source, 0, node.type)) not in depths:
                return node
            lag = scan.axis.lag(definitions, position, node)
            is_here = all(axis.lag(definitions, position, node) == 0 for axis, _ in scope.values)
            if is_here and lag is not None and lag >= 0:
                depths[now] = max(depths[now], lag)
                return earlier(now, lag)
            # A tap that is evaluated anywhere keeps to the axes, or else its variable has an array.
            return node if node.source in scope.homes else ex.constant(0, node.type)

        own = definitions[position]
        own = replace(own, body=homes.reading(ex.rewrite(own.body, from_register)))
        now, is_stored = register(own.target, 0, own.body.type), own.is_output or own.target in scope.homes
        placed = scope.at(scan.axis, Affine.of(STEP)).placed(
            position, homes.assignment(own) if is_stored else own
        )
        is_held = not own.is_output and now in depths
        return Statement(placed, now if is_held else None, is_stored, is_held and own.target in in_strip)

    statements = list(map(statement, scan.members))
    span = scope.region(scan.members, [scan.axis], [STEP]).bounds(STEP)
    middles = scope.middles.within(STEP, span)
    if scope.strip is None:
        return Steps(scope.machine, statements, depths, span, middles)
    (first,), (stop,) = scope.strip.starts, scope.strip.stops
    return Steps(scope.machine, statements, depths, span, middles, first, (stop - first).constant)


def if_within(machine: Machine, condition: Domain, build: Callable[[], Values], otherwise: Values) -> Values:
    if condition.is_universe or not condition.pieces:
        return build() if condition.pieces else otherwise
    return machine.branch(condition, build, lambda: otherwise)


def active_lanes(machine: Machine, span: Range, first: Affine, width: int) -> Lanes:
    """The lanes of a vector from `first` on that lie in `span`, without the bounds that cut none off."""

    def may_be_positive(form: Affine) -> bool:
        if form.is_constant:
            return form.constant > 0
        polyhedra = machine.polyhedra(form.names)
        return not polyhedra.is_empty(polyhedra.set((), Domain.where(Constraint(form - 1))))

    starts = tuple(start - first for start in span.starts if may_be_positive(start - first))
    return Lanes(
        width, starts, tuple(stop - first for stop in span.stops if may_be_positive(first + width - stop))
    )


def _tests(assignment: Definition) -> Iterator[Affine]:
    """The linear inequalities of its domain and its conditions in which no inner index takes part."""
    nodes = list(ex.walk(assignment.body))
    domains = [assignment.domain, *(node.condition for node in nodes if isinstance(node, ex.If))]
    varying = {*assignment.indices, *(node.axis for node in nodes if isinstance(node, ex.Reduce))} - {ROW}
    outer = assignment.domain.names | assignment.body.names
    for constraint in (constraint for domain in domains for constraint in domain.constraints()):
        if constraint.value.is_linear and constraint.value.names <= outer - varying:
            yield from constraint.inequalities()


def _forms_names(body: ex.Expr) -> frozenset[str]:
    return frozenset(name for name in body.names if not name.startswith("@"))


def _extreme(forms: Sequence[Affine], pick: Callable[..., Affine]) -> list[Affine]:
    """Of the forms that differ only by a constant, the one that `pick` takes."""
    alike: dict[Affine, list[Affine]] = {}
    for form in forms:
        alike.setdefault(form - form.constant, []).append(form)
    return [pick(group, key=lambda form: form.constant) for group in alike.values()]
