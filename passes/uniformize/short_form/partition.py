"""Which definitions share a system, and the tensors that pass between systems."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.graphs import components
from sure_ir.analysis.pipelining.family import at_all_sizes
from sure_ir.analysis.short_form.extraction import Extraction
from sure_ir.analysis.short_form.reductions import bounding_loop, loops_over
from sure_ir.analysis.short_form.variables import at_full_rank
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.passes.uniformize.short_form.assembly import Assembly
from sure_ir.passes.uniformize.short_form.layout import Layout
from sure_ir.passes.uniformize.short_form.statements import Expansion, Statement

_MOST_FUSED = 16
"""Tensors that join one system by choice. Each that joins has the whole system laid out again."""
_MOST_TURNED = 3


def _positive_sizes(system: System) -> list[Affine]:
    """The fixed parameters and the extents that are at least 1 as they stand."""
    values = {name: Affine.of(value) for name, value in system.parameters.items() if value is not None}
    extents = (extent for tensor in system.declared.values() for extent in tensor.extents)
    sizes = (size for size in (*variables(values), *extents) if size.names and size.names <= values.keys())
    return [size for size in sizes if size.substitute(values).constant > 0]


def _reading(definition: Definition, names: dict[str, str]) -> Definition:
    """With its reads of some tensors turned to others."""

    def renamed(node: ex.Expr) -> ex.Expr:
        return (
            replace(node, source=names.get(node.source, node.source)) if isinstance(node, ex.Read) else node
        )

    return replace(definition, body=ex.rewrite(definition.body, renamed))


class Partition:
    """Tensors that depend on one another share a system. So do those that read others only next door."""

    def __init__(self, system: System) -> None:
        self._system = system
        # A size that is positive stays so, which keeps the empty cases out of the result.
        self._polyhedra = at_all_sizes(system, _positive_sizes(system))
        self._tensors = dict(system.declared)
        self._definitions: dict[str, list[Definition]] = {tensor.name: [] for tensor in system.outputs}
        for definition in self._with_shared_reductions():
            self._definitions.setdefault(definition.target, []).append(definition)
        self._expansions: dict[tuple[str, tuple[str, ...]], Expansion] = {}

    def _with_shared_reductions(self) -> Iterator[Definition]:
        """A reduction that several points share becomes a local."""
        extraction = Extraction(self._system.with_definitions(at_full_rank(self._system)), self._polyhedra)

        def rule(reduction: ex.Reduction, place: Place) -> ex.Expr:
            has_gaps = not loops_over(reduction.axes, reduction.range)[1].is_universe
            if reduction.operator.startswith("arg") and has_gaps:
                return extraction.without_arg(reduction, place)
            return extraction.hoisted(reduction, place)

        shared = extraction.rewritten(rule)
        origins = {name: self._declare(name, own) for name, own in shared.variables.items()}

        def as_read(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap):
                return node
            subscripts = tuple(
                form - low for form, low in zip(node.indices, origins[node.source], strict=True)
            )
            return ex.Read(node.source, subscripts, node.location, type=node.type)

        for definition in shared.definitions:
            if not definition.is_output:
                shifted = zip(variables(definition.indices), origins[definition.target], strict=True)
                definition = definition.substitute(definition.at(index + low for index, low in shifted))
            yield replace(definition, body=ex.rewrite(definition.body, as_read))

    def _declare(self, name: str, definitions: list[Definition]) -> list[Affine]:
        """A tensor that holds a variable, and the point that is its first element."""
        first = definitions[0]
        points = Domain(tuple(piece for definition in definitions for piece in definition.domain.pieces))
        loops = [bounding_loop(index, first.indices, points) for index in first.indices]
        extents = tuple(self._never_negative(loop.stops[0] - loop.starts[0]) for loop in loops)
        self._tensors[name] = Tensor(name, first.body.type, extents, location=first.location)
        return [loop.starts[0] for loop in loops]

    def _never_negative(self, extent: Affine) -> Affine:
        """`extent` or more. At some sizes the variable has no points, but its tensor must still exist."""
        if Place(self._polyhedra, (), self._polyhedra.set((), Domain())).implies(Constraint(extent)):
            return extent
        values = {name: value for name, value in self._system.parameters.items() if value is not None}
        at_sizes = dict.fromkeys(extent.names, 2**20) | values
        terms = (Affine((term,)) for term in extent.terms)
        return sum((t for t in terms if t.evaluate(at_sizes) > 0), Affine.of(max(extent.constant, 0)))

    def _reads(self, tensor: str) -> list[str]:
        bodies = (definition.body for definition in self._definitions.get(tensor, ()))
        return list(dict.fromkeys(read.source for read in ex.reads(*bodies)))

    def _expansion(self, name: str, descending: tuple[str, ...] = ()) -> Expansion:
        if (name, descending) not in self._expansions:
            expansion = self._expansions[name, descending] = Expansion(
                frozenset(self._definitions), descending
            )
            for definition in self._definitions[name]:
                place = Place.of(self._polyhedra, definition)
                expansion.add(Statement(name, place, definition.body, definition.location))
        return self._expansions[name, descending]

    def _layout(self, names: list[str], descending: tuple[str, ...] = ()) -> Layout:
        expansions = [self._expansion(name, descending) for name in names]
        statements = [statement for expansion in expansions for statement in expansion.statements]
        chains = {key: chain for expansion in expansions for key, chain in expansion.chains.items()}
        scalars = [name for name, tensor in self._tensors.items() if not tensor.extents]
        defined = {name: self._tensors[name] for name in names}
        return Layout(statements, chains, defined, self._polyhedra, scalars)

    def _looked_up(self, names: list[str]) -> ex.Read | None:
        """A read of one of these tensors, by one of them, whose subscript is not affine."""
        nodes = ex.walk(*(definition.body for name in names for definition in self._definitions[name]))
        reads = ex.reads(*(node.body for node in nodes if isinstance(node, ex.Lookup)))
        return next((read for read in reads if read.source in names), None)

    def _clusters(self) -> list[list[str]]:
        inputs = {tensor.name for tensor in self._system.inputs}
        needs: dict[str, list[str]] = {}
        pending = [tensor.name for tensor in reversed(self._system.outputs)]
        while pending:
            if (name := pending.pop()) not in needs:
                self._definitions.setdefault(name, [])
                needs[name] = [source for source in self._reads(name) if source not in inputs]
                pending += reversed(needs[name])
        clusters: list[list[str]] = []
        for group in components(needs):
            group.sort(key=list(self._tensors).index)
            if read := self._looked_up(group):
                raise SureError(
                    f"found no uniform system, as this read of '{read.source}' wraps round a symbolic size",
                    read.location,
                    "give the size a value with -D",
                )
            sources = {source for name in group for source in needs[name]}
            first = len(clusters)
            while first and not sources.isdisjoint(clusters[first - 1]):
                first -= 1
            start = next(
                (n for n in range(first, len(clusters)) if self._may_fuse(clusters[n:], group)), len(clusters)
            )
            clusters[start:] = [[*(name for cluster in clusters[start:] for name in cluster), *group]]
        return clusters

    def _may_fuse(self, producers: list[list[str]], group: list[str]) -> bool:
        earlier = [name for cluster in producers for name in cluster]
        # A system rounds only what it writes to a tensor.
        is_rounded = any(self._tensors[name].element not in ex.COMPUTED for name in earlier)
        if len(earlier) + len(group) > _MOST_FUSED or is_rounded or self._looked_up(earlier + group):
            return False
        layout = self._layout(earlier + group)
        apart = [self._layout(names) for names in (*producers, group)]
        if len(layout.indices) > max(len(each.indices) for each in apart):
            return False
        if not layout.runs_one_way() and all(each.runs_one_way() for each in apart):
            return False
        return all(
            (target - own).is_constant
            for name in group
            for variable in (name, *self._expansion(name).chains)
            for placed in layout.placed.get(variable, ())
            for _, targets in layout.resolved(placed)
            for access, position in targets.items()
            if access.source in earlier
            for target, own in zip(position, placed.position, strict=True)
        )

    def _in_declared_order(self) -> list[list[str]]:
        """A file declares outputs as it computes them. One that is needed too early is copied out later."""
        clusters, latest = self._clusters(), 0
        for tensor in self._system.outputs:
            position = next(n for n, cluster in enumerate(clusters) if tensor.name in cluster)
            if position < latest:
                self._postpone(tensor)
                return self._in_declared_order()
            latest = position
        return clusters

    def peel(self) -> bool:
        """Move each definition that its own recurrence does not read, as a mirror image is, out of it."""
        peeled = {}
        for names in components(
            {name: [*filter(self._definitions.__contains__, self._reads(name))] for name in self._definitions}
        ):
            if self._looked_up(names):
                continue
            layout = self._layout(names)
            statements = [statement for name in names for statement in self._expansion(name).statements]
            touched = [
                (a.source, s.place.map(a.indices).range()) for s in statements for a in layout.accesses(s)
            ]
            for name in (name for name in names if name in layout.tapped):
                peeled[name] = [
                    position
                    for position, d in enumerate(self._definitions[name])
                    if all(
                        self._polyhedra.is_empty(points.intersect(Place.of(self._polyhedra, d).points))
                        for source, points in touched
                        if source == name
                    )
                ]
            if any(peeled.get(name) for name in names):
                self._split(names, peeled)
        return any(peeled.values())

    def _split(self, names: list[str], late: dict[str, list[int]]) -> None:
        """Each tensor of a recurrence becomes a copy of an early one, but for its `late` definitions."""
        early = {name: self._early_name(name) for name in names}
        self._expansions = {}
        for name in names:
            own, self._definitions[name], self._definitions[early[name]] = self._definitions[name], [], []
            for position, definition in enumerate(_reading(d, early) for d in own):
                if position not in late.get(name, ()):
                    self._definitions[early[name]].append(definition)
                    point, element = variables(definition.indices), self._tensors[name].element
                    copy = ex.Read(early[name], point, definition.location, type=element)
                    definition = replace(definition, body=copy)
                self._definitions[name].append(definition)

    def _early_name(self, name: str) -> str:
        early = fresh_name(f"{name}_early", [*self._tensors, *self._system.parameters])
        self._tensors[early] = replace(self._tensors[name], name=early)
        return early

    def _postpone(self, tensor: Tensor) -> None:
        early, self._expansions = self._early_name(tensor.name), {}
        self._definitions = {
            early if name == tensor.name else name: [_reading(d, {tensor.name: early}) for d in own]
            for name, own in self._definitions.items()
        }
        indices = tuple(fresh_name(f"i{n}", self._system.parameters) for n in range(len(tensor.extents)))
        point = variables(indices)
        body = ex.Read(early, point, tensor.location, type=tensor.element)
        box = Domain.box(point, tensor.extents)
        self._definitions[tensor.name] = [
            Definition("output", tensor.name, indices, box, body, location=tensor.location)
        ]

    def _assemblies(self, names: list[str], leaving: set[str]) -> Iterator[Assembly]:
        """With ascending chains, and then with those along one index, or along all, turned round."""
        axes = tuple(dict.fromkeys(axis for name in names for axis in self._expansion(name).reversible))
        for descending in dict.fromkeys([(), *((axis,) for axis in axes[:_MOST_TURNED]), axes]):
            yield Assembly(self._layout(names, descending), leaving)

    def parts(self) -> Iterator[tuple[System, Iterator[Assembly]]]:
        """For each system in turn, one with its tensors and nothing else yet, and ways to lay it out."""
        system, clusters = self._system, self._in_declared_order()
        outputs, undeclared = [t.name for t in system.outputs], [t.name for t in system.inputs]
        reads = [{source for name in names for source in self._reads(name)} - {*names} for names in clusters]
        for number, names in enumerate(clusters):
            # Inputs are declared in order, and the last system takes those that nothing reads.
            used = [n for n, name in enumerate(undeclared) if name in reads[number] or names is clusters[-1]]
            count = max(used, default=-1) + 1
            declared, undeclared = undeclared[:count], undeclared[count:]
            wanted = set(outputs).union(*reads[number + 1 :])
            leaving = [t for name, t in self._tensors.items() if name in names and name in wanted]
            frame = replace(
                system,
                inputs=tuple(
                    replace(t, zeroed=False)
                    for n, t in self._tensors.items()
                    if n in (*reads[number], *declared)
                ),
                outputs=tuple(replace(tensor, zeroed=True) for tensor in leaving),
                definitions=(),
                name=system.name if len(clusters) == 1 else leaving[0].name,
                tau=None,
                data={name: values for name, values in system.data.items() if name in declared},
                location=next(
                    (d.location for name in names for d in self._definitions[name]), system.location
                ),
                short=None,
            )
            yield frame, self._assemblies(names, {tensor.name for tensor in leaving})
