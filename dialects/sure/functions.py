"""A `func.func` of systems, on memrefs or on tensors, as the plain data that can be run and printed."""

from __future__ import annotations

import re
from dataclasses import replace
from math import prod

from xdsl.dialects import builtin, func
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.builtin import TYPES, element_of, identifier, location_of, memref_type, name_of
from sure_ir.dialects.constants import CONSTANTS, constant_bytes, splat_value
from sure_ir.dialects.integers import DIMS, producer
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.dialects.sure.bookkeeping import ALLOCATIONS, is_bookkeeping, origin, reaches_return
from sure_ir.dialects.sure.reader import read_system
from sure_ir.dialects.sure.renaming import with_sizes, with_tensor_names
from sure_ir.dialects.sure.sizes import FunctionSizes, uncast
from sure_ir.dialects.sure.system_op import SystemOp

MIXED = "a function of other ops than systems can go through --lower-to-scf, to be run with upstream MLIR"
_LARGEST_DATA = 1024
"""The most elements of a constant that a program prints with its text. Weights are only ever passed."""
_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")


def read_function(op: func.FuncOp) -> Function:
    """A function that holds nothing but systems, and the buffers and sizes between them.

    The tensors that it returns become outputs, in that order, after the memrefs that it writes. Constant
    tensors become its last inputs, and it holds their values.
    """
    if len(op.body.blocks) != 1:
        raise SureError(f"'{op.sym_name.data}' must be a single block", location_of(op))
    return _FunctionReader(op).read()


def has_plain_arguments(op: func.FuncOp, function: Function) -> bool:
    """Whether `op` takes what `build_module(function)` would: inputs, outputs and sizes, in that order."""
    tensors = [function.tensors[name] for name in function.inputs + function.outputs]
    types: list[Attribute] = [memref_type(tensor.element, tensor.extents) for tensor in tensors]
    types += [builtin.IndexType()] * len(function.symbols)
    written = {out for child in op.body.ops if isinstance(child, SystemOp) for out in child.outs}
    return op.function_type == builtin.FunctionType.from_lists(types, []) and written.isdisjoint(
        op.body.block.args[: len(function.inputs)]
    )


class _FunctionReader:
    def __init__(self, op: func.FuncOp) -> None:
        self._op = op
        self._arguments = op.body.block.args
        self._tensors: dict[SSAValue, Tensor] = {}
        """The buffer that holds each memref or tensor, with extents in the function's symbols."""
        self._names: list[str] = []
        self._constants: dict[str, bytes] = {}
        self._globals: dict[Attribute, SSAValue] = {}
        self._written: set[str] = set()
        self._systems: list[System] = []
        system_ops = [child for child in op.body.ops if isinstance(child, SystemOp)]
        indices = {name for system in system_ops for child in system.walk() for name in _bound_names(child)}
        self._sizes = FunctionSizes(self._arguments, indices)

    def read(self) -> Function:
        name = self._op.sym_name.data
        returned: list[str] = []
        for child in self._op.body.ops:
            if isinstance(child, SystemOp):
                self._add_system(child)
            elif child.name in _RESHAPES:
                self._add_reshape(child)
            elif isinstance(child, func.ReturnOp):
                for value in child.arguments:
                    returned.append(self._returned(value, returned, child))
            elif not is_bookkeeping(child) and child.name not in CONSTANTS:
                raise SureError(
                    f"'{name_of(child)}' cannot be run or printed as part of a program",
                    location_of(child),
                    MIXED,
                )
        self._sizes.require([child for child in self._op.body.ops if child.name == "cf.assert"])
        if not self._systems:
            raise SureError(f"'{name}' holds no system", location_of(self._op))
        for argument in self._arguments:
            if argument not in self._tensors and argument not in self._sizes:
                self._add_unused(argument)
        passed = [self._tensors[a].name for a in self._arguments if a in self._tensors]
        inputs = (*(n for n in passed if n not in self._written), *self._constants)
        outputs = [n for n in passed if n in self._written and n not in returned] + returned
        systems, symbols = tuple(map(self._completed, self._systems)), self._sizes.symbols
        return Function(name, systems, inputs, tuple(outputs), symbols, constants=self._constants)

    def _add_system(self, op: SystemOp) -> None:
        system = read_system(op)
        sizes = {name: self._size(value, name, op) for name, value in op.size_operands.items()}
        known = {name: Affine.of(value) for name, value in system.parameters.items() if value is not None}
        buffers: dict[str, Tensor] = {}
        for name, operand in op.tensor_operands.items():
            declared = system.tensors[name]
            extents = tuple(extent.substitute(known | sizes) for extent in declared.extents)
            buffers[name] = self._buffer(operand, Tensor(name, declared.element, extents), op)
        results = iter(op.results)
        for tensor, operand in zip(system.outputs, op.outs, strict=True):
            if isinstance(operand.type, builtin.TensorType):
                result = next(results)
                buffers[tensor.name] = self._destination(operand, result, tensor, system, op)
                self._hold(result, buffers[tensor.name])
            self._written.add(buffers[tensor.name].name)
        names = {name: buffer.name for name, buffer in buffers.items()}
        self._systems.append(with_tensor_names(with_sizes(system, sizes), names, op))

    def _size(self, value: SSAValue, wanted: str, user: Operation) -> Affine:
        if (size := self._sizes.size(value, wanted)) is None:
            raise SureError(f"the size '{wanted}' must be an argument or an extent of one", location_of(user))
        return size

    def _hold(self, value: SSAValue, tensor: Tensor) -> None:
        self._tensors[value] = tensor
        self._sizes.declare(value, tensor.extents)

    def _new(self, like: Tensor) -> Tensor:
        stem = re.sub(r"(?<=.)_\d+$", "", like.name) if like.name in self._names else like.name
        self._names.append(fresh_name(stem, self._names))
        return Tensor(self._names[-1], like.element, like.extents)

    def _buffer(self, value: SSAValue, declared: Tensor, user: Operation) -> Tensor:
        value = origin(value)
        if op := producer(value, "memref.get_global"):
            value = self._globals.setdefault(op.properties["name"], value)
        if value not in self._tensors:
            self._tensors[value] = self._new(declared)
            if isinstance(value.owner, Operation) and value.owner.name not in ALLOCATIONS:
                self._add_constant(value.owner, self._tensors[value])
        tensor = self._tensors[value]
        if not self._sizes.declare(value, declared.extents):
            here, before = (", ".join(map(str, t.extents)) for t in (declared, tensor))
            raise SureError(
                f"'{declared.name}' has extents [{here}] here, but [{before}] in an earlier system",
                location_of(user),
            )
        return tensor

    def _as_it_is(self, value: SSAValue, user: Operation) -> Tensor:
        """The buffer of a value that no system has to declare."""
        shaped = value.type if isinstance(value.type, builtin.TensorType | builtin.MemRefType) else None
        extents = tuple(
            self._sizes.extent(value, axis) for axis in range(shaped.get_num_dims() if shaped else 0)
        )
        try:
            element = element_of(shaped.element_type if shaped else value.type)
        except VerifyException as error:
            raise SureError(str(error), location_of(user)) from None
        buffer = self._buffer(value, Tensor(identifier(value.name_hint or "X"), element, extents), user)
        return replace(buffer, extents=extents)

    def _add_unused(self, argument: SSAValue) -> None:
        """Callers pass it all the same, so the first system takes it as an input."""
        if argument.type == builtin.IndexType():
            self._sizes.size(argument, identifier(argument.name_hint or "N"))
            return
        tensor, first = self._as_it_is(argument, self._op), self._systems[0]
        symbols = dict.fromkeys(sorted(name for extent in tensor.extents for name in extent.names))
        self._systems[0] = replace(
            first, inputs=(*first.inputs, tensor), parameters={**first.parameters, **symbols}
        )

    def _add_constant(self, op: Operation, tensor: Tensor) -> None:
        if (number := splat_value(op)) is None:
            self._constants[tensor.name] = constant_bytes(op)
        else:
            self._add_filling(tensor, None, op, bool(number) if tensor.element == "i1" else number)

    def _completed(self, system: System) -> System:
        """With its small constants as data, and without the sizes that have turned out to equal others."""
        system = with_sizes(system, {name: self._sizes.resolved(Affine.of(name)) for name in system.symbols})
        data = dict(system.data)
        for tensor in (each for each in system.inputs if each.name in self._constants):
            packed = self._constants[tensor.name]
            if len(packed) <= _LARGEST_DATA * ex.ELEMENT_BYTES[tensor.element]:
                data[tensor.name] = tuple(map(float, TYPES[tensor.element].iter_unpack(packed)))
        return replace(system, data=data)

    def _destination(
        self, initial: SSAValue, result: SSAValue, tensor: Tensor, system: System, op: SystemOp
    ) -> Tensor:
        """A tensor is a value, so a system may overwrite it only if no one else can see that."""
        is_cast, initial = uncast(initial) is not initial, uncast(initial)
        buffer = self._tensors[initial]
        uses = [] if is_cast else [use for use in initial.uses if use.operation.name not in DIMS]
        is_ours = initial not in self._arguments and buffer.name not in self._constants
        if len(uses) == 1 and (is_ours or (initial in self._arguments and reaches_return(result))):
            return buffer
        copy = self._new(replace(buffer, name=tensor.name))
        is_read = any(read.source == tensor.name for d in system.definitions for read in ex.reads(d.body))
        if not producer(initial, *ALLOCATIONS) and (is_read or not tensor.zeroed):
            self._add_filling(copy, buffer, op)
        return copy

    def _returned(self, value: SSAValue, earlier: list[str], op: Operation) -> str:
        value = uncast(value)
        if value not in self._tensors and not isinstance(value.type, builtin.ShapedType):
            raise SureError("a program may return only tensors and memrefs", location_of(op))
        if value not in self._tensors and producer(value, *ALLOCATIONS):
            self._add_filling(self._as_it_is(value, op), None, op)
        tensor = self._tensors.get(value) or self._as_it_is(value, op)
        if tensor.name in self._written and tensor.name not in earlier:
            return tensor.name
        copy = self._new(replace(tensor, name="result"))
        self._add_filling(copy, tensor, op)
        return copy.name

    def _add_reshape(self, op: Operation) -> None:
        """A copy, over the indices of the side that has more of them."""
        value, result = op.operands[0], op.results[0]
        assert isinstance(value.type, builtin.TensorType) and isinstance(result.type, builtin.TensorType)
        source = self._as_it_is(value, op)
        extents = source.extents
        expands = op.name == "tensor.expand_shape"
        fine = [Affine.of(n) for n in result.type.get_shape()] if expands else list(extents)
        point, coarse, merged = variables(_indices_for(tuple(fine) + extents)[: len(fine)]), [], []
        for axis, group in enumerate(_groups(op)):
            inner = [fine[n].constant for n in group[1:]]
            if any(not fine[n].is_constant or fine[n].constant < 1 for n in group[1:]):
                problem = (
                    f"'{op.name}' can be run only where the inner extents that it merges or splits are fixed"
                )
                raise SureError(problem, location_of(op))
            if expands:
                fine[group[0]] = extents[axis] // prod(inner)
            coarse.append(fine[group[0]] * prod(inner))
            merged.append(sum((point[n] * prod(inner[place:]) for place, n in enumerate(group)), Affine()))
        target = self._new(Tensor("reshaped", source.element, tuple(fine if expands else coarse)))
        written, read = (point, tuple(merged)) if expands else (tuple(merged), point)
        body = ex.Read(source.name, read, location_of(op), type=source.element)
        self._add_writer(target, source, op, dict(zip(point, fine, strict=True)), written, body)
        self._hold(result, target)

    def _add_filling(self, target: Tensor, source: Tensor | None, op: Operation, constant: float = 0) -> None:
        """A system that sets `target` to `source`, or else to `constant`."""
        point = variables(_indices_for(target.extents))
        body = (
            ex.Read(source.name, point, location_of(op), type=target.element)
            if source
            else ex.convert(ex.constant(constant, ex.computed_as(target.element)), target.element)
        )
        self._add_writer(target, source, op, dict(zip(point, target.extents, strict=True)), point, body)

    def _add_writer(
        self,
        target: Tensor,
        source: Tensor | None,
        op: Operation,
        extents: dict[Affine, Affine],
        subscripts: tuple[Affine, ...],
        body: ex.Expr,
    ) -> None:
        inputs, place = (source,) if source else (), location_of(op)
        used = sorted({name for t in (*inputs, target) for extent in t.extents for name in extent.names})
        extents = extents or {Affine.of("i"): Affine.of(1)}
        indices, box = tuple(map(str, extents)), Domain.box(extents, extents.values())
        output = Definition("output", target.name, indices, box, body, subscripts, location=place)
        self._systems.append(
            System(indices, dict.fromkeys(used), box, inputs, (target,), (output,), location=place)
        )
        self._written.add(target.name)


def _indices_for(extents: tuple[Affine, ...]) -> tuple[str, ...]:
    used = {name for extent in extents for name in extent.names}
    return tuple(fresh_name(f"i{axis}", used) for axis in range(len(extents)))


def _groups(reshape: Operation) -> list[list[int]]:
    groups = reshape.properties["reassociation"]
    assert isinstance(groups, builtin.ArrayAttr)
    return [[axis.value.data for axis in group] for group in groups]


def _bound_names(op: Operation) -> list[str]:
    """The indices, axes and fixed parameters that `op` declares."""
    indices, axis = op.properties.get("indices"), op.properties.get("axis")
    names = [name.data for name in indices] if isinstance(indices, builtin.ArrayAttr) else []
    names += [axis.data] if isinstance(axis, builtin.StringAttr) else []
    return names + (list(op.values.data) if isinstance(op, SystemOp) else [])
