"""A fixed array of cells, as plain data.

All cells run through the same *slots*, one for each value of the counters, and each lags its neighbour by the
skew. In a slot a cell handles one point of the system. Forms and conditions are over the coordinates of the
cell and the counters.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod

from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine, Conjunction, Domain

Cell = tuple[int, ...]
Interval = tuple[int, int]
MOST_CELLS = 2**14
"""Each is listed, in a design's streams and in its Verilog."""


def bits_of(scalar: str) -> int:
    """A scalar type is a float's name, or `si` or `ui` and a width."""
    return int(scalar.lstrip("bfsui"))


def is_integer(scalar: str) -> bool:
    return scalar[1] == "i"


def scalar_for(least: int, greatest: int) -> str:
    """The narrowest integer type that holds both."""
    if least >= 0:
        return f"ui{max(1, greatest.bit_length())}"
    return f"si{1 + max((~least).bit_length(), max(0, greatest).bit_length())}"


def scalar_of(element: str) -> str:
    """The type of a tensor's elements on a stream."""
    return {"u8": "ui8", "i1": "ui1"}.get(element, f"s{element}" if element[0] == "i" else element)


def interval_of(form: Affine, extents: Mapping[str, int]) -> Interval:
    """Bounds on `form` when each name runs from 0 up to its extent."""
    least = greatest = form.constant
    for atom, factor in form.terms:
        if isinstance(atom, str):
            ends = 0, extents[atom] - 1
        elif atom.remainder:
            ends = 0, atom.divisor - 1
        else:
            low, high = interval_of(atom.numerator, extents)
            ends = low // atom.divisor, high // atom.divisor
        least += min(end * factor for end in ends)
        greatest += max(end * factor for end in ends)
    return least, greatest


@dataclass(frozen=True)
class Conveyor:
    """Shift registers between the cells and one edge, with a register in each cell that they pass."""

    axis: int | None
    """None if each cell is on an edge, and has a stream of its own."""
    from_last: bool = False
    """Whether the edge is beside the last cell of the axis, and not the first."""
    chains: int = 1
    """How many run side by side. The cells of a line take them in turn."""


@dataclass(frozen=True)
class Transfer:
    """In each slot of `where`, a cell takes or gives the `element` of `tensor`."""

    tensor: str
    element: tuple[Affine, ...]
    where: Domain
    cells: Domain
    """Those that have such a slot."""
    conveyor: Conveyor
    words: int


@dataclass(frozen=True, eq=False)
class Node:
    """A signal of a cell. It holds its value for a slot `at` cycles after the slot begins."""

    type: str
    at: int
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: float


@dataclass(frozen=True, eq=False)
class Index(Node):
    form: Affine


@dataclass(frozen=True, eq=False)
class Link(Node):
    """What the cell `direction` behind this one had as `variable`, `delay` cycles ago."""

    variable: str
    direction: Cell
    delay: int
    crosses_tiles: bool


@dataclass(frozen=True, eq=False)
class Input(Node):
    transfer: Transfer


@dataclass(frozen=True, eq=False)
class Operator(Node):
    """It takes its operands `latency` cycles before `at`."""

    op: str
    latency: int
    location: Location | None = None


@dataclass(frozen=True, eq=False)
class Choice(Node):
    """The first operand in the slots of `condition`, else the second."""

    condition: Domain


@dataclass(frozen=True, eq=False)
class Entry(Node):
    """The element of `table` at the row-major position that the operand gives. The cell has a copy."""

    table: str
    size: int

    @property
    def stream(self) -> str:
        return f"{self.table}_table"


@dataclass(frozen=True, eq=False)
class Check(Node):
    """The second operand. If the first is 0 in a slot of `where`, the run has failed."""

    where: Domain


@dataclass(frozen=True)
class Variable:
    value: Node
    cells: Domain


@dataclass(frozen=True, eq=False)
class Output:
    value: Node
    transfer: Transfer
    type: str

    @property
    def at(self) -> int:
        return self.value.at


@dataclass(frozen=True, eq=False)
class Stream:
    """One valid/ready port, with the cells that it serves and their distances from the edge."""

    name: str
    end: Input | Output
    distances: Mapping[Cell, int]

    @property
    def is_input(self) -> bool:
        return isinstance(self.end, Input)


@dataclass(frozen=True)
class Design:
    name: str
    axes: Mapping[str, int]
    """The coordinates of a cell, each with its extent."""
    skew: tuple[int, ...]
    """For each axis, the cycles by which a cell lags the one before it."""
    counters: Mapping[str, int]
    """Outermost first, each with its extent."""
    period: int
    """The cycles from one slot to the next."""
    point: tuple[Affine, ...]
    """The point of the system that a cell handles in a slot."""
    lead: int = 0
    """The cycles from the start of the counters to the first slot of the earliest cell."""
    cycles: int = 0
    """From reset until the last word has crossed the edge, if no stream stalls."""
    nodes: tuple[Node, ...] = ()
    """Operands first."""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    outputs: tuple[Output, ...] = ()
    location: Location | None = None

    @cached_property
    def cells(self) -> list[Cell]:
        return list(product(*map(range, self.axes.values())))

    @cached_property
    def tables(self) -> dict[str, Entry]:
        return {node.table: node for node in self.nodes if isinstance(node, Entry)}

    @property
    def start(self) -> int:
        """The cycle in which the counters start, once the tables are loaded."""
        return max((entry.size for entry in self.tables.values()), default=0)

    @property
    def slots(self) -> int:
        return prod(self.counters.values())

    @cached_property
    def lag(self) -> Affine:
        """The cycles by which a cell follows the earliest."""
        lag = Affine.sum(zip(self.axes, self.skew, strict=True))
        return lag - interval_of(lag, self.axes)[0]

    @cached_property
    def cycle(self) -> Affine:
        """When a slot begins in a cell."""
        slot = Affine()
        for counter, extent in self.counters.items():
            slot = slot * extent + Affine.of(counter)
        return slot * self.period + self.lag + self.start + self.lead

    def coordinates(self, cell: Cell) -> dict[str, int]:
        return dict(zip(self.axes, cell, strict=True))

    def cells_in(self, cells: Domain) -> list[Cell]:
        return [cell for cell in self.cells if cells.contains(self.coordinates(cell))]

    def in_cell(self, condition: Domain, cell: Cell) -> Domain:
        """`condition` over the counters alone, less what their extents decide."""
        values = {axis: Affine.of(value) for axis, value in self.coordinates(cell).items()}
        pieces = (self._undecided(piece) for piece in condition.substitute(values).pieces)
        possible = tuple(dict.fromkeys(piece for piece in pieces if piece is not None))
        return Domain() if () in possible else Domain(possible)

    def _undecided(self, piece: Conjunction) -> Conjunction | None:
        kept = []
        for constraint in (constraint.tightened() for constraint in piece):
            least, greatest = interval_of(constraint.value, self.counters)
            if greatest < 0 or (constraint.is_equality and least > 0):
                return None
            if least < 0 or (constraint.is_equality and greatest > 0):
                kept.append(constraint)
        return tuple(dict.fromkeys(kept))

    def distance(self, conveyor: Conveyor) -> Affine:
        """The cells between a cell and the edge."""
        if conveyor.axis is None:
            return Affine()
        axis, extent = list(self.axes.items())[conveyor.axis]
        return -Affine.of(axis) + (extent - 1) if conveyor.from_last else Affine.of(axis)

    def crossing(self, end: Input | Output) -> Affine:
        """The cycle in which the word of a slot crosses the edge."""
        journey = self.distance(end.transfer.conveyor) + 1
        return self.cycle + end.at + (-journey if isinstance(end, Input) else journey)

    def lines(self, cells: Domain, conveyor: Conveyor) -> list[dict[Cell, int]]:
        """For each chain, its cells with their distances."""
        lines: dict[Cell, dict[Cell, int]] = {}
        for cell in self.cells_in(cells):
            key = tuple(c % conveyor.chains if axis == conveyor.axis else c for axis, c in enumerate(cell))
            lines.setdefault(key, {})[cell] = self.distance(conveyor).evaluate(self.coordinates(cell))
        return list(lines.values())

    @property
    def ends(self) -> list[Input | Output]:
        return [*(node for node in self.nodes if isinstance(node, Input)), *self.outputs]

    @cached_property
    def streams(self) -> list[Stream]:
        return list(self._streams())

    def _streams(self) -> Iterator[Stream]:
        counts: Counter[str] = Counter()
        for end in self.ends:
            stem = f"{end.transfer.tensor}_{'in' if isinstance(end, Input) else 'out'}"
            for line in self.lines(end.transfer.cells, end.transfer.conveyor):
                yield Stream(f"{stem}{counts[stem]}", end, line)
                counts[stem] += 1

    def operands_in(self, node: Node, cell: Cell) -> tuple[Node, ...]:
        """Without the operand of a choice that this cell never takes."""
        if not isinstance(node, Choice):
            return node.operands
        condition = self.in_cell(node.condition, cell)
        return node.operands[:1] if condition.is_universe else node.operands[not condition.pieces :]

    def roots_in(self, cell: Cell) -> dict[str | Output, Node]:
        """The variables that a cell computes, by name, and the outputs that it gives."""
        here = self.coordinates(cell)
        roots: dict[str | Output, Node] = {
            name: v.value for name, v in self.variables.items() if v.cells.contains(here)
        }
        return roots | {o: o.value for o in self.outputs if o.transfer.cells.contains(here)}

    @cached_property
    def contents(self) -> dict[Cell, dict[Node, tuple[Node, ...]]]:
        """For each cell that has work, its nodes in order, each with the operands that it uses there."""
        contents = {}
        for cell in self.cells:
            wanted, used = set(self.roots_in(cell).values()), {}
            for node in reversed(self.nodes):
                if node in wanted:
                    used[node] = self.operands_in(node, cell)
                    wanted.update(used[node])
            if used:
                contents[cell] = dict(reversed(used.items()))
        return contents

    def depth(self, link: Link) -> int:
        """The words on a link. One comes in each slot, so a register holds its word for a whole period."""
        return -(-link.delay // self.period)


def source_of(link: Link, cell: Cell) -> Cell:
    return tuple(c - d for c, d in zip(cell, link.direction, strict=True))
