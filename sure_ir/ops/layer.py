"""The shapes and options of one conv3d layer, checked."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Real
from typing import TypeVar, cast

from sure_ir import limits
from sure_ir.diagnostics import UsageError

ELEMENTS = ("f32", "bf16", "f16")
X_AXES = "[B, C_in, D, H, W]"
FILTER_AXES = "[K_d, K_h, K_w, C_in, C_out]"


class ActFnType(Enum):
    """The activations, numbered as in AWS's NKI library. conv3d refuses `SquaredReLU`, as theirs does."""

    SiLU = 0
    GELU = 1
    GELU_Tanh_Approx = 2
    Swish = 3
    ReLU = 4
    SquaredReLU = 5


class BatchNormMode(Enum):
    """`EVAL` normalises by the running statistics, `TRAINING` by those of the batch."""

    NONE = 0
    EVAL = 1
    TRAINING = 2


class ResidualAddLoc(Enum):
    """Whether the residual is added before or after the activation."""

    NONE = 0
    PRE_ACT = 1
    POST_ACT = 2


Option = TypeVar("Option", bound=Enum)


@dataclass(frozen=True)
class Layer:
    """Everything that decides the program, and so the key under which its kernel is kept."""

    x_shape: tuple[int, ...]
    filters_shape: tuple[int, ...]
    element: str
    has_bias: bool
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    activation: ActFnType | None
    batch_norm: BatchNormMode
    output_pre_norm: bool
    eps: float
    momentum: float
    residual: ResidualAddLoc

    def __post_init__(self) -> None:
        if self.filters_shape[3] != self.x_shape[1]:
            raise wrong(
                "filters", f"{FILTER_AXES} with C_in = {self.x_shape[1]}, as in x_in", self.filters_shape
            )
        if self.activation is ActFnType.SquaredReLU:
            others = ", ".join(member.name for member in ActFnType if member is not self.activation)
            raise wrong("activation_fn", f"None or one of {others}", self.activation)
        if self.output_pre_norm and self.batch_norm is BatchNormMode.EVAL:
            raise wrong("output_pre_norm", "False when batch_norm_mode is EVAL", True)
        for axis, padded, span in zip("DHW", self._padded, self._spans, strict=True):
            if span > padded:
                raise UsageError(
                    f"filters: the output is empty along {axis}: expected a dilated kernel that spans at "
                    f"most the {padded} positions of x_in and its padding, but got one that spans {span}",
                    hint="add padding, or use fewer taps or a smaller dilation",
                )

    @property
    def _padded(self) -> list[int]:
        return [
            size + sum(self.padding[2 * axis : 2 * axis + 2]) for axis, size in enumerate(self.x_shape[2:])
        ]

    @property
    def _spans(self) -> list[int]:
        return [
            step * (taps - 1) + 1 for taps, step in zip(self.filters_shape[:3], self.dilation, strict=True)
        ]

    @property
    def y_shape(self) -> tuple[int, ...]:
        axes = zip(self._padded, self._spans, self.stride, strict=True)
        return (
            self.x_shape[0],
            self.filters_shape[4],
            *((size - span) // step + 1 for size, span, step in axes),
        )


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
