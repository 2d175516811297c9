"""Finds a kernel's symbolic sizes from the shapes of its arguments, and checks the shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import gcd

from sure_ir import limits
from sure_ir.diagnostics import UsageError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.signature import Signature, TensorSpec

Shape = tuple[int, ...]
Given = Sequence[tuple[TensorSpec, Shape]]


def shape_of(tensor: TensorSpec, sizes: Mapping[str, int]) -> Shape:
    return tuple(max(0, extent.evaluate(sizes)) for extent in tensor.extents)


def solve_sizes(signature: Signature, given: Given, stated: Mapping[str, int]) -> dict[str, int]:
    """Every size, in the signature's order, such that each tensor has the shape given for it."""
    sizes = dict(stated)
    origins = dict.fromkeys(stated, "sizes=")
    for name in stated:
        _check_range(name, sizes, origins)
    for count, (tensor, shape) in enumerate(given, start=1):
        if len(shape) != len(tensor.extents):
            raise _wrong_shape(tensor, shape, sizes, origins)
        while found := _determined(_equations(given[:count], sizes)):
            for name, value in found.items():
                sizes[name], origins[name] = value, f"the shape {shape} of '{tensor.name}'"
                _check_margin(name, sizes, given)
                _check_range(name, sizes, origins)
    for tensor, shape in given:
        known = ((e, n) for e, n in zip(tensor.extents, shape, strict=True) if e.names <= sizes.keys())
        if any(max(0, extent.evaluate(sizes)) != length for extent, length in known):
            raise _wrong_shape(tensor, shape, sizes, origins)
    for name in signature.sizes:
        if name not in sizes:
            raise UsageError(
                f"the size '{name}' cannot be read from the shapes of the arguments",
                hint=f'give it, as in sizes={{"{name}": 8}}',
            )
    return {name: sizes[name] for name in signature.sizes}


def _equations(given: Given, sizes: Mapping[str, int]) -> Iterable[Affine]:
    """Linear expressions in the unknown sizes that must be 0."""
    known = {name: Affine.of(value) for name, value in sizes.items()}
    for tensor, shape in given:
        for extent, length in zip(tensor.extents, shape, strict=True):
            rest = extent.substitute(known)
            # An empty axis says little if its extent can be negative, as N - 2 can.
            if rest.is_linear and (length or (rest.evaluate(dict.fromkeys(rest.names, 1)) >= 0)):
                yield rest - length


def _determined(equations: Iterable[Affine]) -> dict[str, int]:
    """The unknowns that the equations fix. A fraction is rounded, and so fails the check of the shapes."""
    rows: dict[str, Affine] = {}
    for equation in equations:
        for name, row in rows.items():
            equation = _eliminate(name, equation, row)
        if not equation.is_constant:
            pivot = min(equation.names)
            rows = {name: _eliminate(pivot, row, equation) for name, row in rows.items()} | {pivot: equation}
    return {
        name: -(row.constant // row.coefficient(name)) for name, row in rows.items() if len(row.terms) == 1
    }


def _eliminate(name: str, equation: Affine, row: Affine) -> Affine:
    common = gcd(row.coefficient(name), equation.coefficient(name))
    return equation * (row.coefficient(name) // common) - row * (equation.coefficient(name) // common)


def _check_margin(name: str, sizes: Mapping[str, int], given: Given) -> None:
    """A size that is only ever part of an extent says how much room a tensor has to spare."""
    uses = [(t, shape, axis) for t, shape in given for axis, e in enumerate(t.extents) if name in e.names]
    if sizes[name] >= 1 or len(uses) != 1:
        return
    tensor, shape, axis = uses[0]
    extent = tensor.extents[axis]
    if extent.names <= sizes.keys() and len(extent.terms) + bool(extent.constant) > 1:
        bound = extent.evaluate({**sizes, name: 1})
        fault, side = ("short", "least") if bound > shape[axis] else ("long", "most")
        raise UsageError(
            f"'{tensor.name}' is too {fault}: axis {axis} has {shape[axis]} elements, "
            f"and must have at {side} {bound}",
            hint=f"its extent is {extent}, and the size '{name}' is at least 1",
        )


def _check_range(name: str, sizes: Mapping[str, int], origins: Mapping[str, str]) -> None:
    if not 1 <= sizes[name] <= limits.MAGNITUDE:
        bound = "at least 1" if sizes[name] < 1 else f"at most {limits.MAGNITUDE}"
        raise UsageError(f"the size '{name}' must be {bound}, but {origins[name]} makes it {sizes[name]}")


def _wrong_shape(
    tensor: TensorSpec, shape: Shape, sizes: Mapping[str, int], origins: Mapping[str, str]
) -> UsageError:
    names = sorted({name for extent in tensor.extents for name in extent.names})
    expected = f"({', '.join(map(str, tensor.extents))}{',' * (len(tensor.extents) == 1)})"
    if names and all(name in sizes for name in names):
        expected += f" = {shape_of(tensor, sizes)}"
    hint = "; ".join(f"{name} = {sizes[name]} from {origins[name]}" for name in names if name in sizes)
    return UsageError(
        f"'{tensor.name}' must have shape {expected}, but it has shape {shape}", hint=hint or None
    )
