"""Sums whose terms count only where a key from data equals an index: histograms, and gradients of lookups.

Point by point, each element would visit every term. Here each is added to the element that its key names.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import copysign, prod
from typing import Self

from xdsl.dialects import arith

from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing
from sure_ir.targets.cpu.methods.instances import Instance
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.sizes import estimate
from sure_ir.targets.cpu.methods.structure import (
    always_evaluated,
    is_free_sum,
    most_work,
    outermost_reductions,
)
from sure_ir.targets.cpu.methods.tile import Tile
from sure_ir.targets.loops.builder import INDEX


@dataclass(frozen=True)
class _KeyedSum:
    levels: tuple[ex.Reduce, ...]
    """The loops that the keys depend on, outermost first. Of each only the range counts."""
    keys: Mapping[str, ex.Expr]
    """For some indices of the points, the value that they must have."""
    term: ex.Expr

    @staticmethod
    def of(node: ex.Reduce, indices: tuple[str, ...]) -> _KeyedSum:
        levels = [node]
        while isinstance(inner := levels[-1].step, ex.Reduce) and inner.seed == levels[-1].accumulator:
            levels.append(inner)
        op, term = levels[-1].split_step() or ("", node)
        keys: dict[str, ex.Expr] = {}
        while (found := _keyed(term, set(indices) - keys.keys())) is not None:
            index, keys[index], term = found
        # Leaving out terms of 0 changes no sum, unless that is -0 so far.
        has_plain_seed = isinstance(node.seed, ex.Const) and (
            node.seed.value or copysign(1, node.seed.value) > 0
        )
        if op != "add" or not keys or not has_plain_seed or any(name.startswith("@") for name in term.names):
            raise UnsuitableError(
                f"its reduction over '{node.axis}' adds no terms that a key from data selects"
            )
        if any(level.bound_names & keys.keys() for level in levels):
            raise UnsuitableError(f"the range of '{node.axis}' depends on an index that a key selects")
        return _KeyedSum(tuple(levels), keys, term)

    def outer(self, indices: tuple[str, ...]) -> list[str]:
        """The indices that must have their values before the keys can."""
        needed = set[str]().union(
            *(k.names for k in self.keys.values()), *(n.bound_names for n in self.levels)
        )
        if needed & self.keys.keys():
            raise UnsuitableError("one of its keys depends on an index that a key selects")
        return [name for name in indices if name in needed]


def _keyed(term: ex.Expr, indices: set[str]) -> tuple[str, ex.Expr, ex.Expr] | None:
    """The index, the key and the value of a term that is 0 unless the first two are equal."""
    match term:
        case ex.Apply(op="select", operands=(condition, value, ex.Const(value=0))):
            pass
        case ex.Apply(op="convert", operands=(condition,)) if condition.type == "i1":
            value = ex.constant(1, term.type)
        case _:
            return None
    if isinstance(condition, ex.Apply) and condition.op == "eq":
        for key, other in (condition.operands, condition.operands[::-1]):
            name = other.index.name if isinstance(other, ex.IndexValue) else None
            if name and name in indices and not ex.is_float(key.type):
                return name, key, value
    return None


@dataclass(frozen=True)
class Scatter(Method[Machine, Definition]):
    """The terms in their order, each added to its own element. The other indices are the lanes."""

    name = "scatter"

    @classmethod
    def candidates(cls, context: Machine, work: Definition) -> list[tuple[Self, float]]:
        return [(cls(), cls().check(context, work))]

    def check(self, context: Machine, work: Definition) -> float:
        sizes, target, lanes = estimate(context, work), context.target, context.lanes_for(work.body)
        width = ex.ELEMENT_BYTES[work.body.type]
        cycles = 2 * sizes.points * width / target.bytes_per_cycle(sizes.points * width)
        for found in _sums(work):
            outer = found.outer(work.indices)
            row = prod(n for name, n in sizes.extents.items() if name not in (*outer, *found.keys))
            steps = prod(map(sizes.trips, found.levels)) * prod(sizes.extents[name] for name in outer)
            operations = len(list(ex.walk(found.term))) * sizes.work(found.term)
            cycles += steps * (2 * target.fma_latency + -(-row // lanes) * operations)
        return cycles

    def emit(self, context: Machine, work: Definition) -> None:
        machine, sums = context, list(_sums(work))
        is_in_place = any(read.source == work.target for read in ex.reads(work.body))
        if (
            work.body == sums[0].levels[0]
            and _element(machine, sums[0]) == work.body.type
            and not is_in_place
        ):
            _accumulate(machine, work, sums[0], work.body.type)
            return
        region, results = Region(machine, work.indices, work.domain), {}
        box = [enclosing(region.bounds(name)) for name in work.indices]
        cell = tuple(Affine.of(name) - start for name, (start, _) in zip(work.indices, box, strict=True))
        with ExitStack() as arrays:
            for found in sums:
                node, element = found.levels[0], _element(machine, found)
                bins = arrays.enter_context(machine.scratch("bins", element, tuple(b - a for a, b in box)))
                _accumulate(machine, replace(work, target=bins, subscripts=cell), found, element)
                results[node] = ex.convert(ex.Read(bins, cell, type=element), node.type)
            build_pointwise(machine, replace(work, body=_replaced(work.body, results)))

    def traversal(self, context: Machine, work: Definition) -> Traversal:
        visits = []
        for number, found in enumerate(_sums(work)):
            order = variables([*found.outer(work.indices), found.levels[0].axis])
            visits.append(Visit(0, (Affine.of(number), *order), reduction=found.levels[0]))
        return Traversal([*visits, Visit(0, (Affine.of(len(visits)),))])


def _sums(work: Definition) -> Iterator[_KeyedSum]:
    nodes = list(dict.fromkeys(outermost_reductions(work.body)))
    if not nodes or not set(always_evaluated(work.body)).issuperset(nodes):
        raise UnsuitableError("it has no sum that every point takes")
    return (_KeyedSum.of(node, work.indices) for node in nodes)


def _element(machine: Machine, found: _KeyedSum) -> str:
    """One element may get every term, so a long sum whose order is free is added in f64."""
    node = found.levels[0]
    is_long = is_free_sum(node, machine.fast_math) and most_work(node) > machine.target.longest_chain
    return "f64" if is_long else node.type


def _replaced(node: ex.Expr, results: Mapping[ex.Reduce, ex.Expr]) -> ex.Expr:
    return ex.rewrite(node, lambda part: results.get(part, part) if isinstance(part, ex.Reduce) else part)


def _accumulate(machine: Machine, bins: Definition, found: _KeyedSum, element: str) -> None:
    """`bins` has the points, and the array that is to hold their sums."""
    build_pointwise(machine, replace(bins, body=ex.convert(found.levels[0].seed, element)))
    region, outer = Region(machine, bins.indices, bins.domain), found.outer(bins.indices)
    so_far = ex.Read(bins.target, bins.subscripts, type=element)
    adding = replace(bins, body=ex.apply("add", so_far, ex.convert(found.term, element)))
    values: dict[str, Affine] = {}
    with ExitStack() as loops:
        loops.enter_context(machine.alone())
        spans = [region.bounds(name) for name in outer]
        spans += [Range(level.axis, level.starts, level.stops) for level in found.levels]
        for span in spans:
            span = span.at(values)
            values[span.name] = loops.enter_context(machine.each(span.name, span.starts, span.stops))

        def add_term() -> None:
            tile, forms = Tile(machine, [instance := Instance(dict(values))]), dict(values)
            for name, key in found.keys.items():
                position = machine.value(arith.IndexCastOp(tile.value(key, instance), INDEX))
                forms[name] = machine.named_index(name, position)
            # A key that names no point leaves the domain empty.
            rest = tuple(name for name in bins.indices if name not in forms)
            build_pointwise(machine, replace(adding.substitute(forms), indices=rest))

        machine.when(region.shadow(outer).substitute(values), add_term)
