"""The values of a kernel that are not tensors: compile-time numbers and run-time registers."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import NoReturn

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator.layout import Shape


class NKIObject:
    """The base of the classes that a kernel may define."""

    __slots__ = ()

    def __init__(self, **kwargs: object) -> None:
        for name, value in kwargs.items():
            setattr(self, name, value)


class NkiInstruction(NKIObject):
    """What an instruction returns: a handle for scheduling, which has no effect on values."""

    __slots__ = ()

    def depends_on(self, *producers: NkiInstruction) -> NkiInstruction:
        return self

    def __repr__(self) -> str:
        return "the handle of an instruction (its result is in its dst)"


HANDLE = NkiInstruction()


class Register(NKIObject):
    """A 32-bit value on the device. It is None while unset, or where the estimator cannot know it."""

    def __init__(self, state: int | None = None, frozen: bool = False) -> None:
        self.state = state
        self.frozen = frozen

    def __repr__(self) -> str:
        return "a register"

    def _refuse(self, *operands: object) -> NoReturn:
        raise SureError(
            "a register has no value when the kernel is compiled, so Python cannot compute with or test it",
            hint="use it as .ap(scalar_offset=...), or as a bound of nl.fori_loop or nl.while_loop",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = __index__ = _refuse


def integer(value: object, role: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Integral):
        return int(value)
    raise SureError(f"{role} must be a compile-time integer, not {value!r}")


def shape_of(value: Sequence[int]) -> Shape:
    if not isinstance(value, tuple | list) or not value:
        raise SureError(f"a shape is a tuple of one or more sizes, not {value!r}")
    shape = tuple([size if type(size) is int else integer(size, "a size") for size in value])
    if min(shape) < 1:
        raise SureError(f"the shape {shape} is empty; every size must be at least 1")
    return shape
