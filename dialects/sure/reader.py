"""From ops to plain data. Whatever cannot be read is malformed, so this is also the verifier."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects import arith, builtin
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.diagnostics import SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.arithmetic import read_arithmetic
from sure_ir.dialects.builtin import Scope, element_of, location_of
from sure_ir.dialects.model import Definition, Storage, System, Tensor
from sure_ir.dialects.sure.body_ops import AccessOp, IfOp, IndexOp, LookupOp, ReduceOp, TapOp, YieldOp
from sure_ir.dialects.sure.definition_ops import DefinitionOp, StorageOp
from sure_ir.dialects.sure.short_ops import LocalOp, ReductionOp
from sure_ir.dialects.sure.system_op import SystemOp

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class MalformedError(SureError, VerifyException):
    """Both ours and xDSL's, so that either driver reports it."""


@contextmanager
def blaming(op: Operation) -> Iterator[None]:
    try:
        yield
    except MalformedError:
        raise
    except VerifyException as error:
        raise MalformedError(str(error), location_of(op)) from None


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def require_names(names: Sequence[str], what: str) -> None:
    for name in names:
        require(_IDENTIFIER.fullmatch(name), f"{name!r} is not a valid name")
    require(len(set(names)) == len(names), f"the {what} must have distinct names")


def read_system(op: SystemOp) -> System:
    with blaming(op):
        scope = op.scope
        require_names([*scope.dims, *scope.symbols], "indices and parameters")
        require_names([op.label.data] if op.label else [], "system")
        values = {n: v.value.data for n, v in op.values.data.items() if isinstance(v, builtin.IntegerAttr)}
        require(
            values.keys() == op.values.data.keys() <= set(scope.symbols)
            and len(values) + len(op.sizes) == len(scope.symbols),
            "each parameter needs either an integer value or a size operand",
        )
        tau = None if op.tau is None else tuple(op.tau.get_values())
        require(
            tau is None or op.short or len(tau) == len(scope.dims), f"tau needs {len(scope.dims)} entries"
        )
        for child in op.body.ops:
            with blaming(child):
                require(
                    isinstance(child, DefinitionOp | StorageOp | LocalOp),
                    f"a system holds equations, faces and storage, not '{child.name}'",
                )
        require(not op.body.block.args, "the body of a system takes no arguments")
        tensors = _read_tensors(op, values)
        system = System(
            indices=tuple(scope.dims),
            parameters={name: values.get(name) for name in scope.symbols},
            domain=None if op.domain is None else Domain((scope.from_set(op.domain),)),
            inputs=tensors[: len(op.ins)],
            outputs=tensors[len(op.ins) :],
            definitions=(),
            name=op.label.data if op.label else None,
            tau=tau,
            typical=op.typical_sizes,
            ordered=op.unordered is None,
            data=_read_data(op),
            short=op.short_form(),
            location=location_of(op),
        )
    return read_body(op.body.block, system)


def read_body(body: Block, header: System) -> System:
    """`header` with the definitions and the storage that `body` holds."""
    definitions = [child for child in body.ops if isinstance(child, DefinitionOp)]
    reader = _BodyReader(definitions, header)
    return replace(
        header,
        definitions=tuple(map(reader.definition, definitions)),
        storage=tuple(reader.storage(child) for child in body.ops if isinstance(child, StorageOp)),
    )


def _read_data(op: SystemOp) -> dict[str, tuple[float, ...]]:
    data: dict[str, tuple[float, ...]] = {}
    for name, values in (op.data.data if op.data else {}).items():
        require(
            name in list(op.tensor_operands)[: len(op.ins)], f"there is data for '{name}', but no such input"
        )
        if not isinstance(values, builtin.DenseArrayBase):
            raise VerifyException(f"the data for '{name}' must be an array<f64: ...>")
        data[name] = tuple(values.get_values())
    return data


def _read_tensors(op: SystemOp, values: Mapping[str, int]) -> tuple[Tensor, ...]:
    count = len(op.ins) + len(op.outs)
    require(
        len(op.tensors) == len(op.extents) == count, f"each of the {count} operands needs a name and extents"
    )
    require_names([name.data for name in op.tensors], "tensors")
    results = [out.type for out in op.outs if isinstance(out.type, builtin.TensorType)]
    require(
        list(op.result_types) == results, "there must be one result for each tensor among outs, of its type"
    )
    buffers = [out for out in op.outs if isinstance(out.type, builtin.MemRefType)]
    require(
        len(set(buffers)) == len(buffers) and set(buffers).isdisjoint(op.ins),
        "a memref among outs cannot be another operand too",
    )
    known = {name: Affine.of(value) for name, value in values.items()}
    tensors = []
    for (name, operand), extents_attr in zip(op.tensor_operands.items(), op.extents, strict=True):
        shaped = operand.type
        if not isinstance(shaped, builtin.MemRefType | builtin.TensorType):
            raise VerifyException(f"'{name}' must be a ranked memref or tensor, not {shaped}")
        extents = op.scope.with_dims(()).from_map(extents_attr)
        sizes = [extent.substitute(known) for extent in extents]
        require(
            len(sizes) == shaped.get_num_dims()
            and all(
                n in (builtin.DYNAMIC_INDEX, s.constant if s.is_constant else None)
                for n, s in zip(shaped.get_shape(), sizes, strict=True)
            ),
            f"'{name}' has extents [{', '.join(map(str, sizes))}], but its type is {shaped}",
        )
        element = element_of(shaped.element_type)
        require(element in ex.ELEMENT_BYTES, f"'{name}' cannot hold {element}")
        fill = op.fills.data.get(name) if op.fills else None
        fill_value = fill.value.data if isinstance(fill, builtin.FloatAttr | builtin.IntegerAttr) else None
        require(fill is None or fill_value is not None, f"the fill of '{name}' must be a number")
        require(
            fill_value is None or ex.is_float(element) or ex.holds_integer(element, fill_value),
            f"the fill of '{name}' must be an {element}",
        )
        zeroed = op.zeroed is not None and builtin.StringAttr(name) in op.zeroed.data
        tensors.append(Tensor(name, element, extents, fill_value, zeroed))
    return tuple(tensors)


class _BodyReader:
    def __init__(self, definitions: Sequence[DefinitionOp], system: System) -> None:
        self._system = system
        self._variables: dict[str, tuple[int, str]] = {}
        for child in definitions:
            if child.KIND != "output":
                with blaming(child):
                    found = len(child.indices), element_of(_yielded(child.body.block).type)
                    expected = self._variables.setdefault(child.target.data, found)
                    require(
                        found == expected, f"the definitions of '{child.target.data}' differ in rank or type"
                    )
                    require(found[1] in ex.COMPUTED, f"a variable is f64, f32, i64 or i32, not {found[1]}")

    def definition(self, op: DefinitionOp) -> Definition:
        system, scope = self._system, op.scope
        with blaming(op):
            require_names([op.target.data], "target")
            require_names([*scope.dims, *scope.symbols], "indices and parameters")
            require(not op.body.block.args, "the body of a definition takes no arguments")
            require(
                (op.subscripts is not None) == (op.KIND == "output"),
                "only an output has subscripts, and needs them",
            )
            definition = Definition(
                op.KIND,
                op.target.data,
                tuple(scope.dims),
                scope.from_sets(op.domain),
                self._block(op.body.block, scope, op, {}),
                subscripts=scope.from_map(op.subscripts) if op.subscripts else (),
                plane=self._plane(op, scope),
                time=scope.from_map(op.time) if op.time else None,
                order=scope.from_map(op.order) if op.order else None,
                parallel=tuple(op.parallel.get_values()) if op.parallel is not None else (),
                location=location_of(op),
                otherwise=op.otherwise is not None,
            )
            if system.domain is not None:
                require(
                    definition.indices == system.indices,
                    "outside the lean form, use the system's own indices",
                )
                require(len(definition.domain.pieces) <= 1, "only the lean form has domains of several sets")
                require(definition.order is None, "only the lean form has a loop order")
            if definition.is_output:
                require(
                    op.target.data in system.declared.keys() - {t.name for t in system.inputs},
                    f"'{op.target.data}' is not among outs",
                )
                self._check_tensor(op.target.data, len(definition.subscripts), definition.body.type)
            return definition

    def _plane(self, op: DefinitionOp, scope: Scope) -> Constraint | None:
        if op.plane is None:
            return None
        plane = scope.from_set(op.plane)
        require(
            op.KIND != "equation" and not self._system.is_lean,
            "only a face outside the lean form has a plane",
        )
        require(
            len(plane) == 1 and plane[0].is_equality and not any(map(plane[0].value.divides, scope.dims)),
            "the plane of a face is exactly one linear equality",
        )
        return plane[0]

    def storage(self, op: StorageOp) -> Storage:
        with blaming(op):
            scope, name = op.scope, op.variable.data
            require_names([*scope.dims, *scope.symbols], "indices and parameters")
            require(name in self._variables, f"there is storage for '{name}', but no such variable")
            self._check_variable(name, len(scope.dims), self._variables[name][1])
            cell = scope.from_map(op.cell)
            require((op.tensor is None) != (op.extents is None), "storage needs either a tensor or extents")
            extents = scope.with_dims(()).from_map(op.extents) if op.extents else ()
            if op.tensor:
                require(
                    op.tensor.data in [t.name for t in self._system.outputs],
                    f"'{op.tensor.data}' is not among outs",
                )
                self._check_tensor(op.tensor.data, len(cell), self._variables[name][1])
            else:
                require(len(cell) == len(extents), "storage needs one extent for each subscript")
            return Storage(name, tuple(scope.dims), cell, extents, op.tensor.data if op.tensor else None)

    def _check_tensor(self, name: str, rank: int, element: str) -> None:
        tensor = self._system.declared.get(name)
        if tensor is None:
            raise VerifyException(
                f"the system has no tensor '{name}'; {suggest(name, self._system.tensors) or 'add it to ins'}"
            )
        require(rank == len(tensor.extents), f"'{name}' takes {len(tensor.extents)} subscripts, not {rank}")
        require(element == tensor.element, f"'{name}' holds {tensor.element}, not {element}")

    def _check_variable(self, name: str, rank: int, element: str) -> None:
        require(
            name in self._variables,
            f"nothing defines '{name}'; {suggest(name, self._variables) or 'add an equation'}",
        )
        expected_rank, expected_type = self._variables[name]
        require(rank == expected_rank, f"'{name}' takes {expected_rank} indices, not {rank}")
        require(element == expected_type, f"'{name}' is {expected_type}, not {element}")

    def _block(
        self, block: Block, scope: Scope, owner: DefinitionOp, outer: dict[SSAValue, ex.Expr]
    ) -> ex.Expr:
        result, values = _yielded(block), dict(outer)
        for op in block.ops:
            with blaming(op):
                for operand in op.operands:
                    if operand not in values:
                        values[operand] = _outer_constant(operand)
                if op is not block.last_op:
                    require(len(op.results) == 1, f"'{op.name}' is not supported in the body of an equation")
                    values[op.results[0]] = self._value(op, scope, owner, values)
        return values[result]

    def _value(
        self, op: Operation, scope: Scope, owner: DefinitionOp, values: dict[SSAValue, ex.Expr]
    ) -> ex.Expr:
        element = element_of(op.results[0].type)
        if isinstance(op, ReductionOp):
            require_names([*op.scope.dims, *scope.symbols], "indices and parameters")
            return op.read(self._block(op.term.block, op.scope, owner, values))
        if isinstance(op, AccessOp):
            return self._access(op, scope.from_map(op.map), element, owner)
        if isinstance(op, LookupOp):
            return self._lookup(op, scope, owner, values)
        if not isinstance(op, IfOp | ReduceOp):
            return read_arithmetic(op, [values[operand] for operand in op.operands])
        if isinstance(op, IfOp):
            require(not any(region.block.args for region in op.regions), "its regions take no arguments")
            then, otherwise = (self._block(region.block, scope, owner, values) for region in op.regions)
            require(then.type == otherwise.type == element, f"both regions must yield {element}")
            return ex.choose(scope.from_sets(op.condition), then, otherwise)
        require(self._system.is_lean, f"only the lean form has '{op.name}'")
        axis, block = op.axis.data, op.step.block
        require_names([axis, *scope.dims, *scope.symbols], "axes, indices and parameters")
        require(
            block.arg_types == (op.seed.type,) == (op.result.type,),
            "the seed and the accumulator must have the result's type",
        )
        inner = {**values, block.args[0]: ex.Accumulator(axis, type=element)}
        step = self._block(block, scope.with_dims((*scope.dims, axis)), owner, inner)
        require(step.type == element, f"the step must yield {element}")
        starts, stops = scope.from_map(op.starts), scope.from_map(op.stops)
        require(starts and stops, "a reduction needs a start and a stop")
        return ex.Reduce(axis, starts, stops, values[op.seed], step, op.unordered is None, type=element)

    def _lookup(
        self, op: LookupOp, scope: Scope, owner: DefinitionOp, values: dict[SSAValue, ex.Expr]
    ) -> ex.Expr:
        axis, key, element = op.axis.data, values[op.key], element_of(op.result.type)
        require_names([axis, *scope.dims, *scope.symbols], "axes, indices and parameters")
        require(key.type in ("i32", "i64"), f"a key is an i32 or an i64, not {key.type}")
        extents = scope.from_map(op.extent)
        require(
            len(extents) == 1 and extents[0].names <= set(scope.symbols), "it needs one extent, of parameters"
        )
        require(not op.body.block.args, "its region takes no arguments")
        body = self._block(op.body.block, scope.with_dims((*scope.dims, axis)), owner, values)
        fill = None if op.fill is None else values[op.fill]
        require(body.type == (fill or body).type == element, f"the region and the fill must give {element}")
        return ex.Lookup(axis, key, extents[0], body, fill, type=element)

    def _access(self, op: AccessOp, forms: tuple[Affine, ...], element: str, owner: DefinitionOp) -> ex.Expr:
        if isinstance(op, IndexOp):
            require(len(forms) == 1 and op.source is None, "sure.index takes just one expression")
            require(element in ex.COMPUTED, f"sure.index gives f64, f32, i64 or i32, not {element}")
            return ex.IndexValue(forms[0], type=element)
        if op.source is None:
            raise VerifyException(f"'{op.name}' needs the name of what it reads")
        if isinstance(op, TapOp):
            require(owner.KIND != "input", "an input face reads tensors, not variables")
            self._check_variable(op.source.data, len(forms), element)
            return ex.Tap(op.source.data, forms, location_of(op), type=element)
        require(
            self._system.is_lean or owner.KIND != "equation" or _is_looked_up(op),
            "tensors are read in faces, not in equations",
        )
        self._check_tensor(op.source.data, len(forms), element)
        return ex.Read(op.source.data, forms, location_of(op), type=element)


def _is_looked_up(op: Operation | None) -> bool:
    return op is not None and (isinstance(op, LookupOp) or _is_looked_up(op.parent_op()))


def _outer_constant(value: SSAValue) -> ex.Expr:
    """`--cse` lets a body share a constant with the function around its system."""
    if not isinstance(value.owner, arith.ConstantOp):
        raise VerifyException("a body may use only constants and values computed earlier in it")
    return read_arithmetic(value.owner, [])


def _yielded(block: Block) -> SSAValue:
    if not isinstance(block.last_op, YieldOp):
        raise VerifyException("a body must end in sure.yield")
    return block.last_op.value
