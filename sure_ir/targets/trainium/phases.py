"""An index that is divided by a small number is taken in phases. Within one, the division is a stride."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.contractions import contractions_in
from sure_ir.targets.trainium.folds import refolded
from sure_ir.targets.trainium.guards import ceil_div, narrow_windows, period_of, where
from sure_ir.targets.trainium.nodes import Fold, Scan, contains, divided, forms_in, guarded_factors
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.regions import Span, Tile, cut


def inner_periods(part: Part) -> dict[str, int]:
    """The last axes, if a tile can hold all their phases and so be stored in whole rows."""
    if not part.stepwise or contains(part.body, Scan):
        return {}
    forms, barred = list(forms_in(part.body)), divided([*part.subscripts, *part.guards])
    last = list(part.axes)[-2 if len(part.axes) > 2 else -1 :]
    periods = {axis: period_of(axis, forms) for axis in last if axis not in barred}
    return {
        a: period
        for a, period in periods.items()
        if 1 < period <= TUNING.phases and period < len(part.axes[a])
    }


def specialised(
    builder: Builder, tile: Tile, periods: Mapping[str, int], ranges: Ranges
) -> Iterator[tuple[Tile, dict[str, Affine]]]:
    """Loop over the phases of a tile. In each, an axis counts periods, and a form gives its former value."""
    spans, values = {}, {}
    with ExitStack() as loops:
        for axis, period in periods.items():
            span, origin, name = tile.spans[axis], ranges[axis].start, f"{axis}.phase"
            spans[name] = phase = loops.enter_context(cut(builder, name, Span.over(range(period)), 1))
            start = builder.let(f"{axis}_from", (span.start - origin) // period)
            count = (span.count - phase.start + (period - 1)) // period
            if span.count.is_constant and span.count.constant % period == 0:
                count = span.count // period
            spans[axis] = Span(
                start, start + builder.let(f"{axis}_count", count), ceil_div(span.size, period)
            )
            values[axis] = Affine.of(axis) * period + Affine.of(name) + origin
            loops.enter_context(builder.when(where([spans[axis].count - 1])))
        yield tile.with_spans(spans).along(*tile.axes), values


def with_outer_phases(part: Part) -> Part:
    """The phases of the other divided axes become loops around the tiles."""
    forms, inner = [*forms_in(part.body), *part.subscripts, *part.guards], inner_periods(part)
    for axis, values in list(part.axes.items()):
        period = period_of(axis, forms)
        if 1 < period <= TUNING.phases and len(values) > 2 * period and axis not in inner:
            phase = f"{axis}.phase"
            position = Affine.of(axis) * period + Affine.of(phase)
            axes = {
                phase: range(period),
                **part.axes,
                axis: range(values.start // period, values[-1] // period + 1),
            }
            part = part.changed({axis: position}, axes, [position - values.start, -position + values[-1]])
    return part


@dataclass(frozen=True)
class Phase:
    numbers: tuple[int, ...]
    positions: Mapping[str, Affine]
    """The former value of each axis that now counts periods."""
    part: Part
    """Without divisions. All phases are as long as the first, so some points may lie beyond the result."""


def phases_of(part: Part) -> list[Phase]:
    """For a sum whose taps differ from phase to phase, as in a transposed convolution."""
    periods = {axis: _period_of_sums(part, axis) for axis in part.axes}
    inner = inner_periods(part)
    periods = {
        axis: period
        for axis, period in periods.items()
        if 1 < period < len(part.axes[axis]) and (axis in inner or _slides(part, axis))
    }
    is_real = part.body.type == "f32" and not part.is_integer
    if not periods or prod(periods.values()) > TUNING.phases or part.counters or not is_real:
        return []
    axes = {**part.axes, **{a: range(ceil_div(len(part.axes[a]), period)) for a, period in periods.items()}}
    phases = []
    for numbers in product(*map(range, periods.values())):
        positions = {
            axis: Affine.of(axis) * period + (part.axes[axis].start + number)
            for (axis, period), number in zip(periods.items(), numbers, strict=True)
        }
        body = refolded(ex.substitute(part.body, positions), axes)
        phases.append(Phase(numbers, positions, replace(part, axes=axes, body=body, guards=(), moments=None)))
    # Without taps the vector engine takes all phases in one tile, so only the tensor engine gains.
    pays = any(_slides(part, axis) for axis in periods) or any(contractions_in(phases[0].part))
    return phases if pays else []


def one_for_each_phase(part: Part, new_buffer: Callable[[str], str]) -> list[Part]:
    """Each phase as a part with a buffer in HBM, and one more that interleaves their results."""
    if not (phases := phases_of(part)):
        return []
    name, periods = (
        new_buffer(f"{part.target}_phases"),
        {a: p.coefficient(a) for a, p in phases[0].positions.items()},
    )
    parts = [
        replace(
            phase.part,
            target=name,
            subscripts=(*map(Affine.of, phase.numbers), *variables(part.axes)),
            overwrites=False,
            origin=None if any(phase.numbers) else part.origin,
        )
        for phase in phases
    ]
    offsets = {axis: Affine.of(axis) - values.start for axis, values in part.axes.items()}
    indices = [offsets[axis] % period for axis, period in periods.items()]
    indices += [offsets[axis] // periods[axis] if axis in periods else Affine.of(axis) for axis in part.axes]
    return [*parts, replace(part, body=ex.Read(name, tuple(indices), type="f32"), origin=None)]


def _slides(part: Part, axis: str) -> bool:
    """Whether `axis` shares a form with an axis of some sum."""
    folds = (node for node in ex.walk(part.body) if isinstance(node, Fold))
    return any(
        axis in form.names and form.names & fold.extents.keys() for fold in folds for form in forms_in(fold)
    )


def _period_of_sums(part: Part, axis: str) -> int:
    folds = [
        node
        for node in ex.walk(part.body)
        if isinstance(node, Fold) and len(guarded_factors(node.term)[1]) > 1
    ]
    # A guard such as 0 <= i - 2 * u < 4 divides i as well.
    strides = [
        abs(guard.coefficient(name))
        for fold in folds
        for guard, _ in narrow_windows(fold.guards)
        for name in fold.extents
        if abs(guard.coefficient(axis)) == 1
    ]
    return max([period_of(axis, list(forms_in(*folds))), *strides])
