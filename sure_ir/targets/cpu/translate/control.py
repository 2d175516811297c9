"""Blocks, loops and branches. The body of a parallel loop becomes a function that the thread pool runs."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

from xdsl.dialects import affine, arith, cf, func, memref, scf
from xdsl.dialects.builtin import MemRefType, UnregisteredOp, VectorType
from xdsl.ir import Block, Operation, SSAValue

from sure_ir.dialects.builtin import Scope
from sure_ir.targets.cpu.llvm.writer import I32, I64, POINTER, VOID, Function, Value
from sure_ir.targets.cpu.runtime import FORK_JOIN
from sure_ir.targets.cpu.translate.elementwise import translate_constant, translate_elementwise
from sure_ir.targets.cpu.translate.frame import Frame
from sure_ir.targets.cpu.translate.indices import ceiling_divide, evaluate
from sure_ir.targets.cpu.translate.memory import MEMORY_OPS, allocate
from sure_ir.targets.cpu.translate.pinning import partial_sums, pinned
from sure_ir.targets.cpu.translate.types import children, integer_attribute, unsupported
from sure_ir.targets.cpu.translate.vectors import VECTOR_OPS

_ALREADY_VECTORISED = ('!"llvm.loop.isvectorized", i32 1', '!"llvm.loop.unroll.runtime.disable"')
_FEW_ACCUMULATORS = 8
"""Unrolling a loop with more keeps its loads alive across steps, and so spills the accumulators."""
_MOST_UNROLLED = 16
_GRABS_PER_THREAD = 128
"""Iterations are handed out one at a time, unless each thread would then come back more often than this."""


def translate_block(
    frame: Frame, block: Block, arguments: Sequence[Value] = (), in_order: Set[SSAValue] = frozenset()
) -> list[Value]:
    """Translate the ops of `block`, and return what it yields. The values `in_order` keep their places."""
    frame.values.update(zip(block.args, arguments, strict=False))
    for op in block.ops:
        if isinstance(op, scf.YieldOp | scf.ReduceOp | memref.AllocaScopeReturnOp | func.ReturnOp):
            return frame.values_of(op.operands)
        if not op.results or op.results[0] not in frame.values:  # else it has been hoisted
            frame.values.update(zip(op.results, _translate_op(frame, op), strict=True))
        for result in (result for result in op.results if result in in_order):
            frame.values[result] = pinned(frame.function, frame.values[result])
    return []


def _translate_op(frame: Frame, op: Operation) -> list[Value]:
    name = op.op_name.data if isinstance(op, UnregisteredOp) else op.name
    if name in MEMORY_OPS:
        result = MEMORY_OPS[name](frame, op)
        return [result] if result else []
    if any(isinstance(result.type, MemRefType) for result in op.results):
        raise unsupported(op, f"a memref that '{op.name}' gives")
    if isinstance(op, arith.ConstantOp):
        return [translate_constant(op)]
    if isinstance(op, scf.ForOp):
        return _for(frame, op)
    if isinstance(op, scf.IfOp):
        return _if(frame, op)
    if isinstance(op, scf.ParallelOp):
        return _parallel(frame, op)
    if isinstance(op, memref.AllocaScopeOp):
        return translate_block(frame, op.scope.block)
    operands = frame.values_of(op.operands)
    if isinstance(op, cf.AssertOp):
        frame.function.leave_if(frame.function.binary("xor", operands[0], 1), "out_of_range")
        return []
    if isinstance(op, affine.ApplyOp):
        return [_apply(frame.function, op, operands)]
    result = VECTOR_OPS.get(op.name, translate_elementwise)(frame.function, op, operands)
    if result is None:
        raise unsupported(op, f"'{name}'")
    return [result]


def _apply(function: Function, op: affine.ApplyOp, operands: Sequence[Value]) -> Value:
    names, dims = [str(position) for position in range(len(operands))], op.map.data.num_dims
    (expression,) = Scope(names[:dims], names[dims:]).from_map(op.map)
    return evaluate(function, expression, dict(zip(names, operands, strict=True)))


def _if(frame: Frame, op: scf.IfOp) -> list[Value]:
    then, otherwise = (
        partial(translate_block, frame, region.first_block or Block()) for region in op.regions
    )
    return frame.function.choose(frame.values[op.cond], then, otherwise)


def _for(frame: Frame, op: scf.ForOp) -> list[Value]:
    def body(arguments: Sequence[Value]) -> list[Value]:
        if frame.loops[op].needs_poll:
            frame.poll()
        return translate_block(frame, op.body.block, arguments, sums)

    _hoist_allocas(frame, op)
    has_vectors = any(isinstance(r.type, VectorType) for inner in op.body.ops for r in inner.results)
    bounds, initial = frame.values_of((op.lb, op.ub, op.step)), frame.values_of(op.iter_args)
    hints: tuple[str, ...] = _ALREADY_VECTORISED if has_vectors else ()
    accumulators = sum(isinstance(value.type, VectorType) for value in op.iter_args)
    sums = partial_sums(op) if accumulators > _FEW_ACCUMULATORS else set()
    # LLVM would unroll each copy of an inner loop again, into a block that takes minutes to compile.
    if accumulators > _FEW_ACCUMULATORS or frame.loops[op].holds_long_loops:
        hints += ('!"llvm.loop.unroll.disable"',)
    if unroll := integer_attribute(op, "unroll"):
        hints = (_ALREADY_VECTORISED[0], f'!"llvm.loop.unroll.count", i32 {min(unroll, _MOST_UNROLLED)}')
    return frame.function.loop(bounds, initial, body, hints)


def _hoist_allocas(frame: Frame, op: Operation) -> None:
    """Make the buffers inside `op` whose sizes are known, except those that belong to other threads."""
    for inner in children(op):
        if isinstance(inner, memref.AllocaOp):
            if inner.memref not in frame.values and all(size in frame.values for size in inner.operands):
                frame.values[inner.memref] = allocate(frame, inner)
        elif inner.regions and (frame.is_worker or not isinstance(inner, scf.ParallelOp)):
            _hoist_allocas(frame, inner)


def _parallel(frame: Frame, op: scf.ParallelOp) -> list[Value]:
    if op.results:
        raise unsupported(op, "a parallel loop with a reduction")
    if frame.is_worker:
        _serial_axes(frame, op, [])
    else:
        _fork_join(frame, op)
    return []


def _axis_bounds(frame: Frame, op: scf.ParallelOp, axis: int) -> list[Value]:
    return frame.values_of((op.lowerBound[axis], op.upperBound[axis], op.step[axis]))


def _serial_axes(frame: Frame, op: scf.ParallelOp, indices: Sequence[Value]) -> list[Value]:
    """Run the axes of a parallel loop that follow `indices` on this thread."""
    if len(indices) == len(op.step):
        if frame.loops[op].needs_poll:
            frame.poll()
        return translate_block(frame, op.body.block, indices)
    bounds = _axis_bounds(frame, op, len(indices))
    return frame.function.loop(bounds, (), lambda index: _serial_axes(frame, op, [*indices, *index]))


def _fork_join(frame: Frame, op: scf.ParallelOp) -> None:
    function = frame.function
    lower, upper, step = _axis_bounds(frame, op, 0)
    count = ceiling_divide(function, function.binary("sub", upper, lower), step)
    allowed = function.cast("sext", function.load(I32, function.offset(frame.run, 4), 4), "i64")
    threads = function.intrinsic("smax", function.intrinsic("smin", allowed, count), 1)
    share = function.binary("sdiv", count, function.binary("mul", threads, _GRABS_PER_THREAD))
    grab = function.binary("mul", function.intrinsic("smax", share, 1), step)
    cursor = function.alloca(64, 64)  # a cache line to itself, since every thread writes it
    function.store(lower, cursor)

    name = function.fresh(f"{function.name}.parallel")
    captured = _outline(frame, op, name)
    task, closure = _close_over(function, name, [frame.run, cursor, grab, *captured])
    frame.fence_streams()
    function.call(VOID, FORK_JOIN, task, closure, threads)
    frame.poll()


def _outline(outer: Frame, op: scf.ParallelOp, name: str) -> list[Value]:
    """Define `name(thread, run, cursor, grab, *captured)`, which runs iterations until none are left."""
    function = Function(outer.function.module, name)
    thread, run, cursor, grab = map(function.parameter, (I64, POINTER, POINTER, I64))
    frame = Frame(function, run, outer.loops, thread)
    captured = _capture(outer, frame, op)
    _hoist_allocas(frame, op)
    _, upper, step = _axis_bounds(frame, op, 0)
    function.jump("grab")
    function.begin("grab")
    frame.poll()
    first = function.emit(I64, f"atomicrmw add {cursor}, {grab} monotonic")
    function.leave_if(function.compare("sge", first, upper), "exit")
    end = function.intrinsic("smin", function.binary("add", first, grab), upper)
    function.loop((first, end, step), (), partial(_serial_axes, frame, op))
    function.jump("grab")
    function.begin("unreached")
    frame.finish()
    return captured


def _capture(outer: Frame, inner: Frame, op: scf.ParallelOp) -> list[Value]:
    """Give `inner` the values from outside that `op` uses. Returns those that become its parameters."""
    parameters: dict[Value, Value] = {}

    def passed(value: Value) -> Value:
        if value.is_constant:
            return value
        if value not in parameters:
            parameters[value] = inner.function.parameter(
                value.type, "noalias" if value.type == POINTER else ""
            )
        return parameters[value]

    used: dict[SSAValue, None] = {v: None for user in op.walk() for v in user.operands if v in outer.values}
    for value in used:
        inner.values[value] = passed(outer.values[value])
        if value in outer.extents:
            inner.extents[value] = [passed(extent) for extent in outer.extents[value]]
    return list(parameters)


def _close_over(caller: Function, name: str, values: Sequence[Value]) -> tuple[Value, Value]:
    """A task for the pool and its closure, which between them call `name(thread, *values)`."""
    task = Function(caller.module, f"{name}.task")
    received, thread = task.parameter(POINTER), task.parameter(I64)
    widths = [8 if value.type == POINTER else -(-value.type.byte_count // 8) * 8 for value in values]
    closure = caller.alloca(sum(widths), 64)
    arguments, offset = [], 0
    for value, width in zip(values, widths, strict=True):
        caller.store(value, caller.offset(closure, offset))
        arguments.append(task.load(value.type, task.offset(received, offset)))
        offset += width
    task.call(VOID, name, thread, *arguments)
    task.finish()
    return Value(POINTER, f"@{task.name}"), closure
