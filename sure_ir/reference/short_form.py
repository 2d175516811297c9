"""Running a system in the short form as it is written: each element after those that it reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System
from sure_ir.reference.bodies import Body, Memory
from sure_ir.reference.graph import free_schedule
from sure_ir.reference.numbering import Numbering
from sure_ir.reference.points import BATCH, Array, Names, Points, TooLarge, list_points
from sure_ir.reference.reductions import Terms
from sure_ir.reference.scopes import branches, unconditional


@dataclass(frozen=True)
class _Elements:
    """What one definition gives: its points, and the row-major place of each in its tensor."""

    definition: Definition
    points: Points
    places: Array


def run_short_form(system: System, tensors: Mapping[str, Array]) -> None:
    """`tensors` has an array for each input, and a new one to fill for each output and local."""
    memory = Memory(Numbering(replace(system, definitions=()), 0, 0), {}, system.declared, tensors)
    for group in _groups(system):
        blocks = [block for name in group for block in _blocks(system, name, tensors[name])]
        bodies = [Body(block.definition.body, memory) for block in blocks]
        for number, positions in _in_order(blocks, {name: tensors[name] for name in group}):
            block, body = blocks[number], bodies[number]
            at = int(positions[0]) if len(positions) == 1 and body.takes_scalars else positions
            tensors[block.definition.target].flat[block.places[at]] = body(at, block.points.at(at))


def _groups(system: System) -> list[list[str]]:
    """The tensors that depend on one another, each group after those that it reads."""
    reach = {definition.target: {definition.target} for definition in system.definitions}
    for definition in system.definitions:
        reach[definition.target] |= {read.source for read in ex.reads(definition.body)} & reach.keys()
    for middle, beyond in reach.items():
        for reached in reach.values():
            if middle in reached:
                reached |= beyond
    groups: dict[frozenset[str], list[str]] = {}
    for name, reached in reach.items():
        groups.setdefault(frozenset(reached), []).append(name)
    return [groups[reached] for reached in sorted(groups, key=len)]


def _blocks(system: System, name: str, tensor: Array) -> Iterator[_Elements]:
    is_defined = np.zeros(tensor.size, np.bool_)
    for definition in sorted((d for d in system.definitions if d.target == name), key=lambda d: d.otherwise):
        points = list_points(
            definition.indices, system.domain_of(definition), limits.REFERENCE_VALUES, definition.location
        )
        places = np.zeros(points.count, np.int64)
        for subscript, extent in zip(definition.subscripts, tensor.shape, strict=True):
            places = places * extent + points.values_of(subscript)
        is_new = ~is_defined[places]
        if not (definition.otherwise or is_new.all()):
            raise SureError(f"two definitions give an element of '{name}'", definition.location)
        is_defined[places] = True
        if is_new.any():
            columns = tuple(column[is_new] for column in points.columns)
            yield _Elements(definition, Points(points.indices, columns, int(is_new.sum())), places[is_new])


def _in_order(blocks: list[_Elements], tensors: Mapping[str, Array]) -> Iterator[tuple[int, Array]]:
    """Positions in one block after another, each after all the elements of `tensors` that it reads."""
    firsts = np.cumsum([0, *(block.points.count for block in blocks)])
    edges = list(_edges(blocks, firsts, tensors))
    waiting = np.zeros(firsts[-1], np.int32)
    for readers, _ in edges:
        np.add.at(waiting, readers, 1)
    levels = free_schedule(waiting, edges) if edges else waiting
    if (levels < 0).any():
        definition = blocks[np.searchsorted(firsts, np.argmax(levels < 0), side="right") - 1].definition
        raise SureError(
            f"an element of '{definition.target}' waits for a cycle of reads", definition.location
        )
    order = np.argsort(levels, kind="stable")
    for start in range(0, len(order), BATCH):
        numbers = order[start : start + BATCH]
        owners = np.searchsorted(firsts, numbers, side="right") - 1
        cuts = np.flatnonzero(np.diff(levels[numbers], prepend=-1) | np.diff(owners, prepend=-1)).tolist()
        positions = numbers - firsts[owners]
        for owner, begin, end in zip(owners[cuts].tolist(), cuts, [*cuts[1:], len(numbers)], strict=True):
            yield owner, positions[begin:end]


def _edges(
    blocks: list[_Elements], firsts: Array, tensors: Mapping[str, Array]
) -> Iterator[tuple[Array, Array]]:
    """Arrays of readers, each with what they read. Elements are numbered block by block."""
    numbers = {name: np.full(tensor.shape, -1, np.int32) for name, tensor in tensors.items()}
    for block, first in zip(blocks, firsts, strict=False):
        numbers[block.definition.target].flat[block.places] = first + np.arange(block.points.count)
    room = limits.REFERENCE_READS
    for block, first in zip(blocks, firsts, strict=False):
        for span, names in block.points.batches():
            readers = np.arange(first + span.start, first + span.stop, dtype=np.int32)
            for edge in _reads(block.definition.body, readers, names, numbers):
                if (room := room - len(edge[0])) < 0:
                    raise TooLarge("too many reads to list")
                yield edge


def _reads_any(root: ex.Expr, tensors: Mapping[str, Array]) -> bool:
    return any(read.source in tensors for read in ex.reads(root))


def _reads(
    root: ex.Expr, readers: Array, names: Names, numbers: Mapping[str, Array]
) -> Iterator[tuple[Array, Array]]:
    for node in unconditional(root):
        if isinstance(node, ex.Apply) or not _reads_any(node, numbers):
            continue
        if isinstance(node, ex.Read):
            table, inside = numbers[node.source], np.ones(len(readers), np.bool_)
            subscripts = [np.broadcast_to(index.evaluate(names), len(readers)) for index in node.indices]
            for subscript, extent in zip(subscripts, table.shape, strict=True):
                inside &= (subscript >= 0) & (subscript < extent)
            read = np.broadcast_to(table[tuple(subscript[inside] for subscript in subscripts)], inside.sum())
            if (read < 0).any():
                raise SureError(f"{node} reads an element that no definition gives", node.location)
            yield readers[inside], read
        elif isinstance(node, ex.If):
            for branch, taken, inner in branches(node, len(readers), names):
                yield from _reads(branch, readers[taken], inner, numbers)
        elif isinstance(node, ex.Reduction):
            for owners, inner in Terms(node).at(len(readers), names):
                yield from _reads(node.term, readers[owners], inner, numbers)
        elif isinstance(node, ex.Lookup):
            for part in node.unconditional:
                yield from _reads(part, readers, names, numbers)
            # The key is not known yet, so all that it could name comes first.
            for key in range(node.extent.constant) if _reads_any(node.body, numbers) else ():
                yield from _reads(
                    node.body, readers, {**names, node.axis: np.full(len(readers), key)}, numbers
                )
