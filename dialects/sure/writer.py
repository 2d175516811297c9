"""From plain data to ops."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import builtin, func, memref
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, fresh_name
from sure_ir.dialects.arithmetic import arithmetic_ops, constant_ops
from sure_ir.dialects.builtin import (
    TYPES,
    Scope,
    integers,
    location_attr,
    memref_type,
    named,
    number_attr,
    numbers_attr,
    strings,
)
from sure_ir.dialects.model import Definition, Function, Storage, System
from sure_ir.dialects.sure.body_ops import IfOp, IndexOp, LookupOp, ReadOp, ReduceOp, TapOp, YieldOp
from sure_ir.dialects.sure.definition_ops import EquationOp, InputOp, OutputOp, StorageOp
from sure_ir.dialects.sure.short_ops import DefineOp, LocalOp, ReductionOp
from sure_ir.dialects.sure.system_op import SystemOp

_DEFINITION_OPS = {op.KIND: op for op in (EquationOp, InputOp, OutputOp)}


def build_module(function: Function) -> builtin.ModuleOp:
    """One public function: its inputs, then its outputs, then its symbolic sizes."""
    types = {name: memref_type(t.element, t.extents) for name, t in function.tensors.items()}
    arguments = function.inputs + function.outputs
    block = Block(
        arg_types=[types[name] for name in arguments] + [builtin.IndexType()] * len(function.symbols)
    )
    tensors = {name: named(value, name) for name, value in zip(arguments, block.args, strict=False)}
    sizes = {
        name: named(value, name)
        for name, value in zip(function.symbols, block.args[len(arguments) :], strict=True)
    }
    internal = [tensor for name, tensor in function.tensors.items() if name not in tensors]
    for tensor in internal:
        extents = [_extent(block, extent, sizes) for extent in tensor.extents if not extent.is_constant]
        block.add_op(allocation := memref.AllocOp(extents, [], types[tensor.name]))
        tensors[tensor.name] = named(allocation.memref, tensor.name)
    block.add_ops(build_system(system, tensors, sizes) for system in function.systems)
    block.add_ops(memref.DeallocOp.get(tensors[tensor.name]) for tensor in internal)
    block.add_op(func.ReturnOp())
    op = func.FuncOp(function.name, (block.arg_types, ()), Region(block))
    module = builtin.ModuleOp([op])
    module.location = op.location = location_attr(function.systems[0].location)
    return module


def _extent(block: Block, extent: Affine, sizes: Mapping[str, SSAValue]) -> SSAValue:
    from xdsl.dialects import affine

    if extent.name:
        return sizes[extent.name]
    block.add_op(op := affine.ApplyOp(list(sizes.values()), Scope(list(sizes)).to_map([extent])))
    return op.result


def replace_system(op: SystemOp, system: System) -> SystemOp:
    """Put `system` in the place of `op`, on the same operands."""
    replacement = build_system(system, op.tensor_operands, op.size_operands)
    # Attributes with a dialect's prefix belong to someone else; ours describe the old system.
    replacement.attributes.update({name: value for name, value in op.attributes.items() if "." in name})
    Rewriter.replace_op(op, replacement)
    return replacement


def build_system(system: System, tensors: Mapping[str, SSAValue], sizes: Mapping[str, SSAValue]) -> SystemOp:
    scope = Scope(system.indices, tuple(system.parameters))
    declared = system.inputs + system.outputs
    outs = [tensors[tensor.name] for tensor in system.outputs]
    fills = {t.name: number_attr(t.fill) for t in declared if t.fill is not None}
    zeroed = [tensor.name for tensor in system.outputs if tensor.zeroed]
    data = {name: numbers_attr(values) for name, values in system.data.items()}
    values = {n: builtin.IntegerAttr(v, builtin.i64) for n, v in system.parameters.items() if v is not None}
    typical = {
        n: builtin.IntegerAttr(v, builtin.i64) for n, v in system.typical.items() if n in system.symbols
    }
    op = SystemOp.build(
        operands=[[tensors[t.name] for t in system.inputs], outs, [sizes[name] for name in system.symbols]],
        result_types=[[out.type for out in outs if isinstance(out.type, builtin.TensorType)]],
        properties={
            "label": StringAttr(system.name) if system.name else None,
            "indices": strings(system.indices),
            "parameters": strings(system.parameters),
            "values": DictionaryAttr(values),
            "typical": DictionaryAttr(typical) if typical else None,
            "domain": _domain(system, scope),
            "unordered": None if system.ordered else builtin.UnitAttr(),
            "short": TYPES[system.short.element] if system.short else None,
            "tau": None if system.tau is None else integers(system.tau),
            "tensors": strings(tensor.name for tensor in declared),
            "extents": ArrayAttr([scope.with_dims(()).to_map(tensor.extents) for tensor in declared]),
            "fills": DictionaryAttr(fills) if fills else None,
            "zeroed": strings(zeroed) if zeroed else None,
            "data": DictionaryAttr(data) if data else None,
        },
        regions=[build_body(system)],
    )
    op.location = location_attr(system.location)
    return op


def build_body(system: System) -> Region:
    scope = Scope(system.indices, tuple(system.parameters))
    children = [_storage(storage, scope) for storage in system.storage]
    children += [LocalOp.of(tensor, scope) for tensor in (system.short.locals if system.short else ())]
    children += [_definition(definition, scope, system.is_short) for definition in system.definitions]
    return Region(Block(children))


def _domain(system: System, scope: Scope) -> Attribute | None:
    if system.domain is None:
        return None
    (piece,) = system.domain.pieces or ((Constraint(Affine.of(-1)),),)
    return scope.to_set(piece)


def _storage(storage: Storage, outer: Scope) -> Operation:
    return StorageOp.build(
        properties={
            "variable": StringAttr(storage.variable),
            "indices": strings(storage.indices),
            "cell": outer.with_dims(storage.indices).to_map(storage.cell),
            "tensor": StringAttr(storage.tensor) if storage.tensor else None,
            "extents": None if storage.tensor else outer.with_dims(()).to_map(storage.extents),
        }
    )


def _definition(definition: Definition, outer: Scope, is_short: bool) -> Operation:
    scope = outer.with_dims(definition.indices)
    body = _BodyWriter(scope, location_attr(definition.location), {})
    op = (DefineOp if is_short else _DEFINITION_OPS[definition.kind]).build(
        properties={
            "target": StringAttr(definition.target),
            "indices": strings(definition.indices),
            "domain": scope.to_sets(definition.domain),
            "plane": scope.to_set((definition.plane,)) if definition.plane else None,
            "otherwise": builtin.UnitAttr() if definition.otherwise else None,
            "subscripts": scope.to_map(definition.subscripts) if definition.is_output else None,
            "time": None if definition.time is None else scope.to_map(definition.time),
            "order": None if definition.order is None else scope.to_map(definition.order),
            "parallel": integers(definition.parallel) if definition.parallel else None,
        },
        regions=[body.region(definition.body)],
    )
    op.location = body.location
    return op


class _BodyWriter:
    def __init__(self, scope: Scope, location: builtin.LocationAttr, values: dict[ex.Expr, SSAValue]) -> None:
        self._scope = scope
        self.location = location
        self._values = dict(values)
        self._block = Block()

    def region(self, result: ex.Expr) -> Region:
        self._block.add_op(YieldOp.create(operands=[self._value(result)]))
        return Region(self._block)

    def _value(self, node: ex.Expr) -> SSAValue:
        if node not in self._values:
            own = node.location if isinstance(node, ex.Access | ex.Reduction) else None
            for op in self._ops(node):
                op.location = location_attr(own) if own else self.location
                self._block.add_op(op)
            self._values[node] = op.results[0]
        return self._values[node]

    def _ops(self, node: ex.Expr) -> list[Operation]:
        if isinstance(node, ex.Const):
            return constant_ops(node)
        if isinstance(node, ex.Apply):
            operands = [self._value(operand) for operand in node.operands]
            return arithmetic_ops(node.op, operands, node.operands[-1].type, node.type)
        return [self._op(node)]

    def _op(self, node: ex.Expr) -> Operation:
        scope, result_types = self._scope, [TYPES[node.type]]
        if isinstance(node, ex.Lookup):
            return self._lookup(node.apart_from((*scope.dims, *scope.symbols)))
        if isinstance(node, ex.IndexValue):
            return IndexOp.create(properties={"map": scope.to_map([node.index])}, result_types=result_types)
        if isinstance(node, ex.Access):
            op_type = TapOp if isinstance(node, ex.Tap) else ReadOp
            properties = {"source": StringAttr(node.source), "map": scope.to_map(node.indices)}
            return op_type.create(properties=properties, result_types=result_types)
        if isinstance(node, ex.If):
            regions = [_BodyWriter(scope, self.location, self._values).region(c) for c in node.children]
            condition = {"condition": scope.to_sets(node.condition)}
            return IfOp.create(properties=condition, regions=regions, result_types=result_types)
        if isinstance(node, ex.Reduction):
            return self._reduction(node)
        assert isinstance(node, ex.Reduce)
        return self._reduce(node)

    def _lookup(self, node: ex.Lookup) -> Operation:
        scope, (key, *fill) = self._scope, map(self._value, node.unconditional)
        body = _BodyWriter(scope.with_dims((*scope.dims, node.axis)), self.location, self._values)
        return LookupOp.build(
            operands=[key, fill],
            properties={"axis": StringAttr(node.axis), "extent": scope.to_map([node.extent])},
            regions=[body.region(node.body)],
            result_types=[TYPES[node.type]],
        )

    def _reduction(self, node: ex.Reduction) -> Operation:
        inner = self._scope.with_dims((*self._scope.dims, *node.axes))
        (constraints,) = node.range.pieces or ((Constraint(Affine.of(-1)),),)
        return ReductionOp.create(
            properties={
                "operator": StringAttr(node.operator),
                "indices": strings(node.axes),
                "range": inner.to_set(constraints),
            },
            regions=[_BodyWriter(inner, self.location, self._values).region(node.term)],
            result_types=[TYPES[node.type]],
        )

    def _reduce(self, node: ex.Reduce) -> Operation:
        scope, seed = self._scope, self._value(node.seed)
        if node.axis in (taken := (*scope.dims, *scope.symbols)):
            node = node.renamed(fresh_name(node.axis, taken))
        step = _BodyWriter(scope.with_dims((*scope.dims, node.axis)), self.location, self._values)
        step._values[node.accumulator] = named(step._block.insert_arg(seed.type, 0), "acc")
        return ReduceOp.build(
            operands=[seed],
            properties={
                "axis": StringAttr(node.axis),
                "starts": scope.to_map(node.starts),
                "stops": scope.to_map(node.stops),
                "unordered": None if node.ordered else builtin.UnitAttr(),
            },
            regions=[step.region(node.step)],
            result_types=[seed.type],
        )
