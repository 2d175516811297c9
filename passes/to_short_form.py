"""From the lean form to the short form, in which a `.sure` file can say it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.checks.tensors import writes_all
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.sets import DIM, Polyhedra
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, ShortForm, System, Tensor
from sure_ir.passes.lifting import Lifter, bounds_of, by_element, is_closed

_OPERATORS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


def to_short_form(system: System) -> System:
    """Variables become locals that start at 0. So does each choice, and each reduction that has an order."""
    read = {access.source for access in ex.reads(*(d.body for d in system.definitions))}
    for tensor in system.outputs:
        if tensor.name in read or not writes_all(system, tensor):
            problem = f"a .sure file cannot say that the initial contents of '{tensor.name}' count"
            raise SureError(problem, system.location, "use -t mlir")
    polyhedra = Polyhedra.of(system)
    with effort("print", system):
        plain = system.with_definitions(_Plain(system).definitions)
        taken, locals_, starts = {*system.tensors, *system.symbols}, {}, {}
        for name, equations in plain.variables.items():
            taken.add(unique := fresh_name(name, taken))
            starts[name], extents = _box(polyhedra, equations)
            locals_[name] = Tensor(unique, equations[0].body.type, extents)
        definitions: list[Definition] = []
        for definition in plain.definitions:
            definition = replace(definition, body=_reading(definition.body, locals_, starts))
            if definition.is_output:
                tensor = system.tensors[definition.target]
            else:
                tensor, point = locals_[definition.target], variables(definition.indices)
                subscripts = tuple(map(Affine.__sub__, point, starts[definition.target]))
                definition = replace(definition, subscripts=subscripts)
            definitions += _definitions_of(polyhedra, tensor, definition)
    short = ShortForm(_element_of(plain), tuple(locals_.values()))
    return replace(system, short=short, inputs=_with_fills(system)).with_definitions(definitions)


def _with_fills(system: System) -> tuple[Tensor, ...]:
    """The inputs, with the fills that the lean form keeps only in its lookups."""
    nodes = ex.walk(*(definition.body for definition in system.definitions))
    lookups = (node for node in nodes if isinstance(node, ex.Lookup) and node.fill)
    fills = {read.source: lookup.fill_number for lookup in lookups for read in lookup.reads}
    return tuple(replace(tensor, fill=fills.get(tensor.name)) for tensor in system.inputs)


class _Plain(Lifter):
    """Leaves only arithmetic and the short form's own reductions in each body."""

    def _add(self, definition: Definition) -> None:
        def lift(node: ex.Expr, place: Place) -> ex.Expr:
            if isinstance(node, ex.Reduce) and (operator := _order_free(node)):
                return _as_reduction(node, operator)
            if isinstance(node, ex.Reduce) and is_closed(node):
                return self._chain(definition, node, place)
            return node

        place = Place.of(self._polyhedra, definition)
        self._add_cases(definition, place, place.rewrite(definition.body, lift))

    def _add_cases(self, definition: Definition, place: Place, body: ex.Expr) -> None:
        if place.is_empty:
            return
        if isinstance(body, ex.If):
            for part, branch in zip(place.split(body.condition), body.children, strict=True):
                self._add_cases(definition, part, branch)
            return
        domain = self._polyhedra.domain(place.points, place.indices)
        self.definitions.append(
            replace(definition, domain=domain, body=self._lifted(definition, place, body))
        )

    def _lifted(self, owner: Definition, place: Place, node: ex.Expr) -> ex.Expr:
        if not any(isinstance(part, ex.If) for part in ex.walk(node)):
            return node
        if isinstance(node, ex.If):
            value = ex.convert(node, ex.computed_as(node.type))
            cases = self._declare(owner, "case", place, node.names)
            branches = (ex.convert(branch, value.type) for branch in node.children)
            self._add_cases(cases, Place.of(self._polyhedra, cases), ex.choose(node.condition, *branches))
            return ex.convert(ex.Tap(cases.target, variables(cases.indices), type=value.type), node.type)
        if isinstance(node, ex.Lookup):
            node, keys = place.keys(node)
            body = self._lifted(owner, keys, node.body)
            is_from_data = ex.wrapped_index(node.key, node.extent) is None
            if is_from_data and any(node.axis in tap.names for tap in ex.taps(body)):
                problem = "a .sure file cannot say a choice inside a lookup"
                raise SureError(problem, owner.location, "use -t mlir")
            return node.with_children((*(self._lifted(owner, place, c) for c in node.unconditional), body))
        if isinstance(node, ex.Reduction):
            indices = (*place.indices, *node.axes)
            points = place.points.add_dims(DIM, len(node.axes)) & self._polyhedra.set(indices, node.range)
            place = Place(self._polyhedra, indices, points)
        return node.with_children(tuple(self._lifted(owner, place, child) for child in node.children))


def _order_free(node: ex.Reduce) -> str | None:
    """The operation, if the reduction gives the same in any order, or may."""
    op, term = node.split_step() or ("", node)
    is_free = op in ("max", "min") or not node.ordered or not ex.is_float(node.type)
    return op if op in _OPERATORS and is_free and is_closed(term) else None


def _as_reduction(node: ex.Reduce, op: str) -> ex.Expr:
    split = node.split_step()
    assert split is not None
    axes: tuple[str, ...] = (node.axis,)
    limits, term = node.range, split[1]
    zero = ex.constant(0, node.type)
    if isinstance(term, ex.Reduction) and term.operator == _OPERATORS[op]:
        axes, limits, term = (*axes, *term.axes), limits & term.range, term.term
    if op == "add" and isinstance(term, ex.If) and term.otherwise == zero and len(term.condition.pieces) == 1:
        limits, term = limits & term.condition, term.then
    value = ex.Reduction(_OPERATORS[op], axes, limits, term, type=node.type)
    return value if op == "add" and node.seed == zero else ex.apply(op, node.seed, value)


def _box(polyhedra: Polyhedra, equations: list[Definition]) -> tuple[tuple[Affine, ...], tuple[Affine, ...]]:
    """The first corner and the extents of a box that holds the points at every size."""
    points = reduce(isl.Set.union, (Place.of(polyhedra, equation).points for equation in equations))
    points, indices = points.intersect_params(polyhedra.context), equations[0].indices
    starts, extents = [], []
    for position, index in enumerate(indices):
        line = points.eliminate(DIM, position + 1, len(indices) - position - 1).eliminate(DIM, 0, position)
        lows, highs = bounds_of(Place(polyhedra, indices, line), index)
        starts.append(min(lows, key=lambda bound: len(bound.terms)))
        extents.append(min(highs, key=lambda bound: len(bound.terms)) - starts[-1])
    return tuple(starts), tuple(extents)


def _reading(
    body: ex.Expr, locals_: Mapping[str, Tensor], starts: Mapping[str, tuple[Affine, ...]]
) -> ex.Expr:
    def read(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Tap):
            return node
        subscripts = tuple(map(Affine.__sub__, node.indices, starts[node.source]))
        return ex.Read(locals_[node.source].name, subscripts, node.location, type=node.type)

    return ex.rewrite(body, read)


def _definitions_of(polyhedra: Polyhedra, tensor: Tensor, writer: Definition) -> Iterator[Definition]:
    """One for each convex part, whose `where` leaves out what the extents say."""
    for part in by_element(polyhedra, writer):
        point, body = variables(part.indices), ex.convert(part.body, tensor.element)
        box = polyhedra.set(part.indices, Domain.box(point, tensor.extents))
        for convex in Place.of(polyhedra, part).points.compute_divs().make_disjoint().get_basic_sets():
            where = polyhedra.domain(convex.to_set(), part.indices, given=box)
            yield Definition(
                "output", tensor.name, part.indices, where, body, point, location=writer.location
            )


def _element_of(system: System) -> str:
    """The `type` under which literals get the type that they have."""
    nodes = list(ex.walk(*(definition.body for definition in system.definitions)))
    used = {node.type for node in nodes if isinstance(node, ex.Const)} or {node.type for node in nodes}
    return next((element for element in ("f64", "f32") if element in used), "i32")
