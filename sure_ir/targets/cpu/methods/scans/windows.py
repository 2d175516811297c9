"""Transposed copies of the part of an array that a strip of rows uses in a chunk of steps.

The lanes of a strip lie in different rows of the array. In a window they lie side by side.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.scans.registers import Statement
from sure_ir.targets.cpu.methods.scans.scope import ROW, STEP
from sure_ir.targets.cpu.methods.transfers import stride_of
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, transposed


@dataclass(frozen=True)
class Window:
    """Holds `array[subscripts]` at `[STEP - origin][ROW - the strip's first]` of the array `copy`."""

    array: str
    subscripts: Forms
    domain: Domain
    """The convex set of `ROW` and `STEP` that may be copied."""
    copy: str
    low: int = 0
    high: int = 0
    """How far from the step itself it is read."""
    is_output: bool = False


def crosses_rows(subscripts: Forms, row: str, step: str) -> bool:
    """Whether the lanes lie in different rows of an array, and the steps run along those."""
    return (
        any(row in form.names for form in subscripts[:-1])
        and all(form.is_linear for form in subscripts)
        and stride_of(subscripts, step) in (1, -1)
    )


class Windows:
    """The windows of one scan, for the strip of `size` rows from `first`, in blocks of `width`."""

    def __init__(self, machine: Machine, first: Affine, size: int, width: int, chunk: int) -> None:
        self._machine, self._first, self._size, self._width, self._chunk = machine, first, size, width, chunk
        self._arrays = ExitStack()
        self.inputs: list[Window] = []
        self.outputs: list[Window] = []

    @contextmanager
    def serving(self, statements: Sequence[Statement], start: Affine) -> Iterator[list[Statement]]:
        """Gives the statements as they run in the chunk of steps from `start`."""
        # An array that holds a step's inner points is read again within the chunk.
        changing = {s.assignment.target for s in statements if s.is_stored and not s.register}
        with self._arrays:
            reads = self._reads(statements, changing, start) | self._tables(statements, changing)
            bodies = (ex.rewrite(s.assignment.body, lambda node: reads.get(node, node)) for s in statements)
            yield [
                self._writing(replace(s, assignment=replace(s.assignment, body=body)), start)
                for s, body in zip(statements, bodies, strict=True)
            ]

    def _tables(self, statements: Sequence[Statement], changing: Collection[str]) -> dict[ex.Expr, ex.Expr]:
        """Rows that every step reads again, such as coefficients, are transposed whole and at once."""
        rewritten: dict[ex.Expr, ex.Expr] = {}
        for assignment in (statement.assignment for statement in statements):
            axes = (node.axis for node in ex.walk(assignment.body) if isinstance(node, ex.Reduce))
            inner = {*assignment.indices, *axes} - {ROW}
            for read in (r for r in ex.reads(assignment.body) if r.indices and r.source not in changing):
                *leading, last = read.indices
                row, array = (*leading, Affine.of(STEP)), self._machine.arrays[read.source]
                is_table = last.names and last.names <= inner and crosses_rows(row, ROW, STEP)
                if (
                    is_table
                    and read not in rewritten
                    and all(f.names <= assignment.body.names - inner | {ROW} for f in leading)
                ):
                    length = (array.extents[-1] + self._width - 1) // self._width * self._width
                    copy = self._arrays.enter_context(
                        self._machine.scratch("table", array.element, (length, Affine.of(self._size)))
                    )
                    window = Window(read.source, row, self._bounds(read.source, row), copy)
                    self.move(window, Affine(), Range(STEP, (Affine(),), (array.extents[-1],)))
                    rewritten[read] = replace(read, source=copy, indices=(last, Affine.of(ROW) - self._first))
        return rewritten

    def _reads(
        self, statements: Sequence[Statement], changing: Collection[str], start: Affine
    ) -> dict[ex.Expr, ex.Expr]:
        shifts: dict[tuple[str, Forms], dict[ex.Read, int]] = {}
        for assignment in (statement.assignment for statement in statements):
            outer = assignment.body.names - set(assignment.indices) | {ROW}
            for read in ex.reads(assignment.body):
                if (
                    read.names <= outer
                    and read.source not in changing
                    and crosses_rows(read.indices, ROW, STEP)
                ):
                    *leading, last = read.indices
                    key = read.source, (*leading, last - last.constant)
                    shifts.setdefault(key, {})[read] = last.constant * last.coefficient(STEP)
        rewritten: dict[ex.Expr, ex.Expr] = {}
        for (source, subscripts), reads in shifts.items():
            for near in _clusters(reads, self._chunk):
                low, high = min(near.values()), max(near.values())
                copy = self._new_copy(source, low, high)
                self.inputs.append(
                    Window(source, subscripts, self._bounds(source, subscripts), copy, low, high)
                )
                for read, shift in near.items():
                    rewritten[read] = replace(read, source=copy, indices=self._cell(start, shift, low))
        return rewritten

    def _writing(self, statement: Statement, start: Affine) -> Statement:
        own = statement.assignment
        is_thin = any(c.is_equality for c in own.domain.constraints())
        is_plain = len(own.domain.pieces) == 1 and all(c.value.is_linear for c in own.domain.constraints())
        if (
            not statement.is_stored
            or own.indices != (ROW,)
            or is_thin
            or not is_plain
            or not crosses_rows(own.subscripts, ROW, STEP)
        ):
            return statement
        self.outputs.append(
            Window(
                own.target,
                own.subscripts,
                own.domain,
                copy := self._new_copy(own.target, 0, 0),
                is_output=True,
            )
        )
        return replace(
            statement,
            assignment=replace(own, target=copy, subscripts=self._cell(start, 0, 0)),
            fills_lanes=True,
        )

    def _bounds(self, source: str, subscripts: Forms) -> Domain:
        array = self._machine.arrays[source]
        ends = (
            n - 1 - form
            for p, (form, n) in enumerate(zip(subscripts, array.extents, strict=True))
            if p not in array.wrapped
        )
        return Domain.where(*map(Constraint, (*subscripts, *ends)))

    def _origin(self, start: Affine, low: int) -> Affine:
        return start + low // self._width * self._width

    def _cell(self, start: Affine, shift: int, low: int) -> Forms:
        return Affine.of(STEP) + shift - self._origin(start, low), Affine.of(ROW) - self._first

    def _new_copy(self, array: str, low: int, high: int) -> str:
        blocks = -(-(self._chunk + high) // self._width) - low // self._width
        extents = Affine.of(blocks * self._width), Affine.of(self._size)
        return self._arrays.enter_context(
            self._machine.scratch("window", self._machine.arrays[array].element, extents)
        )

    def move(self, window: Window, start: Affine, steps: Range) -> None:
        """Fill an input window, or empty an output window, for `steps` of the chunk from `start`."""
        machine, width, origin = self._machine, self._width, self._origin(start, window.low)
        if window.is_output:
            window = replace(window, domain=window.domain & Domain.where(*steps.constraints))
        first = origin + (machine.greatest(steps.starts) + window.low - origin) // width * width
        with (
            machine.each("rows", [self._first], [self._first + self._size], width) as row,
            machine.each(
                "column", [first, origin], [stop + window.high for stop in steps.stops], width
            ) as column,
        ):
            self._block(window, row, column, origin)

    def _block(self, window: Window, row: Affine, column: Affine, origin: Affine) -> None:
        machine, width = self._machine, self._width
        array, copy = machine.arrays[window.array], machine.arrays[window.copy]
        cell = Affine.of(STEP) - origin, Affine.of(ROW) - self._first
        sides = [side for c in window.domain.constraints() for side in c.inequalities()]
        last_rows = [s for s in sides if s.coefficient(ROW) == -1 and STEP not in s.names]
        corner = {ROW: row, STEP: column}
        is_whole = Domain.where(
            *(Constraint(side if side in last_rows else _least(side, width)) for side in sides)
        ).substitute(corner)
        columns = range(width)[:: window.subscripts[-1].coefficient(STEP)]
        along = column + columns[0] + Affine.of(LANE) * columns.step

        def at(forms: Forms, row: Affine, step: Affine) -> Forms:
            return tuple(form.substitute({ROW: row, STEP: step}) for form in forms)

        def whole() -> None:
            # Lanes past the last row use that row. They store first, so that its own lane has the last word.
            ends = [side.substitute({ROW: Affine()}) for side in last_rows]
            rows = [at(window.subscripts, machine.least([row + lane, *ends]), along) for lane in range(width)]
            lines = [at(cell, row + Affine.of(LANE), column + step) for step in columns]
            if not window.is_output:
                vectors = transposed(
                    machine, [transfers.load(machine, array, forms, Lanes(width)) for forms in rows]
                )
                for vector, forms in zip(vectors, lines, strict=True):
                    transfers.store(machine, vector, copy, forms, Lanes(width))
                return
            vectors = transposed(
                machine, [transfers.load(machine, copy, forms, Lanes(width)) for forms in lines]
            )
            for vector, forms in reversed(list(zip(vectors, rows, strict=True))):
                transfers.store(machine, vector, array, forms, Lanes(width))

        def ragged() -> None:
            block = Domain.box([Affine.of(ROW) - row, Affine.of(STEP) - column], [Affine.of(width)] * 2)
            region = Region(machine, (ROW, STEP), window.domain & block)
            rows, steps = ranges = region.ranges((ROW, STEP))
            guard = region.guard(ranges)
            with machine.each("row", rows.starts, rows.stops) as one:
                steps = steps.at({ROW: one})
                with machine.each("step", steps.starts, steps.stops) as step:
                    ends = [(array, at(window.subscripts, one, step)), (copy, at(cell, one, step))]
                    source, target = ends[::-1] if window.is_output else ends
                    machine.when(
                        guard.substitute({ROW: one, STEP: step}),
                        lambda: transfers.store(
                            machine, transfers.load(machine, *source, None), *target, None
                        ),
                    )

        machine.when(is_whole, whole, ragged)


def _least(side: Affine, width: int) -> Affine:
    """Its least value over a block, in terms of the block's corner."""
    return side + sum(min(0, side.coefficient(name)) * (width - 1) for name in (ROW, STEP))


def _clusters(shifts: dict[ex.Read, int], gap: int) -> list[dict[ex.Read, int]]:
    """The reads in groups, with more than `gap` steps between one group and the next."""
    groups: list[dict[ex.Read, int]] = []
    for read in sorted(shifts, key=shifts.__getitem__):
        if not groups or shifts[read] - max(groups[-1].values()) > gap:
            groups.append({})
        groups[-1][read] = shifts[read]
    return groups
