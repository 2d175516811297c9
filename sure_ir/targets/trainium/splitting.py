"""Splits a stage into stages that suit the engines better."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import lcm

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.targets.trainium.contractions import Contraction, recognise
from sure_ir.targets.trainium.intervals import Ranges, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    Scan,
    combined,
    contains,
    divided,
    flattened,
    forms_in,
    guarded,
    streams,
)
from sure_ir.targets.trainium.stages import Stage

_LONG = 1024
"""From this length on, a lone axis is spread over the partitions."""
_SHORT_FOLD = 128
_PERIOD_MAX = 16


def stepwise_axes(stage: Stage) -> frozenset[str]:
    return divided([*forms_in(stage.body), *stage.subscripts, *stage.guards])


def contraction_in(stage: Stage) -> Contraction | None:
    """The sum that the tensor engine computes, with the rest of the body as its epilogue."""
    if contains(stage.body, Scan):
        return None
    folds = (fold for fold in outermost_folds(stage.body) if fold.names >= stage.axes.keys())
    return next(filter(None, (recognise(fold, stage.axes, stepwise_axes(stage)) for fold in folds)), None)


def outermost_folds(root: ex.Expr) -> list[Fold]:
    found: dict[ex.Expr, list[Fold]] = {}
    for node in ex.walk(root):
        inner = (
            [] if isinstance(node, ex.Reduce) else [fold for child in node.children for fold in found[child]]
        )
        found[node] = [node] if isinstance(node, Fold) else list(dict.fromkeys(inner))
    return found[root]


@dataclass
class Splitter:
    partitions: int
    new_variable: Callable[[str], str]

    def split(self, stage: Stage) -> Iterator[Stage]:
        stage = _without_divisions(stage)
        stage = replace(stage, body=ex.rewrite(stage.body, lambda node: _term_by_term(node, stage.axes)))
        contraction = contraction_in(stage)
        earlier: list[Stage] = []
        body = self._extracted(
            stage.body, stage, stage.axes, contraction.fold if contraction else None, earlier
        )
        for part in earlier:
            yield from self.split(part)
        yield from self._spread(replace(stage, body=body))

    def _extracted(
        self, root: ex.Expr, stage: Stage, axes: Ranges, fused: Fold | None, earlier: list[Stage]
    ) -> ex.Expr:
        """Move out the folds that would be computed over and over, or on the wrong engine."""
        results: dict[ex.Expr, ex.Expr] = {}
        for fold in outermost_folds(root):
            own = {name: values for name, values in axes.items() if name in fold.names}
            is_whole_stage = fold == stage.body
            if (
                fold != fused
                and not (is_whole_stage and own == axes)
                and (own != axes or recognise(fold, own))
            ):
                results[fold] = self._computed_first(fold, stage, own, earlier)
            elif not axes and fold.volume >= _LONG:
                results[fold] = self._in_two_rounds(fold, stage, earlier)
            else:
                inner = {**{name: range(extent) for name, extent in fold.axes}, **axes}
                results[fold] = replace(fold, term=self._extracted(fold.term, stage, inner, None, earlier))
        return _with_replaced(root, results)

    def _computed_first(self, value: ex.Expr, stage: Stage, axes: Ranges, earlier: list[Stage]) -> ex.Expr:
        name = self.new_variable(f"{stage.target}_part")
        earlier.append(Stage(name, variables(axes), axes, value, stage.location, counters=stage.counters))
        return ex.Read(name, variables(axes), type="f32")

    def _in_two_rounds(self, fold: Fold, stage: Stage, earlier: list[Stage]) -> ex.Expr:
        """A fold to a single value, as one partial result for each partition and then a fold of those."""
        extents, term, tails = fold.extents, fold.term, []
        axis = max(extents, key=lambda name: (min(extents[name], self.partitions), not streams(term, name)))
        if extents[axis] >= _LONG and axis not in divided(forms_in(term)):
            lane, lanes = f"{axis}.lane", self._lanes(extents[axis])
            length, rest = divmod(extents[axis], lanes)
            if rest:
                tail = ex.substitute(term, {axis: Affine.of(axis) + lanes * length})
                tails.append(replace(fold, axes=tuple({**extents, axis: rest}.items()), term=tail))
            term = ex.substitute(term, {axis: Affine.of(lane) * length + Affine.of(axis)})
            extents, axis = {**extents, lane: lanes, axis: length}, lane
        elif len(extents) == 1:
            return fold
        count = extents.pop(axis)
        part = replace(fold, axes=tuple(extents.items()), term=term)
        partial = self._computed_first(part, stage, {axis: range(count)}, earlier)
        return combined(fold.op, [replace(fold, axes=((axis, count),), term=partial), *tails])

    def _lanes(self, extent: int) -> int:
        """One tile of partitions, or one for each core."""
        return self.partitions * (2 if extent >= 16 * _LONG else 1)

    def _spread(self, stage: Stage) -> Iterator[Stage]:
        """A long lone axis as a matrix, and the few points that are left over."""
        is_serial = any(
            isinstance(node, Scan) or (isinstance(node, Fold) and node.volume > _SHORT_FOLD)
            for node in ex.walk(stage.body)
        )
        usable = [axis for axis in stage.axes if axis not in stepwise_axes(stage)]
        if (
            len(usable) != 1
            or len(values := stage.axes[usable[0]]) < _LONG
            or is_serial
            or contraction_in(stage)
        ):
            yield stage
            return
        (axis,), lanes = usable, self._lanes(len(values))
        lane, length = f"{axis}.lane", len(values) // lanes
        others = {name: values for name, values in stage.axes.items() if name != axis}
        position = Affine.of(lane) * length + Affine.of(axis) + values.start
        yield stage.changed({axis: position}, {**others, lane: range(lanes), axis: range(length)})
        if rest := values[lanes * length :]:
            yield stage.changed({}, {**others, axis: rest})


def _with_replaced(root: ex.Expr, results: dict[ex.Expr, ex.Expr]) -> ex.Expr:
    """Outermost first, unlike `rewrite`, since a fold may also occur inside another."""
    if root not in results:
        results[root] = root.with_children(tuple(_with_replaced(child, results) for child in root.children))
    return results[root]


def _term_by_term(node: ex.Expr, axes: Ranges) -> ex.Expr:
    """A sum of several matrix products as a fold for each."""
    if not isinstance(node, Fold) or node.op != "add" or not node.names <= axes.keys():
        return node
    guards, term = guarded(node.term)
    terms = [ex.choose(where(guards), part, ex.constant(0, "f32")) for part in flattened("add", term)]
    folds = [replace(node, term=part) for part in terms]
    return combined("add", folds) if len(axes) > 1 and all(recognise(fold, axes) for fold in folds) else node


def _without_divisions(stage: Stage) -> Stage:
    """Take an axis that is divided by a small number in phases. Within one, the division is a stride."""
    forms = [*forms_in(stage.body), *stage.subscripts, *stage.guards]
    divisions = [atom for form in forms for atom, _ in form.terms if not isinstance(atom, str)]
    for axis, values in list(stage.axes.items()):
        period = lcm(*(division.divisor for division in divisions if axis in division.numerator.names))
        if 1 < period <= _PERIOD_MAX and len(values) > 2 * period:
            phase = f"{axis}.phase"
            position = Affine.of(axis) * period + Affine.of(phase)
            axes = {
                phase: range(period),
                **stage.axes,
                axis: range(values.start // period, values[-1] // period + 1),
            }
            stage = stage.changed({axis: position}, axes, [position - values.start, -position + values[-1]])
    return stage
