"""The right side of a definition, as a function of many points at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Tensor
from sure_ir.reference.numbering import Numbering
from sure_ir.reference.numerics import DTYPES, WIDER, converted, operation
from sure_ir.reference.points import Array, Names
from sure_ir.reference.reductions import reducer
from sure_ir.reference.scopes import among, branches, steps, unconditional

_Step = Callable[[Any, Names, list[Any]], Any]
"""From the positions of some points, their indices and the results so far, to the next result."""


@dataclass(frozen=True)
class Memory:
    numbering: Numbering
    values: Mapping[str, Array]
    """For each type, the values of that type, by their number."""
    declared: Mapping[str, Tensor]
    tensors: Mapping[str, Array]


class Body:
    """`sources` gives the numbers read by the taps that were looked up beforehand.

    `wide` names the accumulators of the unordered reductions around, which hold extra precision.
    """

    def __init__(
        self,
        root: ex.Expr,
        memory: Memory,
        sources: Mapping[ex.Tap, Array] | None = None,
        wide: frozenset[str] = frozenset(),
    ) -> None:
        self._memory = memory
        self._wide = wide
        self._sources = sources or {}
        nodes = unconditional(root)
        self._slots = {node: slot for slot, node in enumerate(nodes)}
        self._steps = [self._step(node) for node in nodes]
        self.needs_indices = not all(isinstance(n, ex.Apply | ex.Const) or n in self._sources for n in nodes)
        self.takes_scalars = not any(
            isinstance(node, ex.If | ex.Reduce | ex.Lookup | ex.Reduction) for node in nodes
        )
        """Whether one position may stand in place of an array of them."""

    def __call__(self, positions: Any, names: Names) -> Any:
        results: list[Any] = []
        for step in self._steps:
            results.append(step(positions, names, results))
        return results[-1]

    def _step(self, node: ex.Expr) -> _Step:
        match node:
            case ex.Const():
                value = converted(node.value, node.type)
                return lambda positions, names, results: value
            case ex.IndexValue():
                return lambda positions, names, results: converted(node.index.evaluate(names), node.type)
            case ex.Accumulator():
                return lambda positions, names, results: names[node.free_name]
            case ex.Read():
                return lambda positions, names, results: self._read(node, names)
            case ex.Tap():
                return self._tap(node)
            case ex.Apply():
                return self._apply(node)
            case ex.If():
                return self._if(node)
            case ex.Lookup():
                return self._lookup(node)
            case ex.Reduction():
                evaluate = reducer(node, Body(node.term, self._memory))
                return lambda positions, names, results: evaluate(positions, names)
        assert isinstance(node, ex.Reduce)
        return self._reduce(node)

    def _apply(self, node: ex.Apply) -> _Step:
        function, slots = operation(node), [self._slots[operand] for operand in node.operands]
        if len(slots) == 2:
            left, right = slots
            return lambda positions, names, results: function(results[left], results[right])
        return lambda positions, names, results: function(*[results[slot] for slot in slots])

    def _tap(self, tap: ex.Tap) -> _Step:
        values, numbering = self._memory.values[tap.type], self._memory.numbering
        if tap in self._sources:
            read = self._sources[tap]
            return lambda positions, names, results: values[read[positions]]
        return lambda positions, names, results: values[numbering.read_by(tap, len(positions), names)]

    def _read(self, read: ex.Read, names: Names) -> Any:
        tensor, fill = self._memory.tensors[read.source], self._memory.declared[read.source].fill
        subscripts = [index.evaluate(names) for index in read.indices]
        if fill is None:
            require_inside(read.source, subscripts, tensor.shape, read.location)
            return tensor[tuple(subscripts)]
        inside = _inside(subscripts, tensor.shape)
        values = np.full(inside.shape, converted(fill, read.type))
        values[inside] = tensor[
            tuple(np.broadcast_to(subscript, inside.shape)[inside] for subscript in subscripts)
        ]
        return values[()]

    def _dtype(self, node: ex.Expr) -> np.dtype[Any]:
        """A partial sum keeps its extra precision until the outermost unordered reduction ends."""
        plain = DTYPES[node.type]
        return plain if node.names.isdisjoint(self._wide) else WIDER.get(node.type, plain)

    def _if(self, node: ex.If) -> _Step:
        bodies = {branch: Body(branch, self._memory, wide=self._wide) for branch in node.children}
        dtype = self._dtype(node)

        def choose(positions: Array, names: Names, results: list[Any]) -> Array:
            values = np.empty(len(positions), dtype)
            for branch, taken, inner in branches(node, len(positions), names):
                values[taken] = bodies[branch](positions[taken], inner)
            return values

        return choose

    def _lookup(self, node: ex.Lookup) -> _Step:
        key, body = Body(node.key, self._memory), Body(node.body, self._memory)
        fill, extent = Body(node.fill or ex.Const(0, type=node.type), self._memory), node.extent.constant

        def look_up(positions: Array, names: Names, results: list[Any]) -> Array:
            keys = np.broadcast_to(key(positions, names), len(positions)).astype(np.int64)
            inside = (keys >= 0) & (keys < extent)
            if node.fill is None and not inside.all():
                raise SureError(
                    f"{node.failure}: it is {keys[np.argmin(inside)]}, and the extent is {extent}",
                    next((read.location for read in node.reads), None),
                    "correct the data, or declare a fill value for reads outside the extents",
                )
            values = np.full(len(positions), fill(positions, names), DTYPES[node.type])
            if inside.any():
                values[inside] = body(positions[inside], among({**names, node.axis: keys}, inside))
            return values

        return look_up

    def _reduce(self, node: ex.Reduce) -> _Step:
        accumulator, dtype = node.accumulator.free_name, self._dtype(node)
        if node.ordered:
            wide, running = self._wide - {accumulator}, dtype
        else:
            wide, running = self._wide | {accumulator}, WIDER.get(node.type, dtype)
        seed, step = Body(node.seed, self._memory, wide=self._wide), Body(node.step, self._memory, wide=wide)

        def accumulate(positions: Array, names: Names, results: list[Any]) -> Array:
            values = np.full(len(positions), seed(positions, names), running)
            for active, inner in steps(node, len(positions), names):
                values[active] = step(positions[active], {**inner, accumulator: values[active]})
            return values.astype(dtype, copy=False)

        return accumulate


def require_inside(
    tensor: str, subscripts: Sequence[Any], shape: tuple[int, ...], location: Location | None
) -> None:
    inside = _inside(subscripts, shape)
    if not inside.all():
        at = np.argmin(inside)
        element = "".join(
            f"[{np.broadcast_to(subscript, inside.shape).flat[at]}]" for subscript in subscripts
        )
        extents = "".join(f"[{extent}]" for extent in shape)
        raise SureError(f"{tensor}{element} is outside {tensor}{extents}", location)


def _inside(subscripts: Sequence[Any], shape: tuple[int, ...]) -> Array:
    inside: Any = True
    for subscript, extent in zip(subscripts, shape, strict=True):
        inside = inside & (subscript >= 0) & (subscript < extent)
    return np.asarray(inside)
