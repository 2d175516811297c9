"""The shapes and options of one conv3d layer, checked."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from sure_ir.diagnostics import UsageError
from sure_ir.ops.arguments import wrong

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
    groups: int
    activation: ActFnType | None
    batch_norm: BatchNormMode
    output_pre_norm: bool
    eps: float
    momentum: float
    residual: ResidualAddLoc

    def __post_init__(self) -> None:
        channels = self.x_shape[1], self.filters_shape[4]
        if any(count % self.groups for count in channels):
            raise wrong("groups", "a divisor of both C_in = {} and C_out = {}".format(*channels), self.groups)
        if self.filters_shape[3] * self.groups != channels[0]:
            source = "as in x_in" if self.groups == 1 else "the channels of one group"
            expected = f"{FILTER_AXES} with C_in = {channels[0] // self.groups}, {source}"
            raise wrong("filters", expected, self.filters_shape)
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
