"""A `func.func` of systems, on memrefs or on tensors, as the plain data that can be run and printed."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects import builtin, func
from xdsl.ir import Attribute, Operation, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.builtin import Scope, location_of, memref_type
from sure_ir.dialects.constants import constant_values
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.dialects.sure.reader import read_system
from sure_ir.dialects.sure.system_op import SystemOp

_ALLOCATIONS = ("memref.alloc", "memref.alloca", "tensor.empty")
_DIMS = ("memref.dim", "tensor.dim")
_BOOKKEEPING = (*_ALLOCATIONS, *_DIMS, "memref.dealloc", "arith.constant", "affine.apply", "func.return")


def read_function(op: func.FuncOp) -> Function:
    """A function that holds nothing but systems, and the buffers and sizes between them.

    The tensors that it returns become outputs, in that order, after the memrefs that it writes. Constant
    tensors become its last inputs, with their values as data.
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
        self._sizes: dict[SSAValue, Affine] = {}
        self._symbols: list[str] = []
        self._constants: dict[str, tuple[float, ...]] = {}
        self._written: set[str] = set()
        self._systems: list[System] = []
        system_ops = [child for child in op.body.ops if isinstance(child, SystemOp)]
        self._indices = {
            name for system in system_ops for child in system.walk() for name in _bound_names(child)
        }

    def read(self) -> Function:
        name = self._op.sym_name.data
        returned: list[str] = []
        for child in self._op.body.ops:
            if isinstance(child, SystemOp):
                self._add_system(child)
            elif child.name not in _BOOKKEEPING:
                raise SureError(
                    f"'{_name_of(child)}' cannot be run or printed as part of a program",
                    location_of(child),
                    "apply --raise-linalg first"
                    if child.name.startswith("linalg.")
                    else "a program is a function of nothing but sure.system ops and their buffers",
                )
            elif isinstance(child, func.ReturnOp):
                for value in child.arguments:
                    returned.append(self._returned(value, returned, child))
        if not self._systems:
            raise SureError(f"'{name}' holds no system", location_of(self._op))
        for argument in self._arguments:
            if argument not in self._tensors and argument not in self._sizes:
                raise SureError(
                    f"no system uses argument {argument.index} of '{name}'", location_of(self._op)
                )
        passed = [self._tensors[a].name for a in self._arguments if a in self._tensors]
        inputs = (*(n for n in passed if n not in self._written), *self._constants)
        outputs = [n for n in passed if n in self._written and n not in returned] + returned
        given = [self._sizes[a].name for a in self._arguments if a in self._sizes]
        symbols = tuple(dict.fromkeys(n for n in (*given, *self._symbols) if n))
        systems = tuple(map(self._with_constants, self._systems))
        return Function(name, systems, inputs, tuple(outputs), symbols, constants=tuple(self._constants))

    def _add_system(self, op: SystemOp) -> None:
        system = read_system(op)
        sizes = self._resolve_sizes(op, system)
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
                self._tensors[result] = buffers[tensor.name]
            self._written.add(buffers[tensor.name].name)
        names = {name: buffer.name for name, buffer in buffers.items()}
        self._systems.append(_with_tensor_names(_with_sizes(system, sizes), names, op))

    def _resolve_sizes(self, op: SystemOp, system: System) -> dict[str, Affine]:
        """Each symbolic parameter of the system, in the symbols of the function."""
        sizes = {}
        for name, operand in op.size_operands.items():
            seen = (
                extent
                for tensor, value in op.tensor_operands.items()
                if value in self._tensors
                for declared, extent in zip(
                    system.tensors[tensor].extents, self._tensors[value].extents, strict=True
                )
                if declared.name == name
            )
            # A size that is read from a new tensor is not a new size if a known tensor has it too.
            is_dim = isinstance(operand.owner, Operation) and operand.owner.name in _DIMS
            sizes[name] = (next(seen, None) if is_dim else None) or self._size(operand, name, op)
            self._sizes.setdefault(operand, sizes[name])
        return sizes

    def _size(self, value: SSAValue, wanted: str, user: Operation) -> Affine:
        if value in self._sizes:
            return self._sizes[value]
        owner = value.owner
        if isinstance(owner, Operation):
            if (constant := _integer(value)) is not None:
                return Affine.of(constant)
            if isinstance(applied := owner.properties.get("map"), builtin.AffineMapAttr):
                operands = {f"%{n}": self._size(v, wanted, user) for n, v in enumerate(owner.operands)}
                names, dims = list(operands), applied.data.num_dims
                return Scope(names[:dims], names[dims:]).from_map(applied)[0].substitute(operands)
            if owner.name not in _DIMS or (axis := _integer(owner.operands[1])) is None:
                raise SureError(
                    f"the size '{wanted}' must be an argument or an extent of one", location_of(user)
                )
            if (tensor := self._tensors.get(owner.operands[0])) and 0 <= axis < len(tensor.extents):
                return tensor.extents[axis]
        self._symbols.append(fresh_name(wanted, (*self._symbols, *self._indices)))
        self._sizes[value] = Affine.of(self._symbols[-1])
        return self._sizes[value]

    def _new(self, like: Tensor) -> Tensor:
        self._names.append(fresh_name(like.name, self._names))
        return Tensor(self._names[-1], like.element, like.extents)

    def _buffer(self, value: SSAValue, declared: Tensor, user: Operation) -> Tensor:
        if value not in self._tensors:
            if isinstance(value.type, builtin.MemRefType) and not isinstance(
                value.type.layout, builtin.NoneAttr
            ):
                raise SureError(
                    f"'{declared.name}' must be a memref in plain row-major layout", location_of(user)
                )
            self._tensors[value] = self._new(declared)
            if isinstance(value.owner, Operation) and value.owner.name not in _ALLOCATIONS:
                self._add_constant(value.owner, self._tensors[value])
        tensor = self._tensors[value]
        if tensor.extents != declared.extents:
            here, before = (", ".join(map(str, t.extents)) for t in (declared, tensor))
            raise SureError(
                f"'{declared.name}' has extents [{here}] here, but [{before}] in an earlier system",
                location_of(user),
            )
        return tensor

    def _add_constant(self, op: Operation, tensor: Tensor) -> None:
        values = constant_values(op)
        if len(values) == 1:
            self._add_filling(tensor, None, op, values[0])
        else:
            self._constants[tensor.name] = values

    def _with_constants(self, system: System) -> System:
        data = {t.name: self._constants[t.name] for t in system.inputs if t.name in self._constants}
        return replace(system, data={**system.data, **data}) if data else system

    def _destination(
        self, initial: SSAValue, result: SSAValue, tensor: Tensor, system: System, op: SystemOp
    ) -> Tensor:
        """A tensor is a value, so a system may overwrite it only if no one else can see that."""
        buffer = self._tensors[initial]
        uses = [use for use in initial.uses if use.operation.name not in _DIMS]
        is_ours = initial not in self._arguments and buffer.name not in self._constants
        if len(uses) == 1 and (is_ours or (initial in self._arguments and _reaches_return(result))):
            return buffer
        copy = self._new(replace(buffer, name=tensor.name))
        is_undefined = isinstance(initial.owner, Operation) and initial.owner.name in _ALLOCATIONS
        if not is_undefined:
            self._add_filling(copy, buffer, op)
        return copy

    def _returned(self, value: SSAValue, earlier: list[str], op: Operation) -> str:
        tensor = self._tensors.get(value)
        if tensor is None:
            raise SureError("a program may return only what its systems read or write", location_of(op))
        if tensor.name in self._written and tensor.name not in earlier:
            return tensor.name
        copy = self._new(replace(tensor, name="result"))
        self._add_filling(copy, tensor, op)
        return copy.name

    def _add_filling(self, target: Tensor, source: Tensor | None, op: Operation, constant: float = 0) -> None:
        """A system that sets `target` to `source`, or else to `constant`."""
        used = sorted({name for extent in target.extents for name in extent.names})
        indices = tuple(fresh_name(f"i{axis}", used) for axis in range(len(target.extents)))
        point, place = variables(indices), location_of(op)
        body = (
            ex.Read(source.name, point, place, type=target.element)
            if source
            else ex.convert(ex.constant(constant, ex.computed_as(target.element)), target.element)
        )
        output = Definition(
            "output", target.name, indices, Domain.box(point, target.extents), body, point, location=place
        )
        inputs = (source,) if source else ()
        self._systems.append(
            System(indices, dict.fromkeys(used), None, inputs, (target,), (output,), location=place)
        )
        self._written.add(target.name)


def _bound_names(op: Operation) -> list[str]:
    """The indices, axes and fixed parameters that `op` declares."""
    indices, axis = op.properties.get("indices"), op.properties.get("axis")
    names = [name.data for name in indices] if isinstance(indices, builtin.ArrayAttr) else []
    names += [axis.data] if isinstance(axis, builtin.StringAttr) else []
    return names + (list(op.values.data) if isinstance(op, SystemOp) else [])


def _name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name


def _integer(value: SSAValue) -> int | None:
    attribute = value.owner.properties.get("value") if isinstance(value.owner, Operation) else None
    return attribute.value.data if isinstance(attribute, builtin.IntegerAttr) else None


def _reaches_return(value: SSAValue) -> bool:
    """Whether the buffer of `value` is returned, perhaps after further systems have updated it."""
    users = [use.operation for use in value.uses if use.operation.name not in _DIMS]
    if len(users) == 1 and isinstance(users[0], SystemOp) and value in users[0].outs:
        tensors = [out for out in users[0].outs if isinstance(out.type, builtin.TensorType)]
        return _reaches_return(users[0].results[tensors.index(value)])
    return any(isinstance(user, func.ReturnOp) for user in users)


def _with_sizes(system: System, sizes: dict[str, Affine]) -> System:
    if all(size.name == name for name, size in sizes.items()):
        return system
    fixed = {name: value for name, value in system.parameters.items() if value is not None}
    symbols = dict.fromkeys(sorted({name for size in sizes.values() for name in size.names}))
    return replace(system.substitute(sizes), parameters={**fixed, **symbols})


def _with_tensor_names(system: System, names: dict[str, str], op: Operation) -> System:
    if all(old == new for old, new in names.items()):
        return system

    def rename(node: ex.Expr) -> ex.Expr:
        return replace(node, source=names[node.source]) if isinstance(node, ex.Read) else node

    inputs: dict[str, Tensor] = {}
    for tensor in system.inputs:
        renamed = replace(tensor, name=names[tensor.name])
        if repr(inputs.setdefault(renamed.name, renamed).fill) != repr(tensor.fill):
            raise SureError(f"'{renamed.name}' is passed twice, with different fills", location_of(op))
    return replace(
        system,
        inputs=tuple(inputs.values()),
        outputs=tuple(replace(t, name=names[t.name]) for t in system.outputs),
        definitions=tuple(
            replace(d, target=names[d.target] if d.is_output else d.target, body=ex.rewrite(d.body, rename))
            for d in system.definitions
        ),
        data={names[name]: values for name, values in system.data.items()},
        storage=tuple(replace(s, tensor=s.tensor and names[s.tensor]) for s in system.storage),
    )
