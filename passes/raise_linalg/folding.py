"""Puts the definitions of a nest's operands in the place of its reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from sure_ir.analysis.accesses import unconditional
from sure_ir.analysis.uniform_nests import LoopNest, widened
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.constants import splat_value
from sure_ir.dialects.integers import DIMS, producer
from sure_ir.passes.raise_linalg.indexing import simplified
from sure_ir.passes.raise_linalg.loops import simplified_nest, with_reductions
from sure_ir.passes.raise_linalg.nests import read_nest
from sure_ir.passes.raise_linalg.operands import Operands
from sure_ir.passes.raise_linalg.structured import VIEWS, filled_with, is_computation, is_movement

_LARGEST_BODY = 200
"""In operations. A longer chain of elementwise ops is cut."""
_ANY_SIZE = 1000
"""What stands for a dynamic extent when evaluations are counted."""


@dataclass(frozen=True)
class _Element:
    """Each element of a value, at the point `indices`."""

    indices: tuple[str, ...]
    body: ex.Expr
    requirements: tuple[Affine, ...] = ()

    def at(self, subscripts: tuple[Affine, ...]) -> ex.Expr:
        return ex.substitute(self.body, dict(zip(self.indices, subscripts, strict=True)))


class Folder:
    """Views, fills and splats are folded into all that read them.

    With `fuses`, so is whatever else costs nothing to repeat. And so is any op on tensors that one nest alone
    reads, where that adds no work: it becomes part of an elementwise chain, the term of a reduction, or a
    reduction that the nest finishes.
    """

    def __init__(self, operands: Operands, fuses: bool) -> None:
        self._operands, self._fuses = operands, fuses
        self._nests: dict[Operation, LoopNest] = {}
        self._elements: dict[SSAValue, _Element | None] = {}
        self._tables: dict[SSAValue, _Element] = {}
        self._positions: dict[Operation, int] = {}

    def nest(self, op: Operation) -> LoopNest:
        if op not in self._nests:
            self._nests[op] = read_nest(op, self._operands)
        return self._nests[op]

    def through_views(self, nest: LoopNest) -> LoopNest:
        """Write to the memrefs that the outputs are views of."""
        for position, old in enumerate(nest.updates):
            view = self._operands.values[old.tensor.name]
            is_memref = isinstance(view.type, builtin.MemRefType)
            if not is_memref or (element := self._element(view)) is None or not producer(view, *VIEWS):
                continue
            if old.tensor.extents == self._operands.sizes.extents(view):
                moved = element.at(old.subscripts)
                assert isinstance(moved, ex.Read)
                source = self._operands.tensors[moved.source]
                tensor = self._operands.output(self._operands.values[source.name], source.extents, False)
                new = replace(old, tensor=tensor, subscripts=moved.indices)
                updates = (*nest.updates[:position], new, *nest.updates[position + 1 :])
                nest = replace(nest, updates=updates, requirements=nest.requirements + element.requirements)
                return self.through_views(nest.with_roots(partial(_with_read, old.element, new.element)))
        return nest

    def folded(self, op: Operation, nest: LoopNest) -> LoopNest:
        absorbed: set[Operation] = {op}
        """The ops whose results reach nothing but this nest."""
        kept = {update.tensor.name for update in nest.updates}
        nest = simplified_nest(nest)
        while sources := {read.source for read in ex.reads(*nest.roots)} - kept:
            # The last goes first, so that by a value's turn all its readers have had theirs.
            name = max(sources, key=lambda name: (self._position(self._operands.values[name]), name))
            value = self._operands.values[name]
            is_alone = self._is_read_only_by(value, absorbed)
            if (inlined := self._inlined(nest, name, is_alone)) is None:
                kept.add(name)
                continue
            nest = inlined
            if is_alone and isinstance(value.owner, Operation):
                absorbed.add(value.owner)
        return nest

    def _position(self, value: SSAValue) -> int:
        op = value.owner
        if isinstance(op, Operation) and op not in self._positions:
            self._positions = {each: n for n, each in enumerate(op.get_toplevel_object().walk())}
        return self._positions[op] if isinstance(op, Operation) else -1

    def _is_read_only_by(self, value: SSAValue, absorbed: set[Operation]) -> bool:
        for user in (use.operation for use in value.uses if use.operation.name not in DIMS):
            if user.name == "tensor.extract" and (around := user.parent_op()) and is_computation(around):
                user = around
            if user not in absorbed and not self._takes_only_shape(user, value):
                return False
        return True

    def _takes_only_shape(self, user: Operation, value: SSAValue) -> bool:
        """torch-mlir often gives an op a used tensor as its destination."""
        with suppress(SureError):
            if is_computation(user) and (nest := with_reductions(self.nest(user))):
                is_whole = all(update.tensor.zeroed for update in nest.updates)
                read = [self._operands.values[read.source] for read in ex.reads(*nest.roots)]
                return is_whole and value not in read
        return False

    def _inlined(self, nest: LoopNest, name: str, is_alone: bool) -> LoopNest | None:
        tensor, value = self._operands.tensors[name], self._operands.values[name]
        if tensor.fill is not None or (element := self._element(value)) is None:
            return None
        is_uniform = not element.body.names and not ex.reads(element.body)
        # Extents that the reader says are equal must be left for the function to compare.
        if not is_uniform and tensor.extents != self._operands.sizes.extents(value):
            return None
        op = value.owner
        assert isinstance(op, Operation)
        if not self._fuses and op.name == "tensor.pad":
            element = self._as_fill(element) or element
        is_free = is_uniform or op.name in (*VIEWS, "tensor.splat") or bool(filled_with(op))
        is_free |= (
            _costs_nothing(element.body)
            if self._fuses
            else isinstance(element.body, ex.Read) and is_movement(op)
        )
        if not (
            is_free or (self._fuses and is_alone and _adds_no_work(nest, name, tensor.extents, element.body))
        ):
            return None

        def rule(node: ex.Expr) -> ex.Expr:
            return element.at(node.indices) if isinstance(node, ex.Read) and node.source == name else node

        inlined = nest.with_roots(lambda root: ex.rewrite(root, rule))
        inlined = simplified_nest(replace(inlined, requirements=nest.requirements + element.requirements))
        if self._fuses:
            return inlined
        # A uniform system is clearer, and can be pipelined, without a division in its subscripts.
        is_linear = all(index.is_linear for read in ex.reads(*inlined.roots) for index in read.indices)
        return inlined if is_linear or is_uniform or isinstance(value.type, builtin.MemRefType) else None

    def _element(self, value: SSAValue) -> _Element | None:
        if value not in self._elements:
            self._elements[value] = None
            with suppress(SureError):
                self._elements[value] = self._define(value)
        return self._elements[value]

    def _define(self, value: SSAValue) -> _Element | None:
        op = value.owner
        if not isinstance(op, Operation) or not isinstance(value.type, builtin.ShapedType):
            return None
        stored = self._operands.input(value).element
        number = 0 if producer(value, "tensor.empty") else splat_value(op)
        if number is not None:
            same = ex.convert(ex.constant(number, "i1" if stored == "i1" else ex.computed_as(stored)), stored)
            return _Element(tuple(f"_{axis}" for axis in range(value.type.get_num_dims())), same)
        if not (is_movement(op) or is_computation(op)) or (nest := with_reductions(self.nest(op))) is None:
            return None
        for update in nest.updates:
            is_own = any(read.source == update.tensor.name for read in ex.reads(update.value))
            if self._operands.values[update.tensor.name] is value and update.tensor.zeroed and not is_own:
                if update.tensor.extents != self._operands.sizes.extents(value):
                    return None
                indices = tuple(form.name or f"_{axis}" for axis, form in enumerate(update.subscripts))
                return _Element(indices, self._without_tables(update.value, nest), nest.requirements)
        return None

    def _without_tables(self, body: ex.Expr, nest: LoopNest) -> ex.Expr:
        """Put in the operands that are known to depend on nothing but their indices."""

        def rule(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Read):
                return node
            value = self._operands.values[node.source]
            known = self._tables.get(value)
            is_same = self._operands.tensors[node.source].extents == self._operands.sizes.extents(value)
            return known.at(node.indices) if known and is_same else node

        rewritten = ex.rewrite(body, rule)
        return body if rewritten is body else simplified(rewritten, nest.extents)

    def find_tables(self, ops: Iterable[Operation]) -> None:
        """Find the tensors that need no data, such as masks and subscripts. `ops` are in their order."""
        for value in (result for op in ops for result in op.results):
            element = self._element(value)
            if element and not ex.reads(element.body) and _costs_nothing(element.body):
                self._tables[value] = element

    def _as_fill(self, pad: _Element) -> _Element | None:
        """A constant around a tensor, as that tensor's `fill`."""
        if not (isinstance(pad.body, ex.If) and isinstance(read := pad.body.then, ex.Read)):
            return None
        number = widened(pad.body.otherwise)
        if not isinstance(number, ex.Const) or float(number.value) != number.value:
            return None
        source = self._operands.input(self._operands.values[read.source], fill=float(number.value))
        return replace(pad, body=replace(read, source=source.name))


def _with_read(old: ex.Read, new: ex.Read, root: ex.Expr) -> ex.Expr:
    return ex.rewrite(root, lambda node: new if node == old else node)


def _costs_nothing(body: ex.Expr) -> bool:
    """An element of another tensor, perhaps padded, or plain arithmetic on indices."""
    if isinstance(body, ex.If) and not ex.reads(body.otherwise):
        is_box = all(constraint.value.is_linear for constraint in body.condition.constraints())
        if is_box and isinstance(body.then, ex.Read):
            return _costs_nothing(body.otherwise)
    nodes = list(ex.walk(body))
    is_dear = any(
        isinstance(node, ex.Read | ex.Reduce)
        or (isinstance(node, ex.Apply) and node.op in ex.TRANSCENDENTALS)
        for node in nodes
    )
    return isinstance(body, ex.Read) or not (is_dear or len(nodes) > _LARGEST_BODY)


def _adds_no_work(nest: LoopNest, name: str, extents: tuple[Affine, ...], body: ex.Expr) -> bool:
    nodes, inner = list(ex.walk(*nest.roots)), list(ex.walk(body))
    if len(nodes) + len(inner) > _LARGEST_BODY:
        return False
    evaluations: Counter[ex.Read] = Counter()
    for root in nest.roots:
        evaluations |= Counter(dict(_evaluations(root, _volume(*nest.extents.values()))))
    counts = {read: count for read, count in evaluations.items() if read.source == name}
    if sum(counts.values()) > _volume(*extents):
        return False
    if not any(isinstance(node, ex.Reduce) for node in inner):
        return True
    is_parallel = all(update.element.names >= nest.extents.keys() for update in nest.updates)
    is_plain = counts.keys() <= {node for root in nest.roots for node in unconditional(root)}
    return is_parallel and is_plain and len(counts) == 1 and not any(isinstance(n, ex.Reduce) for n in nodes)


def _evaluations(root: ex.Expr, times: int) -> Iterator[tuple[ex.Read, int]]:
    """At most how often each read is evaluated."""
    for node in unconditional(root):
        if isinstance(node, ex.Read):
            yield node, times
        elif isinstance(node, ex.Reduce):
            yield from _evaluations(node.step, times * _volume(*node.stops))
        elif isinstance(node, ex.If):
            yield from (pair for branch in node.children for pair in _evaluations(branch, times))
        elif isinstance(node, ex.Lookup):
            # Back ends gather only from memory.
            yield from ((read, 2**63) for read in ex.reads(node.body))


def _volume(*extents: Affine) -> int:
    return prod(int(extent.evaluate(dict.fromkeys(extent.names, _ANY_SIZE))) for extent in extents)
