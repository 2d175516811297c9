"""A recurrence as nested scans: loops along one axis each, around rows that are independent.

A prefix sum is one scan. A tridiagonal solver is a scan forward and a scan back over the same rows. In a
solver that alternates directions, the step of an outer scan holds scans of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.graphs import components
from sure_ir.analysis.recurrences.axes import Axis, row_axes, time_axes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System

_MOST_DEFINITIONS = 60
"""Joining scans is cubic in them."""


@dataclass(frozen=True)
class Scan:
    """For each coordinate of `axis` in turn, run the parts of `step` at it."""

    axis: Axis
    step: tuple[int | Batch, ...]
    """A number is the position of a definition whose points at one coordinate are independent."""

    @property
    def members(self) -> list[int]:
        return _members(self.step)

    @property
    def is_flat(self) -> bool:
        return all(isinstance(part, int) for part in self.step)


@dataclass(frozen=True)
class Batch:
    """For each coordinate of the `rows`, in any order, run the parts at it."""

    rows: tuple[Axis, ...]
    parts: tuple[int | Scan, ...]

    @property
    def members(self) -> list[int]:
        return _members(self.parts)

    @property
    def scans(self) -> list[Scan]:
        return [part for part in self.parts if isinstance(part, Scan)]


@dataclass(frozen=True)
class ScanNest:
    flow: Dataflow
    parts: tuple[int | Batch, ...]

    @property
    def system(self) -> System:
        return self.flow.system

    @property
    def batches(self) -> list[Batch]:
        """Each before those inside it."""
        return list(_batches(self.parts))


@dataclass(frozen=True)
class Lifetime:
    """The innermost part of a nest that holds all the uses of a variable."""

    batch: Batch | None
    scan: Scan | None
    around: tuple[Axis, ...]
    """The axes along which no value outlives its coordinate, the rows of `batch` included."""
    depth: int = 0
    """How many coordinates of the axis of `scan` need cells of their own."""


def lifetime(nest: ScanNest, variable: str) -> Lifetime:
    flow = nest.flow
    edges = [edge for edge in flow.flows if edge.source in flow.equations[variable]]
    users = {*flow.equations[variable], *(edge.sink for edge in edges)}
    found, parts = Lifetime(None, None, ()), nest.parts
    while batch := next((p for p in parts if isinstance(p, Batch) and users <= set(p.members)), None):
        around = (*found.around, *([found.scan.axis] if found.scan else []), *batch.rows)
        scan = next((scan for scan in batch.scans if users <= set(scan.members)), None)
        if scan is None:
            return Lifetime(batch, None, around)
        lags = scan.axis.lags(flow.definitions, edges)
        longest = max(lags, default=0)
        oldest = [edge for edge, lag in zip(edges, lags, strict=True) if lag == longest]
        is_in_place = longest > 0 and all(_reads_in_time(flow, scan, edge) for edge in oldest)
        found, parts = Lifetime(batch, scan, around, longest + (not is_in_place)), scan.step
        if longest:
            break
    return found


def _reads_in_time(flow: Dataflow, scan: Scan, edge: Dependence) -> bool:
    """Whether a tap is done with the oldest value before this step puts a new one in its cell."""
    reader, tap = flow.definitions[edge.sink], edge.access
    if not reader.is_output and reader.target == tap.source:
        moved = [n for n, form in enumerate(tap.indices) if form != Affine.of(reader.indices[n])]
        # A reduction may keep its partial results in the cell that it computes.
        reduces = any(isinstance(node, ex.Reduce) for node in ex.walk(reader.body))
        if moved == [scan.axis.positions[tap.source]] and not reduces:
            return True
    place = {n: number for number, part in enumerate(scan.step) for n in _members([part])}
    writers = [n for n in flow.equations[tap.source] if _meet(flow, scan.axis, n, edge.sink)]
    return all(place[edge.sink] < place[writer] for writer in writers)


def _meet(flow: Dataflow, axis: Axis, first: int, second: int) -> bool:
    one, other = (flow.image(n, (axis.coordinates[n],)).range() for n in (first, second))
    return not one.is_disjoint(other)


def find_scans(flow: Dataflow, deep: bool = False) -> ScanNest | None:
    """With `deep`, scans along different axes are nested where they can be, and else only where they must."""
    if len(flow.definitions) > _MOST_DEFINITIONS:
        return None
    parts = _Nesting(flow, flow.flows, (), deep).parts(range(len(flow.definitions)))
    return ScanNest(flow, parts) if parts and not all(isinstance(part, int) for part in parts) else None


def _members(parts: Iterable[int | Scan | Batch]) -> list[int]:
    return [n for part in parts for n in ([part] if isinstance(part, int) else part.members)]


def _batches(parts: Iterable[int | Batch]) -> Iterator[Batch]:
    for part in parts:
        if isinstance(part, Batch):
            yield part
            for scan in part.scans:
                yield from _batches(scan.step)


def in_order(
    definitions: Sequence[Definition], members: Iterable[int], needed: Iterable[tuple[int, int]]
) -> list[int] | None:
    """Each definition after those that it needs, or None if there is a cycle. A pair is (source, reader).

    Borders come first and outputs last, so that the rest stand together and can share a loop.
    """
    ranked = sorted(members, key=lambda n: (definitions[n].is_output, bool(ex.taps(definitions[n].body))))
    needs: dict[int, list[int]] = {n: [] for n in ranked}
    for source, reader in needed:
        needs[reader].append(source)
    groups = components(needs)
    if any(len(group) > 1 or group[0] in needs[group[0]] for group in groups):
        return None
    return [n for (n,) in groups]


class _Nesting:
    """Orders definitions by the `edges` that the `outer` axes leave at one coordinate."""

    def __init__(
        self, flow: Dataflow, edges: Sequence[Dependence], outer: tuple[Axis, ...], deep: bool
    ) -> None:
        self._flow, self._definitions = flow, flow.definitions
        self._edges, self._outer, self._deep = edges, outer, deep
        self._scans: dict[tuple[int, ...], Scan | None] = {}

    def parts(self, members: Sequence[int]) -> tuple[int | Batch, ...] | None:
        runs: list[list[int]] = []
        for unit in self._units(members):
            if self._is_cyclic(unit) and not self._scan(unit):
                return None
            while run := next((run for run in self._movable(runs) if self._joins(run, unit)), None):
                runs.remove(run)
                unit = run + unit
            runs.append(unit)
        groups: list[list[list[int]]] = []
        for run in runs:
            if groups and self._shares_rows(groups[-1], run):
                groups[-1].append(run)
            else:
                groups.append([run])
        return tuple(part for group in groups for part in self._batch(group))

    def _movable(self, runs: Sequence[list[int]]) -> list[list[int]]:
        """Those that no later one reads, last first."""
        later = {n: number for number, run in enumerate(runs) for n in run}
        read = {
            later[e.source] for e in self._edges if later.get(e.sink, -1) > later.get(e.source, len(runs))
        }
        return [run for number, run in reversed(list(enumerate(runs))) if number not in read]

    def _among(self, members: Sequence[int]) -> list[Dependence]:
        return [edge for edge in self._edges if edge.source in members and edge.sink in members]

    def _in_order(self, members: Sequence[int], edges: Sequence[Dependence]) -> list[int] | None:
        return in_order(self._definitions, members, ((edge.source, edge.sink) for edge in edges))

    def _is_cyclic(self, members: Sequence[int]) -> bool:
        return self._in_order(members, self._among(members)) is None

    def _units(self, members: Sequence[int]) -> list[list[int]]:
        """The outputs, and the definitions of each cycle of variables, each after those that it reads."""

        def node(position: int) -> int | str:
            definition = self._definitions[position]
            return position if definition.is_output else definition.target

        needs: dict[int | str, list[int | str]] = {node(n): [] for n in members}
        for edge in self._among(members):
            needs[node(edge.sink)].append(node(edge.source))
        # An output follows its last source at once, so that it can join the scan that makes it.
        groups = components(needs)
        place = {name: n for n, group in enumerate(groups) for name in group}
        for name, sources in needs.items():
            if isinstance(name, int):
                place[name] = max(map(place.__getitem__, sources), default=len(groups))
        groups.sort(key=lambda group: (place[group[0]], isinstance(group[0], int)))
        return [[n for n in members if node(n) in group] for group in groups]

    def _scan(self, members: Sequence[int]) -> Scan | None:
        if (key := tuple(members)) not in self._scans:
            self._scans[key] = self._find_scan(members)
        return self._scans[key]

    def _find_scan(self, members: Sequence[int]) -> Scan | None:
        """A flat one if there is any."""
        edges = self._among(members)
        choices = []
        for axis in time_axes(self._definitions, members, edges):
            if all(map(axis.crosses, self._outer)):
                lags = axis.lags(self._definitions, edges)
                rest = [edge for edge, lag in zip(edges, lags, strict=True) if not lag]
                if (order := self._in_order(members, rest)) is not None:
                    return Scan(axis, tuple(order))
                choices.append((axis, rest))
        rows = row_axes(self._definitions, members, edges, self._outer)
        for axis, rest in choices:
            if step := _Nesting(self._flow, rest, (*self._outer, *rows, axis), self._deep).parts(members):
                return Scan(axis, step)
        return None

    def _joins(self, first: list[int], second: list[int]) -> bool:
        """Whether one scan can take both, and be no worse a scan than each is alone."""
        is_read = any(edge.source in first and edge.sink in second for edge in self._edges)
        if not is_read or not self._is_cyclic(first + second) or not (joint := self._scan(first + second)):
            return False
        for part in (first, second):
            if not self._is_cyclic(part):
                if any(map(self._is_contraction, part)):
                    return False
                continue
            alone = self._scan(part)
            assert alone is not None
            if self._deep and self._rank(part) == self._rank(first + second):
                continue
            if alone.is_flat and (not joint.is_flat or (self._rows(part) and not self._rows(first + second))):
                return False
        return True

    def _rank(self, members: Sequence[int]) -> int:
        return max(len(own.indices) for n in members if not (own := self._definitions[n]).is_output)

    def _is_contraction(self, position: int) -> bool:
        """Whether a sum uses each value that it taps for many points, which pays only if it runs whole."""
        definition = self._definitions[position]
        sums = [node for node in ex.walk(definition.body) if isinstance(node, ex.Reduce)]
        tapped = {name for tap in ex.taps(*sums) for name in tap.names}
        return any(node.names & set(definition.indices) - tapped for node in sums)

    def _rows(self, members: Sequence[int]) -> tuple[Axis, ...]:
        return row_axes(self._definitions, members, self._among(members), self._outer)

    def _shares_rows(self, group: Sequence[list[int]], run: list[int]) -> bool:
        """Whether `run` can follow the group row by row, so that only a few rows need be kept."""
        before = [n for earlier in group for n in earlier]
        if not self._is_cyclic(before) or (not self._is_cyclic(run) and any(map(self._is_contraction, run))):
            return False
        rows = self._rows(before + run)
        return bool(rows) and all(
            scan.is_flat and all(map(scan.axis.crosses, rows)) and len(self._rows(part)) == len(rows)
            for part in [*group, run]
            if self._is_cyclic(part) and (scan := self._scan(part))
        )

    def _batch(self, group: Sequence[list[int]]) -> list[int | Batch]:
        members = [n for run in group for n in run]
        if (order := self._in_order(members, self._among(members))) is not None:
            return [*order]
        parts: list[int | Scan] = []
        for run in group:
            scan = self._scan(run) if self._is_cyclic(run) else None
            parts += [scan] if scan else self._in_order(run, self._among(run)) or []
        return [Batch(self._rows(members), tuple(parts))]
