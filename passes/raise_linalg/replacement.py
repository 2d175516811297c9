"""Puts a system in the place of an op, and clears away what it has made needless."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from xdsl.dialects import arith, builtin, cf, memref, tensor
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir.analysis.uniform_nests import LoopNest, Update
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import identifier, location_of, name_of
from sure_ir.dialects.integers import DIMS, dimension_of
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.sure import build_system
from sure_ir.passes.raise_linalg.operands import Operands
from sure_ir.passes.raise_linalg.sizes import Sizes
from sure_ir.passes.raise_linalg.structured import (
    destinations,
    filled_with,
    is_computation,
    is_movement,
    shape_of,
)
from sure_ir.passes.raise_linalg.windows import with_margins
from sure_ir.targets.loops.builder import Builder

_REMOVABLE = ("tensor.empty", "tensor.extract", "tensor.from_elements", "affine.apply", *DIMS)


class Replacement:
    """`nest` is the one given, with the names that its system will have."""

    def __init__(self, op: Operation, nest: LoopNest, operands: Operands, is_lean: bool) -> None:
        self._op, self._operands, self._is_lean = op, operands, is_lean
        self._given: dict[SSAValue, SSAValue] = dict(zip(op.results, destinations(op), strict=False))
        self._destinations: dict[str, SSAValue | None] = {}
        """None asks for a new tensor."""
        nest = replace(nest, updates=tuple(map(self._with_destination, nest.updates)))
        outputs = {update.tensor.name: update.tensor for update in nest.updates}
        read = dict.fromkeys(read.source for read in ex.reads(*nest.roots) if read.source not in outputs)
        tensors = outputs | {name: operands.tensors[name] for name in sorted(read, key=self._operand_order)}
        extents = [*nest.extents.values(), *(e for each in tensors.values() for e in each.extents)]
        forms = [*extents, *nest.requirements, *(form for u in nest.updates for form in u.subscripts)]
        used = set().union(*(form.names for form in forms), *(root.names for root in nest.roots))
        self._symbols = {old: f"N{n}" for n, old in enumerate(s for s in operands.sizes.symbols if s in used)}
        renamed = {old: Affine.of(new) for old, new in self._symbols.items()}
        required = [form.substitute(renamed) for form in nest.requirements]
        self._margins, self._solved = with_margins(required, list(self._symbols.values()))
        sizes = {old: new.substitute(self._solved) for old, new in renamed.items()}
        symbols = (*(name for name in self._symbols.values() if name not in self._solved), *self._margins)
        self._placeholders: dict[str, str] = {}
        for name in tensors:
            taken = (*self._placeholders, *nest.extents, *self._symbols.values(), *symbols)
            self._placeholders[fresh_name(identifier(self._hint(name)), taken)] = name
        named = replace(nest, inputs=tuple(tensors.values())[len(outputs) :], symbols=symbols)
        self.nest = _renamed(named, {old: new for new, old in self._placeholders.items()}, sizes)

    def _with_destination(self, update: Update) -> Update:
        value = self._operands.values[update.tensor.name]
        if isinstance(value.type, builtin.TensorType):
            given = self._given.get(value)
            initial = update.initial
            if isinstance(initial, ex.Read) and initial.indices == update.subscripts:
                is_in_place = self._operands.values[initial.source] is given
                update = replace(update, initial=update.element) if is_in_place else update
            start = update.value if self._is_lean else update.initial
            is_kept = not update.tensor.zeroed or update.element in ex.reads(start)
            self._destinations[update.tensor.name] = given if is_kept else self._any_destination(given)
        else:
            self._destinations[update.tensor.name] = value
        return update

    def _any_destination(self, given: SSAValue | None) -> SSAValue | None:
        """One that keeps no op alive for its shape alone."""
        if given is None or not isinstance(op := given.owner, Operation):
            return given
        if filled_with(op):
            return self._any_destination(destinations(op)[0])
        is_there_anyway = not self._is_lean and (op.name == "tensor.empty" or is_computation(op))
        return given if is_there_anyway and op.name != "tensor.pad" else None

    def _operand_order(self, name: str) -> int:
        """As the op had them, or the views that it had of them."""
        value = self._operands.values[name]
        for position, operand in enumerate(self._op.operands):
            while (
                operand is not value
                and isinstance(op := operand.owner, Operation)
                and op.operands
                and is_movement(op)
            ):
                operand = op.operands[0]
            if operand is value:
                return position
        return len(self._op.operands)

    def _hint(self, name: str) -> str:
        value = self._operands.values[name]
        given = self._given.get(value)
        if given is not None and not isinstance(given.owner, Operation) and given.name_hint:
            return given.name_hint
        return value.name_hint or ("Y" if name in self._destinations else "X")

    def put(self, system: System, fills: Iterable[Operation]) -> None:
        """`fills` are those of memrefs that the system makes needless."""
        op, builder = self._op, Builder(block := Block(), {})
        builder.location = system.location
        self._operands.sizes.bind(builder, self._symbols)
        for name, margin in self._margins.items():
            builder.bind(name, builder.index(margin))
            fits = builder.value(arith.CmpiOp(builder.index(margin), builder.constant(1), "sge"))
            builder.add(cf.AssertOp(fits, "an operand is too short for the loops that read it"))
        operands, boxes = {}, []
        for declared in system.outputs:
            name = self._placeholders[declared.name]
            like = self._operands.values[name]
            operands[declared.name] = self._destinations[name] or _empty(builder, declared, like)
        for declared in system.inputs:
            value = self._operands.values[self._placeholders[declared.name]]
            if not isinstance(value.type, builtin.ShapedType):
                value = _boxed(builder, value, is_tensor=bool(op.results))
                boxes += [] if op.results else [value]
            operands[declared.name] = value
        sizes = {name: builder.index(Affine.of(name)) for name in system.symbols}
        raised = builder.add(build_system(system, operands, sizes))
        raised.attributes.update(
            {k: v for k, v in op.attributes.items() if "." in k and not k.startswith("linalg.")}
        )
        for box in boxes:
            builder.add(memref.DeallocOp.get(box))

        stored = (self._operands.values[self._placeholders[declared.name]] for declared in system.outputs)
        results = dict(zip(stored, raised.results, strict=False))
        sources = [operand for old in (op, *fills) for inner in old.walk() for operand in inner.operands]
        Rewriter.inline_block(block, InsertPoint.before(op))
        Rewriter.replace_op(op, [], [results.get(result) for result in op.results])
        for fill in fills:
            Rewriter.erase_op(fill)
        remove_unused(sources)


def _renamed(nest: LoopNest, names: dict[str, str], sizes: dict[str, Affine]) -> LoopNest:
    def forms(given: Iterable[Affine]) -> tuple[Affine, ...]:
        return tuple(form.substitute(sizes) for form in given)

    def declared(old: Tensor) -> Tensor:
        return replace(old, name=names[old.name], extents=forms(old.extents))

    def rule(node: ex.Expr) -> ex.Expr:
        return replace(node, source=names[node.source]) if isinstance(node, ex.Read) else node

    nest = nest.with_roots(lambda root: ex.rewrite(ex.substitute(root, sizes), rule))
    return replace(
        nest,
        extents=dict(zip(nest.extents, forms(nest.extents.values()), strict=True)),
        inputs=tuple(map(declared, nest.inputs)),
        updates=tuple(
            replace(u, tensor=declared(u.tensor), subscripts=forms(u.subscripts)) for u in nest.updates
        ),
    )


def _empty(builder: Builder, declared: Tensor, like: SSAValue) -> SSAValue:
    pairs = zip(declared.extents, shape_of(like), strict=True)
    sizes = [builder.index(extent) for extent, size in pairs if size == builtin.DYNAMIC_INDEX]
    return builder.value(tensor.EmptyOp(sizes, like.type))


def _boxed(builder: Builder, scalar: SSAValue, is_tensor: bool) -> SSAValue:
    if is_tensor:
        return builder.value(tensor.FromElementsOp(scalar, result_type=builtin.TensorType(scalar.type, [])))
    box = builder.value(memref.AllocOp([], [], builtin.MemRefType(scalar.type, [])))
    builder.store(scalar, box, [])
    return box


def remove_unused(values: Iterable[SSAValue]) -> None:
    """Erase the ops that gave `values`, if they were there only for what has been raised."""
    pending = list(values)
    while pending:
        op = pending.pop().owner
        if not isinstance(op, Operation) or not isinstance(op.get_toplevel_object(), builtin.ModuleOp):
            continue
        is_folded = is_movement(op) or (is_computation(op) and all(map(_is_pure, op.walk())))
        users = [use.operation for result in op.results for use in result.uses]
        if is_folded and all(user.name in DIMS and dimension_of(user.results[0]) for user in users):
            pending += [operand for user in users for operand in _measure_otherwise(user)]
        if (is_folded or _is_scalar_work(op)) and all(result.first_use is None for result in op.results):
            pending += [operand for inner in op.walk() for operand in inner.operands]
            Rewriter.erase_op(op)


def _is_scalar_work(op: Operation) -> bool:
    return name_of(op).startswith(("arith.", "math.")) or op.name in _REMOVABLE


def _is_pure(op: Operation) -> bool:
    """For a linalg op and what is in its body."""
    if any(isinstance(operand.type, builtin.MemRefType) for operand in op.operands):
        return op.name == "memref.load"
    return _is_scalar_work(op) or name_of(op).startswith(
        ("linalg.", "tm_tensor.", "tensor.", "scf.", "cf.assert")
    )


def _measure_otherwise(dim: Operation) -> list[SSAValue]:
    """Take an extent from what a tensor was made of, and give the operands that are thereby freed."""
    sizes, builder, freed = Sizes(), Builder(block := Block(), {}), list(dim.operands[1:])
    extent = sizes.leaf(dim.results[0])
    assert extent is not None
    builder.location = location_of(dim)
    sizes.bind(builder, {name: name for name in extent.names})
    value = builder.index(extent)
    Rewriter.inline_block(block, InsertPoint.before(dim))
    Rewriter.replace_op(dim, [], [value])
    return freed
