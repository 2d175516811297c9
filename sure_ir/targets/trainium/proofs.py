"""Proves a built kernel: its storage, its coverage and its order, on one core and on two.

An *element* has the subscripts of the equations, and a *cell* is where a buffer in HBM keeps one. They differ
where the indices do not start at 0, and where a sweep keeps only its last turns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import combinations_with_replacement, product

import islpy as isl
from xdsl.ir import Operation, SSAValue

from sure_ir import limits
from sure_ir.analysis.dependences import without_identity
from sure_ir.analysis.sets import DIM, IN, Polyhedra, bounded
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile import memory
from sure_ir.dialects.tile.base import ref
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.kernel import Kernel
from sure_ir.targets.trainium.needs import read_by, written_by
from sure_ir.targets.trainium.parts import written_points
from sure_ir.targets.trainium.trace import Access, Event, Trace, alike, box, dimensions
from sure_ir.targets.trainium.transfers import Memory

Duties = dict[Operation, dict[str, isl.Map]]
"""For each `tile.stage` and buffer: from the turns of the sweeps around it to elements."""


def prove_kernel(kernel: Kernel) -> None:
    """Raises a `SureError` for the first fault."""
    # The ops check that the buffers in scope fit on the chip.
    kernel.function.verify()
    operations = limits.SOLVER_OPERATIONS + limits.SOLVER_OPERATIONS_EACH * len(kernel.tasks)
    for cores in (1, 2):
        with bounded("verify the kernel of", kernel.program.location, operations):
            for fault in _Launch(kernel, cores).faults():
                raise fault


def _cells(kept: Memory) -> isl.Map:
    """From the elements that a buffer has room for to their cells."""
    names = dimensions(len(kept.shape) or 1)
    point = variables(names[: len(kept.shape)])
    inside = kept.limits(point) or [Affine.of(names[0]), -Affine.of(names[0])]
    return Polyhedra().map(names, kept.place(point).subscripts, where(inside))


def _joined(maps: Iterable[tuple[str, isl.Map]]) -> dict[str, isl.Map]:
    joined: dict[str, isl.Map] = {}
    for name, each in maps:
        joined[name] = joined[name].union(each).coalesce() if name in joined else each
    return joined


def _repeated(accesses: Iterable[Access], same: range) -> Iterator[tuple[Access, isl.Set]]:
    """What is touched twice, in turns that have the same numbers at those positions."""
    for first, second in combinations_with_replacement(accesses, 2):
        pairs = alike(first.elements.apply_range(second.elements.reverse()), same)
        if not (pairs := without_identity(pairs) if first is second else pairs).is_empty():
            both = pairs.domain_map().apply_range(first.elements)
            yield second, both.intersect(pairs.range_map().apply_range(second.elements)).range()


class _Launch:
    def __init__(self, kernel: Kernel, cores: int) -> None:
        self._kernel, self._cores, self._trace = kernel, cores, Trace(kernel.function, cores)
        self._names = {each.buffer: name for name, each in kernel.memories.items()}
        self._cells = {name: _cells(each) for name, each in kernel.memories.items()}
        self._stages = [event for op, event in self._trace.events.items() if isinstance(op, memory.StageOp)]
        self._barriers = [e for op, e in self._trace.events.items() if isinstance(op, memory.BarrierOp)]
        self._depth = max((len(event.path) for event in (*self._stages, *self._barriers)), default=1)
        self._on_chip = defaultdict[SSAValue, list[Access]](list)
        self._transfers = defaultdict[tuple[Operation, str, bool], list[Access]](list)
        for access in self._trace.accesses:
            if access.buffer in self._names:
                key = _stage_of(access.op), self._names[access.buffer], access.is_write
                self._transfers[key].append(access)
            else:
                self._on_chip[access.buffer].append(access)
        self._writes: Duties = {}
        self._reads: Duties = {}
        for op, task in kernel.tasks.items():
            roots = (*task.part.beside, task.part)
            self._writes[op] = _joined((root.target, written_by(root)) for root in roots)
            for name in (task.part.moments or ())[1:]:
                self._writes[op][name] = isl.Map.from_range(self._cells[name].domain())
            self._reads[op] = _joined(each for root in roots for each in read_by(root))

    def faults(self) -> Iterator[SureError]:
        for access in self._trace.accesses:
            shape, verb = ref(access.buffer).shape, "writes" if access.is_write else "reads"
            problem = f"{access.op.name} {verb} {{}}, outside its {' x '.join(map(str, shape))} elements"
            outside = access.elements.range().subtract(box(shape))
            yield from self._unless_empty(access.op, problem, self._label(access.buffer), outside)
        for stage, name in product(self._kernel.tasks, self._cells):
            yield from self._store_faults(stage, name)
            yield from self._load_faults(stage, name)
        yield from self._omissions()
        for buffer in self._on_chip:
            yield from self._tile_faults(buffer)
        for name in self._cells:
            yield from self._stale_loads(name)
        yield from self._races() if self._cores > 1 else ()

    def _unless_empty(self, op: Operation, problem: str, name: str, points: isl.Set) -> Iterator[SureError]:
        """A fault, with one of `points` in place of the braces of `problem`."""
        if not points.is_empty():
            yield self._fault(
                op, problem.format(name + "".join(f"[{n}]" for n in Polyhedra().sample(points)[0]))
            )

    def _fault(self, op: Operation, problem: str) -> SureError:
        task, launch = self._kernel.tasks.get(_stage_of(op)), " on two cores" * (self._cores > 1)
        subject = f"the method '{task.decision.method.name}'" if task else "the kernel"
        hint = "this is a fault of the compiler" + "; name another method for this stage" * bool(task)
        return SureError(f"{subject} is wrong here{launch}: {problem}", location_of(op), hint)

    def _label(self, buffer: SSAValue) -> str:
        return buffer.owner.label.data if isinstance(buffer.owner, memory.AllocOp) else self._names[buffer]

    def _not_moved(self, stage: Operation, name: str, is_write: bool, wanted: isl.Map) -> isl.Set:
        """The elements whose cells no core stores, or loads, in the turn that wants them."""
        missed = wanted.apply_range(self._cells[name])
        for access in self._transfers[stage, name, is_write]:
            missed = missed.subtract(self._in_stage(access).project_out(IN, 0, 1).coalesce())
        return wanted.intersect(missed.apply_range(self._cells[name].reverse())).range()

    def _in_stage(self, access: Access) -> isl.Map:
        return access.by_outer(len(self._trace.events[_stage_of(access.op)].path))

    def _store_faults(self, stage: Operation, name: str) -> Iterator[SureError]:
        """At each turn of its sweeps, a part stores all of its elements, no others, and each once."""
        stores, cells, wanted = (
            self._transfers[stage, name, True],
            self._cells[name],
            self._writes[stage].get(name),
        )
        if wanted is not None:
            missed = wanted.range().subtract(cells.domain()).union(self._not_moved(stage, name, True, wanted))
            yield from self._unless_empty(stage, "it never stores {}", name, missed)
        for store in stores:
            extra = self._in_stage(store).project_out(IN, 0, 1)
            extra = extra if wanted is None else extra.subtract(wanted.apply_range(cells))
            problem = "it stores {}, which it does not define"
            yield from self._unless_empty(store.op, problem, name, extra.range().apply(cells.reverse()))
        for store, twice in (
            _repeated(stores, range(1, len(self._trace.events[stage].path))) if stores else ()
        ):
            yield from self._unless_empty(store.op, "it stores {} twice", name, twice.apply(cells.reverse()))

    def _load_faults(self, stage: Operation, name: str) -> Iterator[SureError]:
        """It loads all that it reads, before its own stores replace that."""
        if (wanted := self._reads[stage].get(name)) is None:
            return
        yield from self._unless_empty(
            stage, "it never loads {}", name, self._not_moved(stage, name, False, wanted)
        )
        cells, count = self._cells[name], 1 + wanted.dim(IN)
        for load in self._transfers[stage, name, False]:
            needed = wanted.apply_range(cells).insert_dims(IN, 0, 1).add_dims(IN, len(load.path) - count)
            for stored in load.written_before(self._transfers[stage, name, True], count):
                late = stored.intersect(load.elements).intersect(needed).range().apply(cells.reverse())
                yield from self._unless_empty(load.op, "it loads {} after it has overwritten it", name, late)

    def _omissions(self) -> Iterator[SureError]:
        """Between them the parts store the outputs whole, and all that the stages define in HBM."""
        program, stored = self._kernel.program, self._kernel.memories
        wanted = [(tensor.name, self._cells[tensor.name].domain()) for tensor in program.outputs]
        for definition in (each for stage in program.stages for each in stage.system.of_kind("output")):
            if definition.target in stored:
                points = written_points(definition).range()
                wanted.append(
                    (definition.target, points if points.dim(DIM) else points.flat_product(box([1])))
                )
        for name, missed in wanted:
            for writes in (writes for writes in self._writes.values() if name in writes):
                missed = missed.subtract(writes[name].range())
            yield from self._unless_empty(self._kernel.function, "nothing stores {}", name, missed)

    def _tile_faults(self, buffer: SSAValue) -> Iterator[SureError]:
        """A buffer on chip is new in each turn of the loops around its allocation."""
        assert isinstance(buffer.owner, memory.AllocOp)
        name, fixed = self._label(buffer), len(self._trace.events[buffer.owner].path)
        writes = [access for access in self._on_chip[buffer] if access.is_write]
        for read in (access for access in self._on_chip[buffer] if not access.is_write):
            missed = read.elements
            for written in read.written_before(writes, fixed):
                if (missed := missed.subtract(written)).is_empty():
                    break
            problem = f"{read.op.name} reads {{}}, which nothing has written"
            yield from self._unless_empty(read.op, problem, name, missed.range())
        starts = (write for write in writes if isinstance(write.op, isa.MatmulOp))
        for start, twice in _repeated(starts, range(fixed)):
            yield from self._unless_empty(start.op, "the sum in {} starts again and loses terms", name, twice)

    def _time(self, event: Event) -> isl.Map:
        """From the numbers of the loops around a stage or a barrier to a point. Later ones are greater."""
        names = dimensions(len(event.path) - 1)
        pairs = zip(map(Affine.of, event.path), [*variables(names), Affine()], strict=True)
        forms = [form for pair in pairs for form in pair]
        return Polyhedra().map(names, forms + [Affine()] * (2 * self._depth - len(forms)))

    def _stale_loads(self, name: str) -> Iterator[SureError]:
        """The last store to the cell of an element, before a part reads it, is a store of that element."""
        cells, defined, stored = self._cells[name], list[isl.Map](), list[isl.Map]()
        for stage in self._stages:
            if (written := self._writes.get(stage.op, {}).get(name)) is not None:
                defined.append(written.apply_domain(self._time(stage)))
                stored.append(defined[-1].apply_range(cells))
            else:
                clearing = (self._in_stage(store) for store in self._transfers[stage.op, name, True])
                stored += (each.project_out(IN, 0, 1).apply_domain(self._time(stage)) for each in clearing)
        if not defined:
            return
        writers, storers = (reduce(isl.Map.union, each).reverse() for each in (defined, stored))
        for stage in (stage for stage in self._stages if name in self._reads.get(stage.op, ())):
            # A part that fills the box around its domain may read there what nothing defines.
            reads = (
                self._reads[stage.op][name].apply_domain(self._time(stage)).intersect_range(writers.domain())
            )
            earlier = reads.domain_map().apply_range(isl.Map.lex_gt(reads.get_space().domain()))
            sources = reads.range_map().apply_range(writers).intersect(earlier)
            early = reads.subtract(sources.domain().unwrap()).range()
            yield from self._unless_empty(stage.op, "it loads {} before that is stored", name, early)
            last = reads.range_map().apply_range(cells).apply_range(storers).intersect(earlier).lexmax()
            lost = last.subtract(sources).domain().unwrap().range()
            yield from self._unless_empty(stage.op, "it loads {} after that is overwritten", name, lost)

    def _races(self) -> Iterator[SureError]:
        """Between a store and any use of its cell by the other core lies a barrier on that buffer."""
        times = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, 2 * self._depth)
        later, ordered = isl.Map.lex_lt(times), dict[str, isl.Map]()
        for barrier in self._barriers:
            name = self._names[barrier.op.operands[0]]
            first, second = (barrier.turns.fix_val(DIM, 0, core).project_out(DIM, 0, 1) for core in (0, 1))
            if not first.is_equal(second):
                yield self._fault(barrier.op, f"only one core reaches a barrier on {name}")
            across = later.intersect_range(first.apply(self._time(barrier))).apply_range(later)
            ordered[name] = across.union(across.reverse()).union(ordered.get(name, across))
        for name in (name for name in self._cells if any(name in each for each in self._writes.values())):
            uses = [access for key, each in self._transfers.items() if key[1] == name for access in each]
            timed = [(access, self._timed(access, 0), self._timed(access, 1)) for access in uses]
            for (one, own, _), (other, _, theirs) in product(timed, repeat=2):
                if not (one.is_write or other.is_write):
                    continue
                pairs = own.apply_range(theirs.reverse())
                pairs = pairs.subtract(ordered[name]) if name in ordered else pairs
                if not pairs.is_empty():
                    both = (
                        pairs.domain_map().apply_range(own).intersect(pairs.range_map().apply_range(theirs))
                    )
                    verbs = ["stores" if access.is_write else "loads" for access in (one, other)]
                    problem = f"core 0 {verbs[0]} {{}} and core 1 {verbs[1]} it, with no barrier between"
                    culprit = max(one, other, key=lambda access: access.path[-1]).op
                    yield from self._unless_empty(
                        culprit, problem, name, both.range().apply(self._cells[name].reverse())
                    )

    def _timed(self, access: Access, core: int) -> isl.Map:
        own = self._in_stage(access).fix_val(IN, 0, core).project_out(IN, 0, 1)
        return own.apply_domain(self._time(self._trace.events[_stage_of(access.op)]))


def _stage_of(op: Operation) -> Operation:
    parent = op.parent_op()
    return op if isinstance(op, memory.StageOp) or parent is None else _stage_of(parent)
