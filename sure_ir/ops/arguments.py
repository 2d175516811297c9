"""Checks of the arguments that an operator is called with."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Hashable, Iterable
from enum import Enum
from numbers import Integral, Real
from typing import TypeVar, cast

from sure_ir import limits
from sure_ir.diagnostics import UsageError

Option = TypeVar("Option", bound=Enum)


def wrong(argument: str, expected: str, given: object, hint: str | None = None) -> UsageError:
    shown = str(given) if isinstance(given, Enum) else reprlib.repr(given)
    return UsageError(f"{argument}: expected {expected}, but got {shown}", hint=hint)


def integers(argument: str, given: object, count: int, least: int, meaning: str) -> tuple[int, ...]:
    items = tuple(given) if isinstance(given, Iterable) and getattr(given, "shape", None) != () else ()
    values = tuple(int(item) for item in items if isinstance(item, Integral) and not isinstance(item, bool))
    if not len(items) == len(values) == count or min(values) < least:
        raise wrong(argument, f"{count} integers of at least {least}, {meaning}", given)
    if max(values) > limits.COEFFICIENT:
        raise wrong(argument, "integers of at most 2^31", given)
    return values


def member(argument: str, given: object, options: type[Option]) -> Option:
    """A member of `options`. AWS's own enum of the same name will do, so that a call can move as it is."""
    if (
        isinstance(given, Enum)
        and type(given).__name__ == options.__name__
        and given.name in options.__members__
    ):
        return options[given.name]
    names = ", ".join(options.__members__)
    raise wrong(argument, f"a member of sure_ir.ops.{options.__name__} ({names})", given)


def flag(argument: str, given: object) -> bool:
    if getattr(given, "ndim", 0) or given not in (True, False, None):
        raise wrong(argument, "True or False", given)
    return bool(given)


def real(argument: str, given: object, least: float = -math.inf) -> float:
    if not (isinstance(given, Real) and -(2**127) < cast(float, given) < 2**127 and least <= float(given)):
        raise wrong(
            argument, "a finite number" + (f" of at least {least}" if math.isfinite(least) else ""), given
        )
    return float(given)


def require_hashable(**arguments: object) -> None:
    """For the arguments under which a kernel is kept."""
    for name, given in arguments.items():
        if not isinstance(given, Hashable):
            raise wrong(name, "a single value", given)
