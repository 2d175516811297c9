"""The assignments of one time step. Those on the same line of points share a loop, and so their loads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.instances import Instance
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.narrowing import NARROW
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.structure import always_evaluated, branches_little, steers_linearly
from sure_ir.targets.cpu.methods.tile import Tile
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, shuffle
from sure_ir.targets.loops.builder import Values

_INDEX = "along%"
_VECTORS_FOR_THREADS = 2**14
"""A line this long is better cut into tasks."""


def build_step(machine: Machine, assignments: Sequence[Definition]) -> None:
    """The same as each in turn. The points of each must be independent."""
    runs: list[list[Definition]] = []
    for assignment in assignments:
        line = _on_a_line(machine, assignment)
        # What runs only at other steps, as a first row does, stands in no one's way.
        last = next((run for run in reversed(runs) if line and _run_together(machine, run[0], line)), None)
        if line and last and last[0].indices == line.indices and _can_share(machine, last, line):
            last.append(_forwarded(last, line))
        else:
            runs.append([line or assignment])
    for run in runs:
        if run[0].indices == (_INDEX,):
            _build_shared(machine, run)
        else:
            build_independent(machine, run[0])


def _run_together(machine: Machine, *assignments: Definition) -> bool:
    one, other = (Region(machine, own.indices, own.domain).shadow([]) for own in assignments)
    return not Region(machine, (), one & other).is_empty


def _on_a_line(machine: Machine, assignment: Definition) -> Definition | None:
    """The assignment over `_INDEX`, if it is plain vector code along its one index."""
    if len(assignment.indices) != 1 or len(assignment.domain.pieces) != 1:
        return None
    (name,), body = assignment.indices, assignment.body
    is_plain = (
        all(
            c.value.is_linear and not c.is_equality
            for c in assignment.domain.constraints()
            if name in c.value.names
        )
        and transfers.stride_of(assignment.subscripts, name) == 1
        and not any(isinstance(node, ex.Reduce) for node in ex.walk(body))
        and steers_linearly(body, name)
        and branches_little(body, name)
    )
    if not is_plain:
        return None
    region, width = Region(machine, [name], assignment.domain), machine.lanes_for(body)
    length = region.span(name) or width
    is_shared = not machine.is_threaded and length > _VECTORS_FOR_THREADS * width
    if region.is_empty or length < width or is_shared:
        return None
    return replace(assignment.substitute({name: Affine.of(_INDEX)}), indices=(_INDEX,))


def _can_share(machine: Machine, run: Sequence[Definition], new: Definition) -> bool:
    """Whether all can be computed at a point before any is stored there."""
    polyhedra = machine.polyhedra((new.domain.names | run[0].domain.names) - {_INDEX})
    one, other = (polyhedra.set(new.indices, d.domain) for d in (run[0], new))
    return (
        polyhedra.is_subset(one, other)
        and polyhedra.is_subset(other, one)
        and all(earlier.target != new.target for earlier in run)
        and all(
            read.indices == writer.subscripts or _is_another_row(machine, read, writer)
            for earlier in run
            for reader, writer in ((earlier, new), (new, earlier))
            for read in ex.reads(reader.body)
            if read.source == writer.target
        )
    )


def _is_another_row(machine: Machine, read: ex.Read, writer: Definition) -> bool:
    array = machine.arrays[read.source]
    for position, (form, written) in enumerate(zip(read.indices[:-1], writer.subscripts, strict=False)):
        distance, extent = form - written, array.extents[position]
        if position in array.wrapped:
            distance = distance % extent.constant if extent.is_constant else Affine()
        if distance.is_constant and distance.constant:
            return True
    return False


def _forwarded(run: Sequence[Definition], new: Definition) -> Definition:
    """With the values that `run` computes at the same point in the place of their cells."""
    values = {(earlier.target, earlier.subscripts): earlier.body for earlier in run}

    def forward(node: ex.Expr) -> ex.Expr:
        return values.get((node.source, node.indices), node) if isinstance(node, ex.Read) else node

    return replace(new, body=ex.rewrite(new.body, forward))


def _width(machine: Machine, run: Sequence[Definition]) -> int:
    """Narrow variables fill a register, though what they are computed from may then take two."""
    if all(assignment.body.type == NARROW for assignment in run):
        return machine.target.vector_bytes // ex.ELEMENT_BYTES[NARROW]
    return machine.lanes_for(*(assignment.body for assignment in run))


class _Lines:
    """Where a vector is a whole cache line, any other load straddles two. So neighbours come by shuffles.

    The loop loads each line once, and carries it to the next iterations that need it.
    """

    def __init__(self, machine: Machine, run: Sequence[Definition], width: int) -> None:
        self._machine, self._width, self._stored = machine, width, run[0].subscripts[-1]
        rows: dict[tuple[str, Forms], dict[ex.Expr, int]] = {}
        for read in (
            node
            for own in run
            for node in always_evaluated(own.body)
            if isinstance(node, ex.Read) and node.indices
        ):
            offset, length = read.indices[-1] - self._stored, machine.arrays[read.source].extents[-1]
            is_line = (
                width * ex.ELEMENT_BYTES[read.type]
                == machine.target.line_bytes
                == machine.target.vector_bytes
            )
            is_whole = length % width == Affine() and transfers.stride_of(read.indices, _INDEX) == 1
            if is_line and is_whole and offset.is_constant and abs(offset.constant) <= width:
                rows.setdefault((read.source, read.indices[:-1]), {})[read] = offset.constant
        self._rows = {row: offsets for row, offsets in rows.items() if len(offsets) > 1}

    def _numbers(self, offsets: Mapping[ex.Expr, int]) -> range:
        return range(min(offsets.values()) // self._width, -(-max(offsets.values()) // self._width) + 1)

    def _load(self, row: tuple[str, Forms], first: Affine, number: int) -> SSAValue:
        at = {_INDEX: first + number * self._width + Affine.of(LANE)}
        cell = (*row[1], self._stored.substitute(at))
        return transfers.load(self._machine, self._machine.arrays[row[0]], cell, Lanes(self._width))

    def initial(self, first: Affine) -> list[SSAValue]:
        return [
            self._load(row, first, n)
            for row, offsets in self._rows.items()
            for n in self._numbers(offsets)[:-1]
        ]

    def advance(self, first: Affine, carried: Values) -> tuple[dict[ex.Expr, SSAValue], list[SSAValue]]:
        """The vector of each read at `first`, and the lines to carry on."""
        loaded, kept, earlier = {}, [], iter(carried)
        for row, offsets in self._rows.items():
            *numbers, newest = self._numbers(offsets)
            lines = {number: next(earlier) for number in numbers} | {newest: self._load(row, first, newest)}
            for read, offset in offsets.items():
                number, shift = divmod(offset, self._width)
                picks = range(shift, shift + self._width)
                loaded[read] = (
                    shuffle(self._machine, lines[number], lines[number + 1], picks)
                    if shift
                    else lines[number]
                )
            kept += list(lines.values())[1:]
        return loaded, kept


def _build_shared(machine: Machine, run: Sequence[Definition]) -> None:
    machine.location = run[0].location
    region, width = Region(machine, [_INDEX], run[0].domain), _width(machine, run)
    whole, lines = Lanes(width), _Lines(machine, run, width)
    nodes = sum(not isinstance(node, ex.Const) for node in ex.walk(*(own.body for own in run)))
    unroll = next((count for count in (4, 2) if count * nodes <= machine.target.unrolled_nodes), 1)

    def compute(first: Affine, lanes: Lanes, loaded: Mapping[ex.Expr, SSAValue] = {}) -> list[SSAValue]:
        names = {read: ex.Accumulator(f"load {number}", type=read.type) for number, read in enumerate(loaded)}
        instance = Instance(
            {_INDEX: first + Affine.of(LANE)}, {names[read].free_name: v for read, v in loaded.items()}
        )
        tile = Tile(machine, [instance], lanes)
        return [tile.value(ex.rewrite(own.body, lambda node: names.get(node, node)), instance) for own in run]

    def store(values: Sequence[SSAValue], first: Affine, lanes: Lanes) -> None:
        for value, assignment in zip(values, run, strict=True):
            cell = Instance({_INDEX: first + Affine.of(LANE)}).at(assignment.subscripts)
            transfers.store(machine, value, machine.arrays[assignment.target], cell, lanes)

    def build() -> None:
        span = region.bounds(_INDEX)
        first, stop = machine.greatest(span.starts), machine.least(span.stops)

        def middle(start: Affine) -> None:
            name, initial = machine.fresh("along"), lines.initial(start)
            with machine.loop(name, [start], [stop - width], width, initial, unroll) as carried:
                neighbours, carried.values = lines.advance(index := Affine.of(name), carried.values)
                store(compute(index, whole, neighbours), index, whole)

        def long() -> None:
            # The ends overlap the aligned vectors between them. They are computed from the same old values.
            ends = [(compute(end, whole), end) for end in (first, stop - width)]
            cell = run[0].subscripts[-1].substitute({_INDEX: first})
            start = first + width - cell % width
            machine.when(Domain.where(Constraint(stop - width - 1 - start)), lambda: middle(start))
            for values, end in ends:
                store(values, end, whole)

        def short() -> None:
            lanes = Lanes(width, stops=(stop - first,))
            store(compute(first, lanes), first, lanes)

        if (length := stop - first).is_constant:
            (long if length.constant >= width else short)()
        else:
            machine.when(Domain.where(Constraint(length - width)), long, short)

    machine.when(region.shadow([]), build)
