"""What a built kernel reads and writes, and when, as isl's maps. Use it within `sets.bounded`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod

import islpy as isl
from xdsl.dialects import affine, arith, func, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from sure_ir.analysis.sets import DIM, IN, OUT, Polyhedra
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.tile import RefType, memory
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.base import ref
from sure_ir.dialects.tile.operands import InstructionOp

_PIECEWISE = isl.PwAff
_COMPARISONS = (
    *(_PIECEWISE.eq_set, _PIECEWISE.ne_set, _PIECEWISE.lt_set),
    *(_PIECEWISE.le_set, _PIECEWISE.gt_set, _PIECEWISE.ge_set),
)


@dataclass(frozen=True)
class Event:
    """The executions of one op. A *turn* is the number of a core, then a number for each loop around it."""

    op: Operation
    path: tuple[int, ...]
    """The position in the text of each loop around the op, and then its own."""
    turns: isl.Set

    def shared_loops(self, other: Event) -> int:
        return sum(own == theirs for own, theirs in zip(self.path[:-1], other.path[:-1], strict=False))


@dataclass(frozen=True)
class Access(Event):
    buffer: SSAValue
    is_write: bool
    elements: isl.Map
    """From each turn to the subscripts that it touches, inside the buffer or not."""

    def by_outer(self, count: int) -> isl.Map:
        """`elements` by the first numbers of a turn alone."""
        return self.elements.project_out(IN, count, len(self.path) - count).coalesce()

    def written_before(self, writes: Sequence[Access], fixed: int) -> Iterator[isl.Map]:
        """From a turn to what `writes` have written by then, in turns with the same first `fixed` numbers."""
        for write in reversed(writes):
            if write.path[-1] < self.path[-1]:
                shared = 1 + self.shared_loops(write)
                yield write.by_outer(shared).add_dims(IN, len(self.path) - shared)
        for write in writes:
            for loop in range(fixed, 1 + self.shared_loops(write)):
                elements = write.by_outer(loop + 1)
                later = alike(isl.Map.lex_lt(elements.get_space().domain()), range(loop))
                yield elements.apply_domain(later).coalesce().add_dims(IN, len(self.path) - loop - 1)


def alike(pairs: isl.Map, positions: range) -> isl.Map:
    """The pairs of turns that agree at `positions`."""
    return reduce(lambda kept, position: kept.equate(IN, position, OUT, position), positions, pairs)


def _depth(block: Block) -> int:
    inner = ((op, each) for op in block.ops for region in op.regions for each in region.blocks)
    return max((isinstance(op, scf.ForOp) + _depth(each) for op, each in inner), default=0)


def dimensions(count: int) -> list[str]:
    return [str(position) for position in range(count)]


def box(shape: Sequence[int]) -> isl.Set:
    names = dimensions(len(shape))
    return Polyhedra().set(names, Domain.box(variables(names), map(Affine.of, shape)))


class Trace:
    """For a launch on so many cores. The number of a loop is its counter if its step is 1."""

    def __init__(self, kernel: func.FuncOp, cores: int) -> None:
        self.accesses: list[Access] = []
        self.events: dict[Operation, Event] = {}
        """Allocations, stages and barriers."""
        self._cores, self._position = cores, 0
        every = box([cores]).add_dims(DIM, _depth(kernel.body.block))
        self._space = isl.LocalSpace.from_space(every.get_space())
        self._integers: dict[SSAValue, isl.PwAff] = {}
        self._truths: dict[SSAValue, isl.Set] = {}
        self._run(kernel.body.blocks, (), every)

    def _run(self, blocks: Iterable[Block], loops: tuple[int, ...], turns: isl.Set) -> None:
        if turns.is_empty():
            return
        for op in (op for block in blocks for op in block.ops):
            self._position += 1
            path = (*loops, self._position)
            if isinstance(op, memory.AllocOp | memory.StageOp | memory.BarrierOp):
                own = turns.project_out(DIM, len(path), turns.dim(DIM) - len(path))
                self.events[op] = Event(op, path, own)
            if isinstance(op, scf.ForOp):
                self._run(op.body.blocks, path, self._loop(op, len(path), turns))
            elif isinstance(op, scf.IfOp):
                self._run(op.true_region.blocks, loops, turns.intersect(self._truths[op.cond]).coalesce())
                if op.false_region.blocks:
                    self._run(op.false_region.blocks, loops, turns.subtract(self._truths[op.cond]).coalesce())
            elif isinstance(op, memory.StageOp):
                self._run(op.body.blocks, loops, turns)
            elif isinstance(op, InstructionOp):
                self._instruction(op, path, turns)
            else:
                self._define(op, turns)

    def _constant(self, value: int) -> isl.PwAff:
        return isl.PwAff.from_aff(isl.Aff.val_on_domain(self._space, isl.Val(str(value))))

    def _dimension(self, position: int) -> isl.PwAff:
        return isl.PwAff.var_on_domain(self._space, DIM, position)

    def _loop(self, op: scf.ForOp, depth: int, turns: isl.Set) -> isl.Set:
        start, stop, step = (self._integers[value] for value in (op.lb, op.ub, op.step))
        number = self._dimension(depth)
        is_by_one = turns.is_subset(step.eq_set(self._constant(1)))
        counter = number if is_by_one else start.add(step.mul(number))
        self._integers[op.body.block.args[0]] = counter
        return turns.intersect(counter.ge_set(start)).intersect(counter.lt_set(stop)).coalesce()

    def _define(self, op: Operation, turns: isl.Set) -> None:
        integers, truths = self._integers, self._truths
        if isinstance(op, memory.CoreOp | memory.CoresOp):
            is_core = isinstance(op, memory.CoreOp)
            integers[op.result] = self._dimension(0) if is_core else self._constant(self._cores)
        elif isinstance(op, arith.ConstantOp) and (value := memory.known_integer(op.result)) is not None:
            integers[op.result] = self._constant(value)
            truths[op.result] = turns if value else turns.subtract(turns)
        elif isinstance(op, affine.ApplyOp):
            result = self._evaluated(op.map.data.results[0], [integers[each] for each in op.operands])
            integers[op.result] = result.gist(turns).coalesce()
        elif isinstance(op, arith.MinSIOp | arith.MaxSIOp):
            pick = isl.PwAff.min if isinstance(op, arith.MinSIOp) else isl.PwAff.max
            integers[op.result] = pick(integers[op.lhs], integers[op.rhs]).gist(turns).coalesce()
        elif isinstance(op, arith.CmpiOp):
            truths[op.result] = _COMPARISONS[op.predicate.value.data](integers[op.lhs], integers[op.rhs])
        elif isinstance(op, arith.AndIOp | arith.OrIOp):
            join = isl.Set.intersect if isinstance(op, arith.AndIOp) else isl.Set.union
            truths[op.result] = join(truths[op.lhs], truths[op.rhs]).coalesce()

    def _evaluated(self, expr: AffineExpr, operands: Sequence[isl.PwAff]) -> isl.PwAff:
        if isinstance(expr, AffineConstantExpr):
            return self._constant(expr.value)
        if isinstance(expr, AffineDimExpr):
            return operands[expr.position]
        assert isinstance(expr, AffineBinaryOpExpr)
        left, right = self._evaluated(expr.lhs, operands), self._evaluated(expr.rhs, operands)
        if expr.kind == AffineBinaryOpKind.Mod:
            return left.sub(left.div(right).floor().mul(right))
        if expr.kind == AffineBinaryOpKind.FloorDiv:
            return left.div(right).floor()
        return {AffineBinaryOpKind.Add: left.add, AffineBinaryOpKind.Mul: left.mul}[expr.kind](right)

    def _instruction(self, op: InstructionOp, path: tuple[int, ...], turns: isl.Set) -> None:
        """It counts as a write only where it gives a value to all that it touches, whatever was there."""
        spare = turns.dim(DIM) - len(path)

        def add(view: SSAValue, is_write: bool, when: isl.Set) -> None:
            positions = self._positions(view, when)
            if isinstance(op, isa.GatherOp) and view is op.data and not is_write:
                positions = self._gathered(op, positions)
            elements = self._elements(view, positions).project_out(IN, len(path), spare).coalesce()
            self.accesses.append(Access(op, path, elements.domain(), _buffer(view), is_write, elements))

        dst, *sources = (each for each in op.operands if isinstance(each.type, RefType))
        sums = [sources.pop(1)] if isinstance(op, isa.ActivationSumOp) else []
        for source in sources:
            add(source, False, turns)
        if isinstance(op, isa.MatmulOp):
            add(dst, False, turns.intersect(self._truths[op.accumulate]))
            turns = turns.subtract(self._truths[op.accumulate])
        elif isinstance(op, isa.CopyWhereOp):
            turns = self._all_true(self.accesses[-1]).add_dims(DIM, spare)
        for view in (dst, *sums):
            add(view, True, turns)

    def _all_true(self, predicate: Access) -> isl.Set:
        """The turns in which a predicate has been filled with ones, and not changed since."""
        turns, block = predicate.turns, predicate.op.parent
        assert block is not None
        for write in reversed(self._writes(predicate.buffer)):
            if not block.is_ancestor(write.op):
                break
            if isinstance(write.op, isa.FillOp) and write.op.parent is block:
                is_filled = memory.known_integer(write.op.value) == 1
                if is_filled and predicate.elements.is_subset(write.elements):
                    return turns
            turns = turns.subtract(write.by_outer(len(predicate.path)).domain())
        return turns.subtract(turns)

    def _writes(self, buffer: SSAValue) -> list[Access]:
        return [access for access in self.accesses if access.is_write and access.buffer is buffer]

    def _gathered(self, op: isa.GatherOp, positions: isl.Map) -> isl.Map:
        """The positions in its data that a gather takes. Unless an iota made its indices, they may be any."""
        shape, turns = ref(op.data).shape, positions.domain()
        iota, *others = [write.op for write in self._writes(_buffer(op.indices))] or [op]
        indices = isl.Map.from_domain_and_range(turns, box([2**32]))
        if isinstance(iota, isa.IotaOp) and not others and iota.parent is op.parent:
            across, *steps = iota.steps.get_values()
            rows = isl.Map.from_domain_and_range(turns, box(shape[2:]))
            if not across and positions.project_out(OUT, 0, 2).is_equal(rows):
                own = self._below(iota.counts, turns)
                indices = _lattice([self._integers[iota.offset]], [[step] for step in steps], own)
        partitions = positions.project_out(OUT, 1, len(shape) - 1)
        return partitions.flat_range_product(indices).apply_range(_flattening(shape, 1)[1])

    def _below(self, counts: Iterable[SSAValue], turns: isl.Set) -> isl.Map:
        below = isl.Map("{ [count] -> [k] : 0 <= k < count }")
        each = (isl.Map.from_pw_aff(self._integers[count]).apply_range(below).coalesce() for count in counts)
        return reduce(isl.Map.flat_range_product, each, isl.Map.from_domain(turns)).coalesce()

    def _positions(self, view: SSAValue, turns: isl.Set) -> isl.Map:
        """From each turn to the subscripts of the view itself."""
        op = view.owner
        if isinstance(op, memory.SliceOp):
            return self._below((count for _, count, _ in op.axes() if count), turns)
        if isinstance(op, memory.PatternOp):
            return self._below(op.counts, turns)
        return isl.Map.from_domain_and_range(turns, box(ref(view).shape))

    def _elements(self, view: SSAValue, positions: isl.Map) -> isl.Map:
        op = view.owner
        if isinstance(op, memory.SliceOp):
            starts, _, steps = zip(*op.axes(), strict=True)
            moves = [
                [step * (n == axis) for n in range(len(steps))] for axis, step in enumerate(steps) if step
            ]
            return _lattice([self._integers[start] for start in starts], moves, positions)
        return self._pattern(op, positions) if isinstance(op, memory.PatternOp) else positions

    def _pattern(self, op: memory.PatternOp, positions: isl.Map) -> isl.Map:
        """The offset and the strides are split by axis, since divisions of their sum are slow in isl."""
        shape, rest = ref(op.buffer).shape, self._integers[op.offset]
        rows, starts = _row_lengths(shape), []
        for row in rows:
            starts.append(rest.scale_down_val(row).floor().gist(positions.domain()).coalesce())
            rest = rest.sub(starts[-1].scale_val(row))
        # On chip only the first stride changes the partition: what runs past its end does not reach the next.
        fixed = int(ref(op.buffer).space != "hbm")
        moves = [[1] + [0] * (len(shape) - 1)] * fixed
        for stride in op.strides.get_values()[fixed:]:
            inner = (stride % outer // row for outer, row in pairwise(rows[fixed:]))
            moves.append([*[0] * fixed, stride // rows[fixed], *inner])
        elements = _lattice(starts, moves, positions)
        if elements.range().is_subset(box(shape)):
            return elements
        return reduce(isl.Map.apply_range, _flattening(shape, fixed), elements)


def _buffer(view: SSAValue) -> SSAValue:
    return view.owner.buffer if isinstance(view.owner, memory.SliceOp | memory.PatternOp) else view


def _row_lengths(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _flattening(shape: Sequence[int], fixed: int) -> tuple[isl.Map, isl.Map]:
    """Joins the axes after the first `fixed`, and splits them again. Only the outermost can then overflow."""
    names = dimensions(len(shape))
    flat = Affine.sum(zip(names[fixed:], _row_lengths(shape[fixed:]), strict=True))
    joined = Polyhedra().map(names, [*variables(names[:fixed]), flat])
    return joined, joined.intersect_domain(box(shape[fixed + 1 :]).insert_dims(DIM, 0, fixed + 1)).reverse()


def _lattice(starts: Sequence[isl.PwAff], moves: Sequence[Sequence[int]], positions: isl.Map) -> isl.Map:
    """From each turn to `starts` plus each of `moves` times its subscript in `positions`."""
    names = dimensions(len(moves))
    forms = (Affine.sum(zip(names, column, strict=True)) for column in zip(*moves, strict=True))
    origin = reduce(isl.Map.flat_range_product, map(isl.Map.from_pw_aff, starts))
    return positions.apply_range(Polyhedra().map(names, forms)).sum(origin)
