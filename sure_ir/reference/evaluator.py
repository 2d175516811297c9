"""Running the systems of a function: every value, a wavefront at a time, and then the outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from sure_ir import limits
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.expressions import COMPUTED
from sure_ir.dialects.model import Function, System, Tensor
from sure_ir.reference.bodies import Body, Memory, require_inside
from sure_ir.reference.graph import Graph
from sure_ir.reference.numbering import Block
from sure_ir.reference.numerics import DTYPES
from sure_ir.reference.points import BATCH, Array, TooLarge
from sure_ir.reference.short_form import run_short_form

_FEW = 4
"""Fewer points than this are faster one by one than as an array."""


def evaluate(
    function: Function, inputs: Mapping[str, Array], sizes: Mapping[str, int] | None = None
) -> dict[str, Array]:
    """The outputs of `function`, in ordinary or lean form. `sizes` gives each symbolic size.

    An output's initial value may come among `inputs`. It is zeros otherwise. No input is modified.
    """
    limits.allow_deep_expressions()
    if missing := [name for name in function.inputs if name not in inputs]:
        raise UsageError(f"the input '{missing[0]}' is missing")
    tensors = dict(inputs)
    for general in function.systems:
        system = general.specialized(sizes)
        if system.symbols:
            raise UsageError(f"the symbolic size '{system.symbols[0]}' needs a value")
        with np.errstate(all="ignore"), _within_limits(system):
            tensors |= _run_short(system, tensors) if system.is_short else _run(system, tensors)
    return {name: tensors[name] for name in function.outputs}


@contextmanager
def _within_limits(system: System) -> Iterator[None]:
    limit = limits.REFERENCE_VALUES
    try:
        yield
    except TooLarge:
        raise TooLarge(
            f"this system is too large for the reference evaluator, which holds at most {limit:,} values"
            f" and {limits.REFERENCE_READS:,} reads of them",
            system.location,
            "use smaller sizes (-D); native code has no such limit",
        ) from None


def _contents(tensor: Tensor, given: Array | None) -> Array:
    shape, dtype = tuple(max(0, extent.constant) for extent in tensor.extents), DTYPES[tensor.element]
    if given is None:
        if math.prod(shape) > limits.REFERENCE_ELEMENTS:
            raise SureError(f"'{tensor.name}', of shape {shape}, is too large for the reference evaluator")
        return np.zeros(shape, dtype)
    if np.shape(given) != shape:
        raise UsageError(f"'{tensor.name}' must have shape {shape}, not {np.shape(given)}")
    return np.asarray(given, dtype)


def _run_short(system: System, given: Mapping[str, Array]) -> dict[str, Array]:
    tensors = {
        name: _contents(tensor, given.get(name) if tensor in system.inputs else None)
        for name, tensor in system.declared.items()
    }
    run_short_form(system, tensors)
    return {tensor.name: tensors[tensor.name] for tensor in system.outputs}


def _run(system: System, given: Mapping[str, Array]) -> dict[str, Array]:
    graph = Graph(system, limits.REFERENCE_VALUES)
    tensors = {name: _contents(tensor, given.get(name)) for name, tensor in system.tensors.items()}
    numbering = graph.numbering
    blocks = [block for block in numbering.blocks if not block.definition.is_output]
    # Pages that are never touched cost nothing, so each type can have room for every value.
    values = {element: np.empty(numbering.count, DTYPES[element]) for element in COMPUTED}
    memory = Memory(numbering, values, system.tensors, tensors)
    bodies = [Body(block.definition.body, memory, graph.sources.get(block)) for block in blocks]
    destinations = [values[block.definition.body.type][block.span] for block in blocks]
    for owner, positions in _in_order(graph):
        body, points, destination = bodies[owner], blocks[owner].points, destinations[owner]
        for at in positions.tolist() if len(positions) < _FEW and body.takes_scalars else (positions,):
            destination[at] = body(at, points.at(at) if body.needs_indices else {})
    return {tensor.name: _written(tensor, memory) for tensor in system.outputs}


def _in_order(graph: Graph) -> Iterator[tuple[int, Array]]:
    """Positions in one block after another, each after all the values that they read."""
    numbering = graph.numbering
    firsts = np.array([block.first for block in numbering.blocks], np.int64)
    order = graph.levels.astype(np.int64) << 32
    order |= np.arange(len(order), dtype=np.int32)
    order.sort()
    for start in range(0, len(order), BATCH):
        levels, numbers = order[start : start + BATCH] >> 32, order[start : start + BATCH] & 0xFFFFFFFF
        owners = numbering.owners(numbers)
        positions = numbers - firsts[owners]
        cuts = np.flatnonzero(np.diff(levels, prepend=-1) | np.diff(owners, prepend=-1)).tolist()
        for owner, begin, end in zip(owners[cuts].tolist(), cuts, [*cuts[1:], len(numbers)], strict=True):
            yield owner, positions[begin:end]


def _written(tensor: Tensor, memory: Memory) -> Array:
    initial = memory.tensors[tensor.name]
    result = np.zeros(initial.size, initial.dtype) if tensor.zeroed else initial.flatten()
    outputs = memory.numbering.of_kind("output")
    faces = [face for face in outputs if face.definition.target == tensor.name and face.points.count]
    if faces:
        places, values = map(np.concatenate, zip(*(_writes(face, memory) for face in faces), strict=True))
        reached = np.zeros(result.size, np.bool_)
        reached[places] = True
        if np.count_nonzero(reached) < len(places):
            last = _last_writers(faces, places)
            places, values = places[last], values[last]
        result[places] = values
    return result.reshape(initial.shape)


def _writes(face: Block, memory: Memory) -> tuple[Array, Array]:
    """The row-major place that each point of an output face writes, and what it writes there."""
    definition, tensor = face.definition, memory.tensors[face.definition.target]
    body = Body(definition.body, memory)
    places, values = np.empty(face.points.count, np.int64), np.empty(face.points.count, tensor.dtype)
    for span, names in face.points.batches():
        subscripts = tuple(subscript.evaluate(names) for subscript in definition.subscripts)
        require_inside(definition.target, subscripts, tensor.shape, definition.location)
        places[span] = np.ravel_multi_index(subscripts, tensor.shape) if subscripts else 0
        values[span] = body(np.arange(span.start, span.stop), names)
    return places, values


def _last_writers(faces: list[Block], places: Array) -> Array:
    """For each place, the lexicographically last point that writes it; at one point, the later face."""
    if len({face.definition.indices for face in faces}) > 1:
        definition = faces[0].definition
        raise SureError(
            f"faces with different indices write one element of '{definition.target}'", definition.location
        )
    columns = [np.concatenate(axis) for axis in zip(*(face.points.columns for face in faces), strict=True)]
    order = np.lexsort([*reversed(columns), places])
    last: Array = order[np.diff(places[order], append=-1) != 0]
    return last
