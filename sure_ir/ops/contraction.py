"""einsum, as strictly uniform systems: those that `--raise-linalg` makes of the same loops."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sure_ir import limits
from sure_ir.analysis.uniform_nests import LoopNest, Update, uniform_system, widened
from sure_ir.api import Kernel, Program
from sure_ir.arguments import numpy_dtype
from sure_ir.diagnostics import UsageError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.model import Function, System, Tensor
from sure_ir.ops.arguments import require_hashable, wrong
from sure_ir.ops.subscripts import Extent, Labels, Subscripts, read_subscripts

_KEPT_KERNELS = 256
_ASSUMED_EXTENT = 256
"""What a symbolic size counts as in choosing which operands to multiply first."""
_RESULT = "Y"
Shape = tuple[Extent, ...]


def einsum(
    subscripts: str,
    *operands: ArrayLike,
    backend: str = "native",
    threads: int | None = None,
    fast_math: bool = False,
    target: str | None = None,
    cores: int | None = None,
) -> NDArray[Any]:
    """Sums of products of `operands`, with the subscripts of `numpy.einsum`.

    The result has the widest floating-point type among the arrays, or else the integer type that NumPy
    gives. Python numbers take that type. The keyword arguments are those of `Program.compile`.
    """
    arrays, elements, element = _typed(operands)
    how = {"backend": backend, "threads": threads, "fast_math": fast_math, "target": target, "cores": cores}
    require_hashable(subscripts=subscripts, **how)
    shapes = tuple(array.shape for array in arrays)
    if not all(array.size for array in arrays):
        read = read_subscripts(subscripts, shapes)
        return np.zeros([int(read.extents[label]) for label in read.result], numpy_dtype(element))
    return _kernel(subscripts, shapes, elements, element, **how)(*arrays)[_RESULT]


def einsum_program(subscripts: str, *shapes: Sequence[int | str], dtype: str = "f32") -> Program:
    """The program that `einsum` runs for operands of these shapes. A name in a shape is a symbolic size.

    Its inputs are called A, B, C and so on, and its output Y.
    """
    if not isinstance(dtype, str) or dtype not in ex.ELEMENT_BYTES:
        raise wrong("dtype", "one of " + ", ".join(map(repr, ex.ELEMENT_BYTES)), dtype)
    checked = tuple(_shape(position, shape) for position, shape in enumerate(shapes))
    return _program(subscripts, checked, (dtype,) * len(shapes), dtype)


@lru_cache(maxsize=_KEPT_KERNELS, typed=True)
def _kernel(subscripts: str, shapes: tuple[Shape, ...], elements: Labels, element: str, **how: Any) -> Kernel:
    return _program(subscripts, shapes, elements, element).compile(**how)


def _typed(operands: Sequence[ArrayLike]) -> tuple[list[NDArray[Any]], tuple[str, ...], str]:
    """The operands as arrays, their element types, and that of the result."""
    element_of = {numpy_dtype(element).name: element for element in ex.ELEMENT_BYTES}
    arrays = {}
    for position, operand in enumerate(operands):
        if type(operand) in (int, float):
            continue
        try:
            arrays[position] = array = np.asarray(operand)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"NumPy cannot read operand {position} as an array: {error}") from None
        if array.dtype.name not in element_of:
            raise UsageError(
                f"operand {position} is an array of {array.dtype.name}",
                hint=f"convert it with astype to one of {', '.join(element_of)}",
            )
    floats = set(filter(ex.is_float, (element_of[array.dtype.name] for array in arrays.values())))
    if len(floats) > 1:
        floats = {"f64" if "f64" in floats else "f32"}
    is_real = not arrays or any(type(operand) is float for operand in operands)
    if floats or is_real:
        element = next(iter(floats), "f64")
    else:
        numbers_only = (operand for operand in operands if type(operand) is int)
        element = element_of[np.result_type(*arrays.values(), *numbers_only).name]
    for position in set(range(len(operands))) - arrays.keys():
        try:
            arrays[position] = np.array(operands[position], numpy_dtype(ex.computed_as(element)))
        except OverflowError:
            raise UsageError(f"operand {position} does not fit in {element}") from None
    ordered = [arrays[position] for position in range(len(operands))]
    return ordered, tuple(element_of[array.dtype.name] for array in ordered), element


def _shape(position: int, shape: object) -> Shape:
    def is_extent(extent: object) -> bool:
        if isinstance(extent, str):
            return extent.isidentifier() and extent.isascii()
        is_integer = isinstance(extent, numbers.Integral) and not isinstance(extent, bool)
        return is_integer and 1 <= int(str(extent)) <= limits.MAGNITUDE

    if not isinstance(shape, tuple | list) or not all(map(is_extent, shape)):
        raise wrong(f"shape {position}", "a tuple of positive integers and names of sizes", shape)
    return tuple(extent if isinstance(extent, str) else int(extent) for extent in shape)


@dataclass(frozen=True)
class _Factor:
    tensor: Tensor
    labels: tuple[str | None, ...]


def _program(text: str, shapes: Sequence[Shape], elements: Sequence[str], element: str) -> Program:
    subscripts = read_subscripts(text, shapes)
    symbols = tuple(dict.fromkeys(extent for shape in shapes for extent in shape if isinstance(extent, str)))
    names = (chr(ord("A") + n) if n < ord(_RESULT) - ord("A") else f"X{n}" for n in range(len(shapes)))
    factors = [
        _Factor(Tensor(name, own, tuple(map(Affine.of, shape))), labels)
        for name, own, shape, labels in zip(names, elements, shapes, subscripts.operands, strict=True)
    ]
    systems = tuple(_systems(factors, subscripts, element))
    return Program(Function("einsum", systems, tuple(f.tensor.name for f in factors), (_RESULT,), symbols))


def _systems(factors: list[_Factor], subscripts: Subscripts, element: str) -> Iterator[System]:
    """Where summing part of the product first saves work, that part becomes a system of its own."""
    while len(factors) > 2 and (step := _cheapest_step(factors, subscripts)):
        pair, labels = step
        partial = _Factor(_tensor(f"T{len(factors)}", ex.computed_as(element), labels, subscripts), labels)
        yield _system(pair, partial, subscripts)
        factors = [factor for factor in factors if factor not in pair] + [partial]
    result = _Factor(_tensor(_RESULT, element, subscripts.result, subscripts), subscripts.result)
    yield _system(factors, result, subscripts)


def _cheapest_step(factors: list[_Factor], subscripts: Subscripts) -> tuple[Sequence[_Factor], Labels] | None:
    """Two factors whose product takes fewer points than the whole, and the labels that it must keep."""

    def points(some: Iterable[_Factor]) -> int:
        extents = (subscripts.extents[label] for label in _labels(some))
        return prod(_ASSUMED_EXTENT if isinstance(extent, str) else extent for extent in extents)

    def kept(pair: Sequence[_Factor]) -> Labels:
        needed = subscripts.result + _labels(factor for factor in factors if factor not in pair)
        return tuple(label for label in _labels(pair) if label in needed)

    pairs = [pair for pair in combinations(factors, 2) if points(pair) < points(factors)]
    if not pairs or len(subscripts.result) == len(_labels(factors)):
        return None
    pair = min(pairs, key=lambda pair: (kept(pair) == _labels(pair), points(pair)))
    return pair, kept(pair)


def _labels(factors: Iterable[_Factor]) -> Labels:
    return tuple(dict.fromkeys(label for factor in factors for label in factor.labels if label))


def _tensor(name: str, element: str, labels: Labels, subscripts: Subscripts) -> Tensor:
    return Tensor(name, element, tuple(Affine.of(subscripts.extents[label]) for label in labels), zeroed=True)


def _system(factors: Sequence[_Factor], result: _Factor, subscripts: Subscripts) -> System:
    labels = _labels([result, *factors])
    if len(labels) > limits.RANK:
        raise UsageError(f"this needs {len(labels)} nested loops, and a system has at most {limits.RANK}")
    sizes = [extent for extent in subscripts.extents.values() if isinstance(extent, str)]
    index = {label: fresh_name(label, sizes) for label in labels}
    computed = ex.computed_as(result.tensor.element)

    def read(factor: _Factor) -> ex.Read:
        element = tuple(Affine.of(index[label] if label else 0) for label in factor.labels)
        return ex.Read(factor.tensor.name, element, type=factor.tensor.element)

    value = reduce(
        lambda a, b: ex.apply("mul", a, b), (ex.convert(widened(read(f)), computed) for f in factors)
    )
    if len(labels) > len(result.labels):
        value = ex.apply("add", widened(read(result)), value)
    update = Update(result.tensor, read(result).indices, value, ex.constant(0, computed))
    extents = {index[label]: Affine.of(subscripts.extents[label]) for label in labels}
    inputs = tuple(Tensor(f.tensor.name, f.tensor.element, f.tensor.extents) for f in factors)
    symbols = tuple(dict.fromkeys(extent.name for extent in extents.values() if extent.name))
    return replace(uniform_system(LoopNest(extents, inputs, (update,), symbols)), ordered=False)
