"""Proved bounds on the integers that a system computes, whatever its inputs hold.

A recurrence may grow from step to step. Its bounds are therefore lines over a time that its taps move
along, proved by induction: if every value that is read lies between them, so does the one computed.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import PARAM, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System

Interval = tuple[int, int]
"""The least and the greatest value."""
_Line = tuple[int, int]
"""Its values at the first time and at the last."""
_UNBOUNDED = 2**70
"""Beyond every integer type."""


class _Bounds(NamedTuple):
    low: _Line
    high: _Line

    @staticmethod
    def flat(least: int, greatest: int) -> _Bounds:
        return _Bounds((least, least), (greatest, greatest))

    @property
    def interval(self) -> Interval:
        return min(self.low), max(self.high)

    def negated(self) -> _Bounds:
        return _Bounds((-self.high[0], -self.high[1]), (-self.low[0], -self.low[1]))

    def plus(self, other: _Bounds) -> _Bounds:
        return _Bounds(_each(sum, self.low, other.low), _each(sum, self.high, other.high))

    def either(self, other: _Bounds) -> _Bounds:
        return _Bounds(_each(min, self.low, other.low), _each(max, self.high, other.high))

    def greater(self, other: _Bounds) -> _Bounds:
        """The maximum lies above either lower line, so the higher one serves."""
        return _Bounds(max(self.low, other.low, key=sum), _each(max, self.high, other.high))


def _each(combine: Callable[[Sequence[int]], int], one: _Line, other: _Line) -> _Line:
    return combine((one[0], other[0])), combine((one[1], other[1]))


class ValueRanges:
    """For a system whose definitions carry their whole domains, or that gives them by `domain_of`.

    Where a value could wrap round, or nothing is proved, the range is that of its type.
    """

    def __init__(self, system: System) -> None:
        self._system, self._polyhedra = system, Polyhedra.of(system)
        self._spans: dict[tuple[Definition, Affine], Interval] = {}
        self.variables: dict[str, Interval] = {}
        """Of each variable that holds integers."""
        for group in components(variable_sources(system)):
            names = [name for name in group if not ex.is_float(system.variables[name][0].body.type)]
            self.variables |= self._solve(names) if names else {}

    def within(self, definition: Definition) -> dict[ex.Expr, Interval]:
        """Of each integer in the body of a definition."""
        bounds = self._evaluate(definition, definition.body, {}, {})
        return {node: own.interval for node, own in bounds.items()}

    def _span(self, definition: Definition, form: Affine) -> Interval:
        if not form.names <= {*definition.indices, *self._system.symbols}:
            return -_UNBOUNDED, _UNBOUNDED
        if (definition, form) not in self._spans:
            values = self._polyhedra.map(
                definition.indices, [form], self._system.domain_of(definition)
            ).range()
            values = values.intersect_params(self._polyhedra.context).project_out(PARAM, 0, values.dim(PARAM))
            ends = ((minimum(values), -_UNBOUNDED), (maximum(values), _UNBOUNDED))
            least, greatest = (
                end.to_python() if end.is_int() else 0 if end.is_nan() else far for end, far in ends
            )
            self._spans[definition, form] = least, greatest
        return self._spans[definition, form]

    def _solve(self, names: Sequence[str]) -> dict[str, Interval]:
        """For the variables of one cycle, with the gentlest slopes under which the induction holds."""
        definitions = [definition for name in names for definition in self._system.variables[name]]
        time = _time_of(definitions)
        ends = [end for d in definitions for end in self._span(d, time(tuple(map(Affine.of, d.indices))))]
        length = max(ends) - min(ends)
        lags = {
            d: {
                tap: self._span(d, time(tuple(map(Affine.of, d.indices))) - time(tap.indices))
                for tap in ex.taps(d.body)
                if tap.source in names
            }
            for d in definitions
        }

        def attempt(fall: int, rise: int) -> dict[str, Interval] | None:
            starts = dict.fromkeys(names, (0, 0))
            for _ in range(len(names) + 3):
                before = dict(starts)
                for definition in definitions:
                    taps: dict[ex.Expr, _Bounds] = {}
                    for tap, (lag, _) in lags[definition].items():
                        low, high = starts[tap.source][0] + fall * lag, starts[tap.source][1] - rise * lag
                        taps[tap] = _Bounds((low, low - fall * length), (high, high + rise * length))
                    own = self._evaluate(definition, definition.body, taps, {})[definition.body]
                    low, high = starts[definition.target]
                    starts[definition.target] = (
                        min(low, own.low[0], own.low[1] + fall * length),
                        max(high, own.high[0], own.high[1] - rise * length),
                    )
                found = {
                    name: (low - fall * length, high + rise * length) for name, (low, high) in starts.items()
                }
                if not all(_fits(found[d.target], d.body.type) for d in definitions):
                    return None
                if starts == before:
                    return found
            return None

        slopes = [0, *(2**n for n in range(64) if 2**n * length < 2**63)]
        if (steep := next((slope for slope in slopes if attempt(slope, slope)), None)) is not None:
            rise = bisect_left(range(steep), True, key=lambda slope: attempt(steep, slope) is not None)
            fall = bisect_left(range(steep), True, key=lambda slope: attempt(slope, rise) is not None)
            if found := attempt(fall, rise) or attempt(steep, steep):
                return found
        return {definition.target: ex.integer_range(definition.body.type) for definition in definitions}

    def _evaluate(
        self,
        definition: Definition,
        root: ex.Expr,
        given: Mapping[ex.Expr, _Bounds],
        done: dict[ex.Expr, _Bounds],
    ) -> dict[ex.Expr, _Bounds]:
        """Fills `done`. An accumulator may hold anything, so a reduction is bounded by its terms."""
        for node in (node for node in ex.walk(root) if not ex.is_float(node.type)):
            bounds = given.get(node) or self._bounds(definition, node, done)
            fits = bounds is not None and (node in given or _fits(bounds.interval, node.type))
            done[node] = bounds if bounds and fits else _Bounds.flat(*ex.integer_range(node.type))
        return done

    def _bounds(
        self, definition: Definition, node: ex.Expr, done: Mapping[ex.Expr, _Bounds]
    ) -> _Bounds | None:
        if isinstance(node, ex.Const):
            return _Bounds.flat(int(node.value), int(node.value))
        if isinstance(node, ex.IndexValue):
            return _Bounds.flat(*self._span(definition, node.index))
        if isinstance(node, ex.Tap):
            return _Bounds.flat(*self.variables[node.source]) if node.source in self.variables else None
        if isinstance(node, ex.If):
            return done[node.then].either(done[node.otherwise])
        if isinstance(node, ex.Lookup):
            return done[node.body].either(done[node.fill or node.body])
        if isinstance(node, ex.Reduce):
            return self._reduced(definition, node, done)
        if (
            isinstance(node, ex.Apply)
            and node.type != "i1"
            and all(operand in done for operand in node.operands)
        ):
            return _applied(node.op, [done[operand] for operand in node.operands])
        return None

    def _reduced(
        self, definition: Definition, node: ex.Reduce, done: Mapping[ex.Expr, _Bounds]
    ) -> _Bounds | None:
        seed, count = done[node.seed], 1
        while True:
            lengths = (
                self._span(definition, stop - start)[1] for stop in node.stops for start in node.starts
            )
            count *= max(0, node.trip_count if node.trip_count is not None else min(lengths))
            if not (isinstance(node.step, ex.Reduce) and node.step.seed == node.accumulator):
                break
            node = node.step
        if (split := node.split_step()) is None or split[0] == "mul":
            return None
        op, term = split[0], done[split[1]]
        if op in ("min", "max"):
            return seed.either(term)
        least, greatest = (term if op == "add" else term.negated()).interval
        return seed.plus(_Bounds.flat(min(0, least * count), max(0, greatest * count)))


def _applied(op: str, operands: Sequence[_Bounds]) -> _Bounds | None:
    first, last = operands[0], operands[-1]
    match op:
        case "convert":
            return first
        case "neg":
            return first.negated()
        case "add" | "sub":
            return first.plus(last if op == "add" else last.negated())
        case "max":
            return first.greater(last)
        case "min":
            return first.negated().greater(last.negated()).negated()
        case "abs":
            return _Bounds((0, 0), first.either(first.negated()).high)
        case "select":
            return operands[1].either(last)
        case "mul":
            products = [a * b for a, b in product(first.interval, last.interval)]
            return _Bounds.flat(min(products), max(products))
    if op in ex.INTEGER_DIVISIONS and last.interval[0] > 0:
        return _Bounds.flat(*_divided(op, first.interval, last.interval))
    return None


def _divided(op: str, dividend: Interval, divisor: Interval) -> Interval:
    """For a positive divisor."""
    if op in ("mod", "rem"):
        return (1 - divisor[1] if op == "rem" and dividend[0] < 0 else 0), divisor[1] - 1
    quotients = [-(-a // b) if op == "quot" and a < 0 else a // b for a, b in product(dividend, divisor)]
    return min(quotients), max(quotients)


def _fits(interval: Interval, element: str) -> bool:
    least, greatest = ex.integer_range(element)
    return least <= interval[0] and interval[1] <= greatest


def _time_of(definitions: Sequence[Definition]) -> Callable[[Sequence[Affine]], Affine]:
    """The sum of the subscripts along which the taps of a cycle move, each counted against them."""
    names, moves = {definition.target for definition in definitions}, dict[int, int]()
    for definition in definitions:
        for tap in (tap for tap in ex.taps(definition.body) if tap.source in names):
            for position, (index, form) in enumerate(zip(definition.indices, tap.indices, strict=False)):
                if (lag := Affine.of(index) - form).is_constant:
                    moves[position] = moves.get(position, 0) + lag.constant
    signs = {position: (total > 0) - (total < 0) for position, total in moves.items()}
    return lambda point: sum((form * signs.get(position, 0) for position, form in enumerate(point)), Affine())
