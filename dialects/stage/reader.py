"""From the children of a `stage.program` to plain data, with the checks that need no solver."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation
from xdsl.utils.exceptions import VerifyException

from sure_ir import limits
from sure_ir.diagnostics import suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import Scope, element_of, location_of
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.stage import spelling
from sure_ir.dialects.stage.model import Axis, Buffers, Choice, Group, Stage, StagedProgram, Structure
from sure_ir.dialects.stage.ops import BufferOp, GroupOp, StageOp
from sure_ir.dialects.sure.body_ops import ReadOp
from sure_ir.dialects.sure.definition_ops import EquationOp, OutputOp, StorageOp
from sure_ir.dialects.sure.reader import blaming, read_body, require, require_names


def operand_tensor(name: str, shaped: Attribute, extents: tuple[Affine, ...]) -> Tensor:
    if not isinstance(shaped, builtin.MemRefType | builtin.TensorType):
        raise VerifyException(f"'{name}' must be a ranked memref or tensor, not {shaped}")
    fits = len(extents) == shaped.get_num_dims() and all(
        size == builtin.DYNAMIC_INDEX or Affine.of(size) == extent
        for size, extent in zip(shaped.get_shape(), extents, strict=True)
    )
    require(fits, f"'{name}' has extents [{', '.join(map(str, extents))}], but its type is {shaped}")
    return Tensor(name, element_of(shaped.element_type), extents)


def read_steps(body: Block, header: StagedProgram) -> StagedProgram:
    """`header` with the buffers and the steps that `body` holds."""
    return _StepReader(header).read(body)


class _StepReader:
    def __init__(self, header: StagedProgram) -> None:
        self._header, self._scope = header, Scope((), header.symbols)
        self._inputs = {tensor.name for tensor in header.inputs}
        self._declared: dict[Operation, Tensor] = {}
        self._buffers = Buffers((), ())
        self._in_reach = dict(header.tensors)

    def read(self, body: Block) -> StagedProgram:
        header, taken = self._header, set(self._in_reach)
        for op in body.ops:
            for child in op.body.ops if isinstance(op, GroupOp) else (op,):
                if isinstance(child, BufferOp):
                    self._declared[child] = self._buffer(child, taken)
        self._buffers = Buffers(header.symbols, (*header.tensors.values(), *self._declared.values()))
        buffers, steps = self._children(body)
        return replace(header, buffers=buffers, steps=steps)

    def _buffer(self, op: BufferOp, taken: set[str]) -> Tensor:
        with blaming(op):
            name = op.label.data
            require_names([name], "buffer")
            require(name not in taken, f"there is already a buffer '{name}'")
            taken.add(name)
            tensor = Tensor(name, element_of(op.element), self._scope.from_map(op.extents))
            is_possible = all(not extent.is_constant or extent.constant >= 0 for extent in tensor.extents)
            require(is_possible, f"'{name}' has a negative extent")
            return tensor

    def _children(self, body: Block) -> tuple[tuple[Tensor, ...], tuple[Stage | Group, ...]]:
        require(not body.args, "its body takes no arguments")
        buffers = tuple(self._declared[op] for op in body.ops if op in self._declared)
        self._in_reach |= {tensor.name: tensor for tensor in buffers}
        steps: list[Stage | Group] = []
        for op in body.ops:
            with blaming(op):
                if isinstance(op, StageOp):
                    steps.append(self._stage(op))
                elif isinstance(op, GroupOp):
                    require(not isinstance(op.parent_op(), GroupOp), "a group cannot hold another")
                    steps.append(self._group(op))
                else:
                    require(op in self._declared, f"expected a stage, a group or a buffer, not '{op.name}'")
        for tensor in buffers:
            del self._in_reach[tensor.name]
        return buffers, tuple(steps)

    def _group(self, op: GroupOp) -> Group:
        names, sizes = spelling.names_in(op.axes), op.sizes.get_values()
        starts, stops = self._scope.from_map(op.starts), self._scope.from_map(op.stops)
        require_names(names, "axes")
        require(len(names) == len(starts) == len(stops) == len(sizes), "each axis needs bounds and a size")
        require(names, "a group needs an axis")
        task = 1 if op.parallel is None else op.parallel.value.data
        for size in (*sizes, task):
            require(1 <= size <= limits.MAGNITUDE, f"a size is from 1 to {limits.MAGNITUDE}, not {size}")
        buffers, steps = self._children(op.body.block)
        stages = tuple(step for step in steps if isinstance(step, Stage) and step.is_independent)
        require(len(stages) == len(steps), "a group holds only maps, reductions and contractions")
        written, slices = dict.fromkeys(name for stage in stages for name in stage.writes), {}
        for name, attribute in op.slices.data.items():
            require(name in written, f"there is a slice of '{name}', but no stage of the group writes it")
            rank, slices[name] = spelling.slice_of(attribute)
            wanted = len(self._buffers[name].extents)
            require(rank == wanted, f"the slice of '{name}' needs {wanted} subscripts, not {rank}")
            dimensions = {window.dimension for window in slices[name]} & set(range(rank))
            is_whole = len(dimensions) == len(slices[name]) == len(names)
            require(is_whole, f"the slice of '{name}' must follow each axis once")
            require(
                all(w.overlap >= 0 for w in slices[name]), f"the halo of '{name}' leaves gaps between tiles"
            )
            for window in (window for window in slices[name] if window.block != 1):
                require(1 < window.block <= limits.MAGNITUDE, f"a block is from 1 to {limits.MAGNITUDE}")
                is_plain = not (window.before or window.after) and self._buffers[name] not in buffers
                require(is_plain, f"'{name}' goes by blocks, so it has no halo and is not the group's own")
        for name in (*written, *(tensor.name for tensor in buffers)):
            require(name in slices, f"'{name}' is written or declared in the group, so it needs a slice")
        axes = tuple(map(Axis, names, starts, stops, sizes))
        return Group(axes, stages, slices, buffers, op.parallel is not None, location_of(op), task)

    def _stage(self, op: StageOp) -> Stage:
        require(not op.body.block.args, "the body of a stage takes no arguments")
        for child in op.body.ops:
            is_known = isinstance(child, EquationOp | OutputOp | StorageOp)
            require(is_known, f"a stage holds equations, outputs and storage, not '{child.name}'")
        indices = spelling.names_in(op.indices)
        require_names([*indices, *self._header.symbols], "indices and sizes")
        tensors = tuple(map(self._named, _buffers_in(op)))
        inputs = tuple(tensor for tensor in tensors if tensor.name in self._inputs)
        outputs = tuple(tensor for tensor in tensors if tensor not in inputs)
        header = System(
            indices, self._buffers.parameters, None, inputs, outputs, (), location=location_of(op)
        )
        system = self._buffers.around(read_body(op.body.block, header))
        require(system.outputs, "a stage must write something")
        require(op.roles.data.keys() <= set(spelling.ROLES), f"the roles are {', '.join(spelling.ROLES)}")
        roles = {role: spelling.names_in(names) for role, names in op.roles.data.items()}
        options = {name: spelling.option_of(value) for name, value in op.options.data.items()}
        require(op.method or not options, "options need a method")
        stage = Stage(
            Structure(op.KIND, roles), system, Choice(op.method.data, options) if op.method else None
        )
        if stage.is_independent:
            require(len(system.definitions) == 1, f"a {op.KIND} is one sure.output; use stage.plan for more")
            own = stage.definition
            require(len(own.domain.pieces) == 1, f"the domain of a {op.KIND} is one set, without `or`")
            require(own.order is None and own.time is None, "only a stage.plan has an order or a schedule")
            for read in ex.reads(own.body):
                is_safe = read.source != own.target or read.indices == own.subscripts
                require(is_safe, f"the points are not independent: they read {read}; use stage.plan")
        return stage

    def _named(self, name: str) -> Tensor:
        if name in self._buffers:
            require(name in self._in_reach, f"'{name}' belongs to a group, and cannot be used outside it")
        else:
            hint = suggest(name, self._in_reach) or "declare it with stage.buffer"
            raise VerifyException(f"there is no buffer '{name}'; {hint}")
        return self._buffers[name]


def _buffers_in(op: StageOp) -> dict[str, None]:
    names = (
        c.source if isinstance(c, ReadOp) else c.target for c in op.walk() if isinstance(c, ReadOp | OutputOp)
    )
    return dict.fromkeys(name.data for name in names if name)
