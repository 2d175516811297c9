"""Definitions as statements with plain bodies: each reduction becomes a chain, and each choice a split."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import PARAM
from sure_ir.analysis.short_form.extraction import is_affine_at, terms_of
from sure_ir.analysis.short_form.reductions import STEPS, Loop, identity, loops_over
from sure_ir.diagnostics import Location
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Division, Domain, variables

_MOST_WRAPS = 3
"""A `mod` or a `div` whose quotient takes no more values than this is written out for each."""


@dataclass(frozen=True, eq=False)
class Statement:
    """`body` gives `variable` at the points of `place`. It reads tensors, and taps chains."""

    variable: str
    place: Place
    body: ex.Expr
    location: Location | None
    ends: tuple[ex.Tap, ...] = ()
    """The last links of the chains that stand for its reductions."""
    is_seed: bool = False

    @property
    def indices(self) -> tuple[str, ...]:
        return self.place.indices

    def within(self, points: isl.Set) -> Statement:
        return replace(self, place=self.place.within(points))

    def replacing(self, old: ex.Expr, new: ex.Expr) -> Statement:
        return replace(self, body=ex.rewrite(self.body, lambda node: new if node == old else node))


@dataclass(frozen=True)
class Chain:
    """A variable with the indices of `parent`, and one more along which it accumulates."""

    parent: str
    role: str
    """What sets its name apart from its parent's."""
    ordinal: int
    element: str
    beside: Chain | None = None
    """The chain of extremes, for the chain of their positions."""
    step: int = 1
    """-1 if it descends."""

    @property
    def name(self) -> str:
        return f"{self.parent}.{self.role}.{self.ordinal}{self.step:+}.{self.element}"


@dataclass
class Expansion:
    """The statements of some definitions, each after the chains that it taps."""

    computed: frozenset[str]
    """The tensors that are not inputs."""
    descending: Collection[str] = ()
    """The indices along which chains descend, if their order cannot change the result."""
    reversible: list[str] = field(default_factory=list)
    """The indices of all such chains."""
    statements: list[Statement] = field(default_factory=list)
    chains: dict[str, Chain] = field(default_factory=dict)

    def add(self, statement: Statement) -> None:
        for case in self._cases(statement):
            pieces = [case]
            reductions = [node for node in _outermost(case) if isinstance(node, ex.Reduction)]
            for ordinal, reduction in enumerate(reductions):
                endings = self._chain(case, reduction, ordinal)
                pieces = [
                    _ended(piece.within(points), reduction, value)
                    for piece in pieces
                    for points, value in endings
                ]
                pieces = [piece for piece in pieces if not piece.place.is_empty]
            self.statements += pieces

    def _cases(self, statement: Statement) -> Iterator[Statement]:
        if statement.place.is_empty:
            return
        for node in _outermost(statement):
            if isinstance(node, ex.If):
                for place, branch in zip(statement.place.split(node.condition), node.children, strict=True):
                    yield from self._cases(replace(statement, place=place).replacing(node, branch))
                return
            if isinstance(node, ex.Read) and node.source in self.computed:
                unwrapped = _unwrapped(node, statement.place)
                if unwrapped is not node:
                    yield from self._cases(statement.replacing(node, unwrapped))
                    return
        yield statement

    def _chain(self, user: Statement, reduction: ex.Reduction, ordinal: int) -> list[tuple[isl.Set, ex.Expr]]:
        """Add the chain along the first index, and give the value of `reduction` on each part of `user`."""
        (loop, *inner), test = loops_over(reduction.axes, reduction.range)
        operator, term = reduction.operator.removeprefix("arg"), reduction.term
        is_arg, seed = operator != reduction.operator, identity(operator, term.type)
        role = loop.axis if user.variable in self.chains else operator
        is_reversible = not (is_arg or ex.is_float(term.type))
        self.reversible += [loop.axis] * is_reversible
        wanted = -1 if is_reversible and loop.axis in self.descending else 1
        chain = self._declared(Chain(user.variable, role, ordinal, term.type, step=wanted))
        steps = terms_of(replace(reduction, axes=(loop.axis,), range=loop.range), user.place)
        here = variables(steps.indices)
        before = ex.Tap(chain.name, (*here[:-1], here[-1] - chain.step), reduction.location, type=term.type)
        if inner:
            step: ex.Expr = ex.apply(STEPS[operator], before, replace(reduction, axes=reduction.axes[1:]))
        else:
            step = ex.choose(test, ex.apply(STEPS[operator], before, term), before)
        self.add(Statement(chain.name, steps, step, reduction.location))
        lowest = _decided(loop.starts, 1, user.place)
        highest = [(points, stop - 1) for points, stop in _decided(loop.stops, -1, user.place)]
        starts, lasts = (lowest, highest)[:: chain.step]
        # A chain of no steps ends at its seed, but a position needs a step.
        is_regular = Domain.where(*(Constraint(b - a - is_arg) for a in loop.starts for b in loop.stops))
        regular, irregular = user.place.split(is_regular)
        seeds = [(start, _at(regular.within(points), loop, start - chain.step)) for points, start in starts]
        self._seed(chain, [(place, seed) for _, place in seeds], reduction.location)
        if is_arg:
            chain = self._declared(Chain(user.variable, reduction.operator, ordinal, reduction.type, chain))
            so_far = replace(before, source=chain.name, type=reduction.type)
            self.add(Statement(chain.name, steps, _position_step(before, so_far, here), reduction.location))
            firsts = [(place, _index_value(start, reduction.type)) for start, place in seeds]
            self._seed(chain, list(firsts), reduction.location)
        end = ex.Tap(chain.name, (), reduction.location, type=reduction.type)
        return [
            *((at.intersect(regular.points), replace(end, indices=(*here[:-1], last))) for at, last in lasts),
            (irregular.points, ex.constant(-1, reduction.type) if is_arg else seed),
        ]

    def _declared(self, chain: Chain) -> Chain:
        return self.chains.setdefault(chain.name, chain)

    def _seed(self, chain: Chain, seeds: list[tuple[Place, ex.Expr]], location: Location | None) -> None:
        self.statements += [
            Statement(chain.name, place, value, location, is_seed=True)
            for place, value in seeds
            if not place.is_empty
        ]


def _ended(statement: Statement, reduction: ex.Reduction, value: ex.Expr) -> Statement:
    ends = (*statement.ends, value) if isinstance(value, ex.Tap) else statement.ends
    return replace(statement.replacing(reduction, value), ends=ends)


def _index_value(form: Affine, element: str) -> ex.Expr:
    return ex.constant(form.constant, element) if form.is_constant else ex.IndexValue(form, type=element)


def _position_step(extreme_before: ex.Tap, so_far: ex.Tap, here: tuple[Affine, ...]) -> ex.Expr:
    """The position moves on when the extreme changes, unless that is NaN already."""
    has_changed = ex.apply("ne", replace(extreme_before, indices=here), extreme_before)
    moved = ex.apply("select", has_changed, ex.IndexValue(here[-1], type=so_far.type), so_far)
    if not ex.is_float(extreme_before.type):
        return moved
    return ex.apply("select", ex.apply("eq", extreme_before, extreme_before), moved, so_far)


def _at(place: Place, loop: Loop, position: Affine) -> Place:
    """The points of `place`, with `position` along the loop's axis."""
    lifted = place.map((*variables(place.indices), position)).range()
    return Place(place.polyhedra, (*place.indices, loop.axis), lifted)


def _decided(bounds: tuple[Affine, ...], sign: int, place: Place) -> list[tuple[isl.Set, Affine]]:
    """Each bound, with the points at which it is the greatest, or with a `sign` of -1 the least."""

    def wins(bound: Affine) -> Domain:
        return Domain.where(*(Constraint((bound - other) * sign) for other in bounds if other != bound))

    decided = []
    for bound in sorted(bounds, key=lambda bound: not place.split(wins(bound))[1].is_empty):
        won, place = place.split(wins(bound))
        decided.append((won.points, bound))
    return decided


def _outermost(statement: Statement) -> list[ex.Expr]:
    """The nodes that lie inside no choice or reduction, and whose subscripts do not come from data."""
    nodes: dict[ex.Expr, None] = {}
    pending = [statement.body]
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes[node] = None
            if not isinstance(node, ex.If | ex.Reduction) or not is_affine_at(node.names, statement.place):
                pending += reversed(node.children)
    return [node for node in nodes if is_affine_at(node.names, statement.place)]


def _unwrapped(read: ex.Read, place: Place) -> ex.Expr:
    """A choice of reads without one of its divisions, if that has few quotients, as `(i+1) mod 8` has."""
    for axis, form in enumerate(read.indices):
        for atom, factor in form.terms:
            if not isinstance(atom, Division):
                continue
            quotient = atom.numerator // atom.divisor
            values = place.map([quotient]).range().intersect_params(place.polyhedra.context)
            values = values.project_out(PARAM, 0, values.dim(PARAM))
            least, greatest = minimum(values), maximum(values)
            if not (least.is_int() and greatest.is_int()) or greatest.sub(least).to_python() >= _MOST_WRAPS:
                continue
            choice: ex.Expr | None = None
            for value in range(least.to_python(), greatest.to_python() + 1):
                plain = atom.numerator - value * atom.divisor if atom.remainder else Affine.of(value)
                subscript = form + (plain - Affine(((atom, 1),))) * factor
                case = replace(read, indices=(*read.indices[:axis], subscript, *read.indices[axis + 1 :]))
                is_reached = Domain.where(Constraint(atom.numerator - value * atom.divisor))
                choice = case if choice is None else ex.choose(is_reached, case, choice)
            return choice or read
    return read
