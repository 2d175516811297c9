"""Delay lines: registers while they are short, and a ring in memory when they are long."""

from __future__ import annotations

from sure_ir.targets.hardware.netlist import Circuit, Wire

_LONGEST_CHAIN = 32


class Delays:
    """The delay lines of one circuit. A longer tap of a wire continues from the shorter ones before it."""

    def __init__(self, circuit: Circuit, advance: Wire) -> None:
        self._circuit, self._advance = circuit, advance
        self._taps: dict[tuple[Wire, Wire, bool], dict[int, Wire]] = {}

    def __call__(self, wire: Wire, depth: int, tick: Wire | None = None, clears: bool = False) -> Wire:
        """It moves when the array does, and only on a `tick` if given. If it `clears`, reset empties it."""
        assert depth >= 0
        enable = self._advance if tick is None else self._advance & tick
        taps = self._taps.setdefault((wire, enable, clears), {0: wire})
        reached = max(tap for tap in taps if tap <= depth)
        if depth - reached > _LONGEST_CHAIN and wire.value is None:
            taps[depth] = self._ring(taps[reached], depth - reached, enable, clears, wire.name or "delay")
            return taps[depth]
        for tap in range(reached + 1, depth + 1):
            taps[tap] = self._circuit.register(taps[tap - 1], enable, 0 if clears else None)
            if wire.name:
                taps[tap].named(f"{wire.name}_d{tap}")
        return taps[depth]

    def _ring(self, wire: Wire, depth: int, enable: Wire, clears: bool, name: str) -> Wire:
        """One register after the memory lets synthesis use block RAM, and a second follows its slow read."""
        circuit, words, initial = self._circuit, depth - 2, 0 if clears else None
        place = circuit.counter(f"{name}_place", words, enable)
        oldest = circuit.memory(words, place, place, wire, enable).named(f"{name}_buffer")
        if clears:
            is_full = circuit.state(f"{name}_full", 1, enable, lambda full: full | place.equals(words - 1))
            oldest = is_full.choose(oldest, 0)
        fetched = circuit.register(oldest, enable, initial).named(f"{name}_fetched")
        return circuit.register(fetched, enable, initial).named(f"{name}_buffered")
