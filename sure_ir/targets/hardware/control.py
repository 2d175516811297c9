"""The counters in one corner of an array, and the control that travels from there with the wavefront."""

from __future__ import annotations

from collections.abc import Iterable

from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.array.design import Cell, Design, bits_of, interval_of, is_integer, scalar_for
from sure_ir.targets.hardware.delays import Delays
from sure_ir.targets.hardware.floats import float_operator
from sure_ir.targets.hardware.integers import Number, form_value
from sure_ir.targets.hardware.netlist import Circuit, Wire


class Control:
    def __init__(self, design: Design, circuit: Circuit, advance: Wire, delay: Delays) -> None:
        self._design, self._circuit, self._advance, self._delay = design, circuit, advance, delay
        self.cycle = circuit.counter("cycle", design.cycles, advance)
        """It stands still while a stream stalls."""
        self.done = self.from_cycle("finished", design.cycles)
        is_counting = self.from_cycle("started", design.start)
        carry = is_counting
        self._is_slot = is_counting
        if design.period > 1:
            phase = circuit.counter("phase", design.period, advance & carry)
            self._is_slot, carry = is_counting & phase.equals(0), carry & phase.equals(design.period - 1)
        self._counters: dict[str, Wire] = {}
        for name, extent in reversed(list(design.counters.items())):
            self._counters[name] = circuit.counter(name, extent, advance & carry)
            carry &= self._counters[name].equals(extent - 1)
        self._is_running = self._is_slot & ~circuit.state("counted", 1, advance, lambda over: over | carry)

    def from_cycle(self, name: str, first: int) -> Wire:
        """1 from the cycle `first` on."""
        if not first:
            return self._circuit.constant(1, 1)
        return self._circuit.state(name, 1, self._advance, lambda is_on: is_on | self.cycle.equals(first - 1))

    def choice(self, condition: Domain, cell: Cell, at: int, name: str) -> Wire:
        """In a cell, `at` cycles into each slot: whether the slot is in `condition`."""
        return self._carried(self._holds(condition, cell).named(name), cell, at, False)

    def event(self, where: Domain, cell: Cell, at: int, name: str) -> Wire:
        """The same, but 0 in every other cycle too."""
        return self._carried((self._holds(where, cell) & self._is_running).named(name), cell, at, True)

    def tick(self, cell: Cell, at: int) -> Wire | None:
        """1 in the cycle `at` of each period. None if that is every cycle."""
        period = self._design.period
        return self._carried(self._is_slot.named("tick"), cell, at, True, period) if period > 1 else None

    def request(self, where: Domain, ahead: Iterable[tuple[Cell, int]]) -> Wire:
        """1 whenever a slot of `where` begins in one of some cells, each shifted by its number of cycles."""
        due: dict[int, list[Wire]] = {}
        for cell, shift in ahead:
            wait = self._design.lead + self._design.lag.evaluate(self._design.coordinates(cell)) + shift
            due.setdefault(wait, []).append(self._holds(where, cell) & self._is_running)
        waits = sorted(due, reverse=True)
        pending = self._circuit.constant(0, 1)
        for wait, following in zip(waits, [*waits[1:], 0], strict=True):
            pending = self._delay(self._circuit.any([pending, *due[wait]]), wait - following, clears=True)
        return pending

    def index(self, form: Affine, scalar: str, cell: Cell, at: int) -> Wire:
        """What the cells share of it travels, and each adds its own constant."""
        form = form.substitute({a: Affine.of(c) for a, c in self._design.coordinates(cell).items()})
        shared = self._value(form - form.constant)
        exact = scalar_for(*interval_of(form, self._design.counters))
        carried = Number(self._carried(shared.wire.named("index"), cell, at, False), shared.type)
        value = Number(carried.at(bits_of(exact)) + form.constant, exact)
        if is_integer(scalar):
            return value.at(bits_of(scalar))
        return float_operator("convert", [value], scalar, 0, self._delay)

    def _carried(self, wire: Wire, cell: Cell, at: int, clears: bool, period: int | None = None) -> Wire:
        """From the earliest cell, along each axis in turn. What repeats need not wait whole periods."""

        def delayed(cycles: int) -> Wire:
            return self._delay(wire, cycles % period if period else cycles, clears=clears)

        design = self._design
        wire = delayed(design.lead + at)
        for coordinate, extent, skew in zip(cell, design.axes.values(), design.skew, strict=True):
            for _ in range(coordinate if skew >= 0 else extent - 1 - coordinate):
                wire = delayed(abs(skew))
        return wire

    def _value(self, form: Affine) -> Number:
        return form_value(self._circuit, form, self._counters, self._design.counters)

    def _holds(self, condition: Domain, cell: Cell) -> Wire:
        pieces = self._design.in_cell(condition, cell).pieces
        return self._circuit.any(self._circuit.all(map(self._satisfies, piece)) for piece in pieces)

    def _satisfies(self, constraint: Constraint) -> Wire:
        """As a comparison with a constant, so that constraints which differ in that alone share their sum."""
        form, predicate = constraint.value, "sge"
        if form.terms[0][1] < 0:
            form, predicate = -form, "sle"
        value = self._value(form - form.constant)
        return value.at(value.signed_width).compare(
            "eq" if constraint.is_equality else predicate, -form.constant
        )
