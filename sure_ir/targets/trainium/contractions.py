"""Recognises the sums of products that the tensor engine can take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sure_ir.analysis.intervals import Ranges
from sure_ir.analysis.vectors import primitive
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.nodes import (
    Fold,
    Scan,
    combined,
    contains,
    divided,
    forms_in,
    guarded_factors,
    outermost_folds,
    real,
    renamed,
    slides,
    streams,
)
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.regions import COLUMN, LANE

NO_CHANNEL = "one.channel"


@dataclass(frozen=True)
class Window:
    """The moving operand uses `axis` and `tap` only as `stride * axis + dilation * tap`.

    So one window along that sum, once it is in SBUF, serves every tap.
    """

    axis: str
    tap: str
    stride: int
    dilation: int

    @property
    def name(self) -> str:
        return f"{self.axis}.in"

    @property
    def position(self) -> Affine:
        return Affine.of(self.axis) * self.stride + Affine.of(self.tap) * self.dilation

    @property
    def point(self) -> dict[str, Affine]:
        """Values of `axis` and `tap` that give any position in the window, which is the index `name`."""
        along = pow(self.stride, -1, abs(self.dilation))
        across = (1 - along * self.stride) // self.dilation
        return {self.axis: Affine.of(self.name) * along, self.tap: Affine.of(self.name) * across}

    def restated(self, moving: ex.Expr) -> ex.Expr:
        return ex.substitute(moving, self.point)


def window_of(operand: ex.Expr, axis: str, tap: str) -> Window | None:
    pairs = {(form.coefficient(axis), form.coefficient(tap)) for form in forms_in(operand)} - {(0, 0)}
    if not all(along and across for along, across in pairs):
        return None
    ratios = {primitive((a, b) if a > 0 else (-a, -b)) for a, b in pairs}
    return Window(axis, tap, *ratios.pop()) if len(ratios) == 1 else None


@dataclass(frozen=True)
class Contraction:
    """`fold` sums `stationary * moving`. Only the first uses `lanes`, and only the second `columns`."""

    fold: Fold
    stationary: ex.Expr
    moving: ex.Expr
    guards: tuple[Affine, ...]
    """Where one of these is negative the product is 0."""
    extents: dict[str, int]
    lanes: str
    """The axis of the result that lies along the partitions."""
    columns: str
    rows: str | None
    """A second axis of the moving operand, so that short rows can lie side by side."""
    batch: tuple[str, ...]
    """The other axes of the result that the stationary operand uses."""
    outer: tuple[str, ...]
    """The rest of the result's axes."""
    channels: str
    """The summed axis that lies along the partitions."""
    taps: tuple[str, ...]
    """The other summed axes."""
    twins: tuple[Contraction, ...] = ()
    """Other sums of the same shape that the epilogue needs, as a gated layer does."""

    @property
    def moving_axes(self) -> tuple[str, ...]:
        return (self.rows, self.columns) if self.rows else (self.columns,)

    def windows(self) -> list[Window]:
        found: list[Window] = []
        for axis in reversed(self.moving_axes):
            taps = (tap for tap in reversed(self.taps) if all(tap != window.tap for window in found))
            found += [window for tap in taps if (window := self._window(axis, tap))][:1]
        return found[::-1]

    def _window(self, axis: str, tap: str) -> Window | None:
        return None if tap in divided(forms_in(self.fold)) else window_of(self.moving, axis, tap)


def contractions_in(part: Part) -> Iterator[Contraction]:
    """The ways for the tensor engine to take a sum, with the rest of the body as its epilogue. Best first."""
    folds = [fold for fold in outermost_folds(part.body) if fold.names >= part.axes.keys()]
    for fold in [] if contains(part.body, Scan) else folds:
        ways = list(recognise(fold, part.axes, part.stepwise))
        for way in ways:
            twins = (_twin(way, other, part) for other in folds if other != fold)
            yield replace(way, twins=tuple(filter(None, twins))[: TUNING.twins])
        if ways:
            return


def _twin(first: Contraction, fold: Fold, part: Part) -> Contraction | None:
    if [*fold.extents.values()] != [*first.fold.extents.values()] or not fold.names.isdisjoint(
        first.fold.extents
    ):
        return None
    for way in recognise(renamed(fold, list(first.fold.extents)), part.axes, part.stepwise):
        if replace(way, fold=first.fold, stationary=first.stationary, moving=first.moving) == first:
            return replace(way, fold=fold) if way.windows() == first.windows() else None
    return None


def recognise(fold: Fold, axes: Ranges, stepwise: frozenset[str] = frozenset()) -> Iterator[Contraction]:
    """`axes` are those of the result, with the contiguous one last. Those in `stepwise` stay loops."""
    guards, factors = guarded_factors(fold.term)
    if fold.op != "add" or len(factors) < 2:
        return
    stepwise |= divided(forms_in(fold))
    extents = {name: len(values) for name, values in axes.items()} | fold.extents
    extents |= dict.fromkeys((LANE, COLUMN, NO_CHANNEL), 1)
    plain = [axis for axis in fold.extents if axis not in stepwise and not slides(fold, axis, axes)]
    # Beside other summed axes, a short one that slides does better as a tap.
    least = TUNING.block_channels if len(fold.axes) == 1 else 128
    blocked = (axis for axis in fold.extents if axis not in (*stepwise, *plain) and extents[axis] >= least)
    plain += [axis for axis in blocked if _is_within_block(fold, axis, axes)]
    channels = max(plain, key=lambda axis: (min(extents[axis], 128), streams(fold, axis)), default=NO_CHANNEL)
    usable = [axis for axis in axes if axis not in stepwise]
    for lanes, columns in _pairings(usable, extents):
        stays = [lanes in f.names if lanes != LANE else f.names.isdisjoint(axes) for f in factors]
        stationary = [factor for factor, stay in zip(factors, stays, strict=True) if stay]
        moving = [factor for factor, stay in zip(factors, stays, strict=True) if not stay]
        used = frozenset().union(*(factor.names for factor in stationary))
        own = [guard for guard in guards if lanes in guard.names or guard.names <= used]
        used = used.union(*(guard.names for guard in own))
        others = [axis for axis in axes if axis not in (lanes, columns)]
        if not stationary or not moving or columns in used:
            continue
        # With a vector for one operand most of the array idles. That pays only for long, plain sums.
        if (columns == COLUMN and len(plain) < len(fold.axes)) or (
            lanes == LANE and extents[channels] < TUNING.matvec_channels
        ):
            continue
        rows = next((axis for axis in reversed(others) if axis in usable and axis not in used), None)
        yield Contraction(
            fold,
            ex.choose(where(own), combined("mul", stationary), real(0)),
            ex.choose(where(g for g in guards if lanes not in g.names), combined("mul", moving), real(0)),
            tuple(guards),
            extents,
            lanes,
            columns,
            rows,
            tuple(axis for axis in others if axis in used),
            tuple(axis for axis in others if axis not in used and axis != rows),
            channels,
            tuple(axis for axis in fold.extents if axis != channels),
        )


def _is_within_block(fold: Fold, axis: str, axes: Ranges) -> bool:
    """Whether the results' stretches of `axis` do not overlap, as with heads side by side in a row."""
    return all(
        abs(index.coefficient(other)) >= abs(index.coefficient(axis)) * fold.extents[axis]
        for read in ex.reads(fold)
        for index in read.indices
        for other in index.names.intersection(axes)
    )


def _pairings(axes: list[str], extents: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Choices of lanes and columns, the best first: the result is stored along its columns."""
    widest = sorted(axes, key=lambda axis: (-min(extents[axis], 128), -axes.index(axis)))
    yield from ((lanes, columns) for columns in reversed(axes) for lanes in widest if lanes != columns)
    yield from ((lanes, COLUMN) for lanes in widest)
    yield from ((LANE, columns) for columns in reversed(axes))
