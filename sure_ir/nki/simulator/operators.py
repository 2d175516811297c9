"""The operators that instructions take as `op=`, with what each computes and where it may be used."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.nki.simulator.dtypes import Array


@dataclass(frozen=True)
class Operator:
    name: str

    def __repr__(self) -> str:
        return f"nl.{self.name}"


Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]


def _as_number(test: np.ufunc) -> Binary:
    return lambda x, y: test(x, y).astype(np.result_type(x, y))


def _in_double(function: Unary) -> Unary:
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _normal_cdf(x: Array) -> Array:
    return np.asarray(0.5 * (1 + _erf(x / math.sqrt(2))))


def _silu_slope(x: Array) -> Array:
    return np.asarray(_sigmoid(x) * (1 + x * (1 - _sigmoid(x))))


_GELU_SIGMOID_SCALE = 1.702

COMPARISONS: dict[str, Binary] = {
    name: _as_number(getattr(np, name))
    for name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
}
ARITHMETIC: dict[str, Binary] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum", "power")},
    **{name: _as_number(getattr(np, name)) for name in ("logical_and", "logical_or", "logical_xor")},
    **COMPARISONS,
    "abs_max": lambda x, y: np.maximum(np.abs(x), np.abs(y)),
    "abs_min": lambda x, y: np.minimum(np.abs(x), np.abs(y)),
}
# These see their operands as unsigned, which makes the right shift logical.
BITWISE: dict[str, Binary] = {
    "invert": lambda x, _: np.invert(x),
    **{n: getattr(np, n) for n in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")},
}
_DOUBLE_ACTIVATIONS: dict[str, Unary] = {
    **{name: getattr(np, name) for name in ("tanh", "exp", "log", "sin", "arctan")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "erf": _erf,
    "erf_dx": lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x),
    "silu": lambda x: x * _sigmoid(x),
    "silu_dx": _silu_slope,
    "gelu": lambda x: x * _normal_cdf(x),
    "gelu_dx": lambda x: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_apprx_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "gelu_apprx_sigmoid": lambda x: x * _sigmoid(_GELU_SIGMOID_SCALE * x),
    "gelu_apprx_sigmoid_dx": lambda x: _silu_slope(_GELU_SIGMOID_SCALE * x),
}
ACTIVATIONS: dict[str, Unary] = {
    "copy": lambda x: x,
    "relu": lambda x: np.maximum(x, np.float32(0)),
    **{name: getattr(np, name) for name in ("square", "abs", "sign", "sqrt", "reciprocal")},
    **{name: _in_double(function) for name, function in _DOUBLE_ACTIVATIONS.items()},
}
UNARY_ARITHMETIC = ("abs", "reciprocal", "rsqrt", "square", "relu")
REDUCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "maximum", "minimum", "logical_and", "logical_or", "logical_xor"),
        *("bitwise_and", "bitwise_or", "bitwise_xor"),
    )
}
IDENTITIES = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}

# Outside these the Scalar engine's tables give garbage. For `reciprocal` it is the magnitude that counts.
ACTIVATION_RANGES = {
    "log": (2.0**-64, 2.0**64),
    "sqrt": (2.0**-116, 2.0**118),
    "rsqrt": (2.0**-87, 2.0**97),
    "reciprocal": (2.0**-42, 2.0**42),
    "sin": (-math.pi, math.pi),
    "arctan": (-math.pi / 2, math.pi / 2),
}

_NEW_IN_TRN3 = ("abs_max", "abs_min", "square", "relu")


def operator_name(op: object, role: str, allowed: Collection[str]) -> str:
    if isinstance(op, Operator) and op.name in allowed:
        return op.name
    shown = repr(op) if isinstance(op, Operator) else getattr(op, "__name__", repr(op))
    if shown in ("nl.divide", "nl.mod", "nl.fmod"):
        raise SureError(f"{role} cannot be {shown}: no engine divides", hint="multiply by a reciprocal")
    raise SureError(f"{role} cannot be {shown}", hint="use one of " + ", ".join(f"nl.{n}" for n in allowed))


def alu_name(op: object, role: str, allowed: Collection[str], target: TrainiumTarget) -> str:
    """As `operator_name`, for the arithmetic units, whose repertoire depends on the chip."""
    name = operator_name(op, role, allowed)
    if name in _NEW_IN_TRN3 and target.generation < 4:
        raise SureError(f"{role} cannot be nl.{name} on {target.name}; it needs trn3")
    return name


def binary(name: str, reverse: bool = False) -> Binary:
    """The function of an arithmetic or bitwise operator. A unary one ignores its second operand."""
    if name in UNARY_ARITHMETIC:
        return lambda x, _: ACTIVATIONS[name](x)
    function = ARITHMETIC.get(name) or BITWISE[name]
    return (lambda x, y: function(y, x)) if reverse else function
