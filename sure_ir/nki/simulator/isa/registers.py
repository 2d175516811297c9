"""Registers, and the loops that run on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue, running
from sure_ir.nki.simulator.isa.dma import DMA_REACH
from sure_ir.nki.simulator.operands import (
    check_destination,
    check_extent,
    check_kind,
    direct,
    index_values,
    scalar_index,
    tensor,
)
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, Register, integer
from sure_ir.nki.simulator.tensor import Tensor


def register_alloc(x: int | None = None) -> Register:
    return Register(None if x is None else integer(x, "x"))


def register_move(dst: Register, src: int | Register) -> NkiInstruction:
    core = issue()
    _set(dst, scalar_index(core, src) if isinstance(src, Register) else integer(src, "src"))
    return HANDLE


def register_load(dst: Register, src: Tensor) -> NkiInstruction:
    core = issue()
    values = index_values(core, _cell(core, src, "src"), "src")
    _set(dst, None if values is None else int(values.item()))
    return HANDLE


def register_store(dst: Tensor, src: Register) -> NkiInstruction:
    core = issue()
    dst = _cell(core, dst, "dst")
    check_destination(dst)
    value = scalar_index(core, src)
    if core.computes:
        memory.write_bits(core, dst, Values(np.array(value).astype(dst.dtype.host)))
    return HANDLE


def dynamic_range(
    start: int | Register, stop: int | Register | None = None, step: int = 1
) -> Iterator[Register]:
    if integer(step, "step") < 1:
        raise SureError(f"step must be positive, not {step}")
    first, end = (0, _bound(start)) if stop is None else (_bound(start), _bound(stop))
    return _passes(range(first, end, step))


def fori_loop(
    lower: int | Register, upper: int | Register, body_fun: Callable[[Register], object], step: int = 1
) -> None:
    for index in dynamic_range(lower, upper, step):
        body_fun(index)


def while_loop(init: Register, body_fun: Callable[[Register], Register]) -> None:
    condition = init

    def current() -> int:
        return _bound(condition)

    for register in _passes(iter(current, 0)):
        condition = body_fun(register)


def _passes(values: Iterable[int]) -> Iterator[Register]:
    """Run a device loop. The tiles made in a pass end with it."""
    core = running.get()
    trips = 0
    for value in values:
        counts = {region: len(made) for region, made in core.lifetimes.items()}
        yield Register(value, frozen=True)
        for region, count in counts.items():
            for lifetime in core.lifetimes[region][count:]:
                lifetime.has_ended = True
        trips += 1
    core.device_trips.append(trips)


def _bound(value: int | Register) -> int:
    if not isinstance(value, Register):
        return integer(value, "a loop bound")
    known = scalar_index(running.get(), value)
    if known is None:
        raise SureError(
            "how often this loop runs depends on data, so its time cannot be estimated from shapes"
        )
    return known


def _set(register: Register, value: int | None) -> None:
    if not isinstance(register, Register) or register.frozen:
        raise SureError("dst must be a register from nisa.register_alloc; a loop's index is read-only")
    register.state = value


def _cell(core: Core, value: Tensor, role: str) -> Tensor:
    view = direct(core, tensor(core, value, role, DMA_REACH))
    check_extent(view, role, 1, 1)
    check_kind(view, role, "integer")
    return view
