"""`--raise-linalg`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import builtin, memref, tensor
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir import limits
from sure_ir.analysis.accesses import sites
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.uniform_nests import uniform_system
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.builtin import location_of, name_of
from sure_ir.dialects.integers import DIMS, dimension_of
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.sure import build_system
from sure_ir.passes.raise_linalg.nests import NestReader
from sure_ir.passes.raise_linalg.sizes import Sizes, shape_of
from sure_ir.passes.raise_linalg.structured import filled_with, is_candidate, structured
from sure_ir.targets.loops.builder import Builder

_GENERALIZE = "put the module through mlir-opt --linalg-generalize-named-ops first"
_REMOVABLE = ("tensor.empty", "tensor.splat", "tensor.extract", "affine.apply", *DIMS)


@dataclass(frozen=True)
class RaiseLinalg(ModulePass):
    """Replace each `linalg.generic`, `linalg.matmul` and `linalg.batch_matmul` by a strictly uniform system.

    An operand that is reused travels through a pipeline, and a reduction is a chain that keeps the order of
    the op's loops. A `linalg.fill`, a splat or a `tensor.pad` with a constant becomes part of the faces that
    read it. Dynamic extents become symbolic sizes. Other named ops must be generalized by `mlir-opt` first.
    An op that cannot be raised stays, with a remark.
    """

    name = "raise-linalg"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        limits.allow_deep_expressions()
        refusals = []
        # Readers go first, so that a pad or a fill which they all fold in is gone before its turn.
        for candidate in reversed([child for child in op.walk() if is_candidate(child)]):
            try:
                if candidate.parent is not None:
                    _raise(candidate)
            except SureError as error:
                refusals.append((candidate, error.diagnostic))
        for candidate, reason in reversed(refusals):
            remark(
                f"this '{name_of(candidate)}' is not raised: {reason.message}",
                location_of(candidate),
                reason.hint,
            )


def _raise(op: Operation) -> None:
    if (view := structured(op)) is None:
        # Only the named ops that have a body can be generalized.
        raise SureError("it does not spell out its indexing maps", hint=_GENERALIZE if op.regions else None)
    reader = NestReader(op, view)
    system = _with_provable_reads(uniform_system(reader.read()))
    check_system(system)

    builder = Builder(block := Block(), {})
    builder.location = system.location
    reader.sizes.bind(builder, system.symbols)
    results = iter(op.results)
    operands, boxes = {}, []
    for declared in system.outputs:
        result = next(results, None)
        operands[declared.name] = reader.operands[declared.name] or _empty(builder, declared, result)
    for declared in system.inputs:
        value = reader.operands[declared.name]
        assert value is not None
        if not isinstance(value.type, builtin.ShapedType):
            value = _boxed(builder, value, is_tensor=bool(op.results))
            boxes += [] if op.results else [value]
        operands[declared.name] = value
    sizes = {
        name: builder.index(size)
        for name, size in zip(system.symbols, variables(system.symbols), strict=True)
    }
    raised = builder.add(build_system(system, operands, sizes))
    raised.attributes.update(
        {k: v for k, v in op.attributes.items() if "." in k and not k.startswith("linalg.")}
    )
    for box in boxes:
        builder.add(memref.DeallocOp.get(box))

    replaced = (op, *reader.folded_stores)
    sources = [operand for old in replaced for inner in old.walk() for operand in inner.operands]
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], raised.results)
    for fill in reader.folded_stores:
        Rewriter.erase_op(fill)
    _remove_unused(sources)


def _with_provable_reads(system: System) -> System:
    """Give a fill to each input that only the caller's choice of extents keeps the subscripts inside.

    linalg leaves a read outside an operand undefined, but a system must be right at all its sizes.
    """
    if not system.symbols:
        return system
    polyhedra, doubtful = Polyhedra.of(system), set()
    with bounded("check", system.location):
        for face in system.of_kind("input"):
            for site in sites(polyhedra, face, polyhedra.set(face.indices, system.domain_of(face))):
                extents = system.tensors[site.access.source].extents
                inside = polyhedra.set(face.indices, Domain.box(site.access.indices, extents))
                if not polyhedra.is_subset(site.points, inside):
                    doubtful.add(site.access.source)
    inputs = (replace(t, fill=0.0) if t.name in doubtful and t.fill is None else t for t in system.inputs)
    return replace(system, inputs=tuple(inputs))


def _empty(builder: Builder, declared: Tensor, like: SSAValue | None) -> SSAValue:
    assert like is not None
    pairs = zip(declared.extents, shape_of(like), strict=True)
    sizes = [builder.index(extent) for extent, size in pairs if size == builtin.DYNAMIC_INDEX]
    return builder.value(tensor.EmptyOp(sizes, like.type))


def _boxed(builder: Builder, scalar: SSAValue, is_tensor: bool) -> SSAValue:
    """A system has no scalar operands, so a number goes in as a tensor or memref of rank 0."""
    if is_tensor:
        return builder.value(tensor.FromElementsOp(scalar, result_type=builtin.TensorType(scalar.type, [])))
    box = builder.value(memref.AllocOp([], [], builtin.MemRefType(scalar.type, [])))
    builder.store(scalar, box, [])
    return box


def _remove_unused(values: Iterable[SSAValue]) -> None:
    """Erase the ops that gave `values`, if they were there only for what has been raised."""
    pending = list(values)
    while pending:
        op = pending.pop().owner
        if not isinstance(op, Operation) or not isinstance(op.get_toplevel_object(), builtin.ModuleOp):
            continue
        is_folded = isinstance(op, tensor.PadOp) or filled_with(op) is not None
        users = [use.operation for result in op.results for use in result.uses]
        if is_folded and all(user.name in DIMS and dimension_of(user.results[0]) for user in users):
            pending += [operand for user in users for operand in _measure_otherwise(user)]
        is_pure = is_folded or op.dialect_name() in ("arith", "math") or op.name in _REMOVABLE
        if is_pure and all(result.first_use is None for result in op.results):
            pending += [operand for inner in op.walk() for operand in inner.operands]
            Rewriter.erase_op(op)


def _measure_otherwise(dim: Operation) -> list[SSAValue]:
    """Take an extent from what a tensor was made of, and give the operands that are thereby freed."""
    sizes, builder, freed = Sizes(), Builder(block := Block(), {}), list(dim.operands[1:])
    extent = sizes.leaf(dim.results[0])
    assert extent is not None
    builder.location = location_of(dim)
    sizes.bind(builder, extent.names)
    value = builder.index(extent)
    Rewriter.inline_block(block, InsertPoint.before(dim))
    Rewriter.replace_op(dim, [], [value])
    return freed
