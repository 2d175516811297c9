"""Synchronous circuits as graphs of wires. Equal wires are one, and only what reaches an output is kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce

from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.builtin import identifier


@dataclass(eq=False)
class Wire:
    """`op` is one of `comb`'s, or constant, input, register, feedback, read, instance or result."""

    circuit: Circuit = field(repr=False)
    op: str
    width: int
    operands: tuple[Wire, ...] = field(default=(), repr=False)
    detail: Hashable = None
    name: str | None = None

    @property
    def value(self) -> int | None:
        return self.detail if self.op == "constant" and isinstance(self.detail, int) else None

    def like(self, other: Wire | int) -> Wire:
        return other if isinstance(other, Wire) else self.circuit.constant(other, self.width)

    def binary(self, op: str, other: Wire | int) -> Wire:
        other, ones = self.like(other), 2**self.width - 1
        assert other.width == self.width
        neutral = {"add": 0, "or": 0, "xor": 0, "and": ones, "mul": 1}.get(op, -1)
        absorbing = {"or": ones, "and": 0, "mul": 0}.get(op, -1)
        for one, another in ((self, other), (other, self)):
            if one.value in (neutral, absorbing):
                return another if one.value == neutral else one
        return self.circuit.wire(op, self.width, self, other)

    def __add__(self, other: Wire | int) -> Wire:
        return self.binary("add", other)

    def __sub__(self, other: Wire | int) -> Wire:
        return self.binary("sub", other)

    def __mul__(self, other: Wire | int) -> Wire:
        return self.binary("mul", other)

    def __and__(self, other: Wire | int) -> Wire:
        return self.binary("and", other)

    def __or__(self, other: Wire | int) -> Wire:
        return self.binary("or", other)

    def __xor__(self, other: Wire | int) -> Wire:
        return self.binary("xor", other)

    def __invert__(self) -> Wire:
        return self ^ -1

    def __neg__(self) -> Wire:
        return self.like(0) - self

    def __getitem__(self, bits: int | slice) -> Wire:
        """As a list with the least significant bit first."""
        chosen = range(self.width)[bits]
        low, width = (chosen, 1) if isinstance(chosen, int) else (chosen.start, len(chosen))
        if self.value is not None:
            return self.circuit.constant(self.value >> low, width)
        return self if width == self.width else self.circuit.wire("extract", width, self, detail=low)

    def compare(self, predicate: str, other: Wire | int) -> Wire:
        """Verilator warns of a comparison that its width decides, so those become constants."""
        other, top = self.like(other), 2**self.width - 1
        decided = {("uge", 0): 1, ("ult", 0): 0, ("ule", top): 1, ("ugt", top): 0}
        if other.value is not None and (predicate, other.value) in decided:
            return self.circuit.constant(decided[predicate, other.value], 1)
        return self.circuit.wire("icmp", 1, self, other, detail=predicate)

    def equals(self, other: Wire | int) -> Wire:
        return self.compare("eq", other)

    def any(self) -> Wire:
        return self if self.width == 1 else self.compare("ne", 0)

    def choose(self, then: Wire | int, otherwise: Wire | int) -> Wire:
        model = then if isinstance(then, Wire) else otherwise
        assert isinstance(model, Wire)
        then, otherwise = model.like(then), model.like(otherwise)
        assert then.width == otherwise.width
        if self.value is not None or then is otherwise:
            return then if self.value else otherwise
        return self.circuit.wire("mux", then.width, self, then, otherwise)

    def resized(self, width: int, is_signed: bool = False) -> Wire:
        if width <= self.width:
            return self[:width]
        if self.value is not None:
            return self.circuit.constant(
                self.value - (is_signed and self.value >> self.width - 1 << self.width), width
            )
        extra = width - self.width
        if not is_signed:
            return concatenate(self.circuit.constant(0, extra), self)
        return concatenate(self.circuit.wire("replicate", extra, self[-1]) if extra > 1 else self[-1], self)

    def named(self, name: str) -> Wire:
        self.name = self.name or identifier(name)
        return self


def concatenate(*parts: Wire) -> Wire:
    """The most significant first."""
    return parts[0].circuit.wire("concat", sum(part.width for part in parts), *parts)


@dataclass(frozen=True)
class Instance:
    name: str
    circuit: Circuit


class Circuit:
    """A module. Its registers share one clock and one synchronous reset."""

    def __init__(self, name: str) -> None:
        self.name = identifier(name)
        self.inputs: dict[str, Wire] = {}
        self.outputs: dict[str, Wire] = {}
        self._wires: dict[Hashable, Wire] = {}
        self.clock, self.reset = self.input("clock", 1), self.input("reset", 1)

    def wire(self, op: str, width: int, *operands: Wire, detail: Hashable = None) -> Wire:
        key = op, width, operands, detail
        if key not in self._wires:
            self._wires[key] = Wire(self, op, width, operands, detail)
        return self._wires[key]

    def constant(self, value: int, width: int) -> Wire:
        return self.wire("constant", width, detail=value % 2**width)

    def input(self, name: str, width: int) -> Wire:
        name = self._port_name(name)
        self.inputs[name] = Wire(self, "input", width, name=name)
        return self.inputs[name]

    def output(self, name: str, wire: Wire) -> str:
        self.outputs[name := self._port_name(name)] = wire
        return name

    def _port_name(self, name: str) -> str:
        return fresh_name(identifier(name), [*self.inputs, *self.outputs])

    def feedback(self, width: int) -> Wire:
        """A wire that can be used now, and that `drive` defines later."""
        return Wire(self, "feedback", width)

    def drive(self, feedback: Wire, source: Wire) -> None:
        assert feedback.width == source.width
        feedback.operands = (source,)

    def register(self, value: Wire, enable: Wire, initial: int | None = None) -> Wire:
        """Without an `initial` value it has no reset."""
        if value.value is not None and initial in (None, value.value):
            return value
        return self.wire("register", value.width, value, enable, detail=initial)

    def state(
        self, name: str, width: int, enable: Wire, update: Callable[[Wire], Wire], initial: int = 0
    ) -> Wire:
        """A register whose next value depends on its own."""
        current = self.feedback(width)
        register = self.wire("register", width, update(current), enable, detail=initial).named(name)
        self.drive(current, register)
        return register

    def counter(self, name: str, extent: int, enable: Wire) -> Wire:
        """It counts from 0 up to `extent`, and starts again."""
        width = max(1, (extent - 1).bit_length())
        return self.state(name, width, enable, lambda now: now.equals(extent - 1).choose(0, now + 1))

    def memory(self, depth: int, read: Wire, write: Wire, data: Wire, enable: Wire) -> Wire:
        """The word now at the address `read`, of a memory that takes `data` at `write`."""
        return self.wire("read", data.width, read, write, data, enable, detail=depth)

    def all(self, bits: Iterable[Wire]) -> Wire:
        return reduce(Wire.__and__, bits, self.constant(1, 1))

    def any(self, bits: Iterable[Wire]) -> Wire:
        return reduce(Wire.__or__, bits, self.constant(0, 1))

    def instantiate(self, name: str, circuit: Circuit, inputs: Mapping[str, Wire]) -> dict[str, Wire]:
        given = {"clock": self.clock, "reset": self.reset, **inputs}
        operands = (given[port] for port in circuit.used_inputs())
        instance = self.wire("instance", 0, *operands, detail=Instance(identifier(name), circuit))
        return {
            port: self.wire("result", w.width, instance, detail=port) for port, w in circuit.outputs.items()
        }

    def live(self) -> list[Wire]:
        """The wires that reach an output, operands first except through feedback."""
        done: dict[Wire, None] = {}
        seen: set[Wire] = set()
        pending = list(self.outputs.values())
        while pending:
            stack = [(pending.pop(0), False)]
            while stack:
                wire, is_expanded = stack.pop()
                if is_expanded:
                    done[wire] = None
                elif wire not in seen:
                    seen.add(wire)
                    stack.append((wire, True))
                    if wire.op == "feedback":
                        pending += wire.operands
                    else:
                        stack += [(operand, False) for operand in reversed(wire.operands)]
        return list(done)

    def used_inputs(self) -> list[str]:
        """Ask only once the circuit is whole."""
        if self._used is None:
            live = set(self.live())
            if any(wire.op in ("register", "read") for wire in live):
                live.add(self.clock)
            if any(wire.op in ("register", "read") and wire.detail is not None for wire in live):
                live.add(self.reset)
            self._used = [name for name, wire in self.inputs.items() if wire in live]
        return self._used

    _used: list[str] | None = None
