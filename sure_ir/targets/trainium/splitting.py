"""Splits a part into parts that suit the engines better."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import lcm, prod

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name, variables
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.contractions import Contraction, recognise
from sure_ir.targets.trainium.guards import ceil_div, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    Scan,
    combined,
    contains,
    divided,
    flattened,
    forms_in,
    guarded,
    real,
    replaced,
    streams,
)
from sure_ir.targets.trainium.parts import Part


def stepwise_axes(part: Part) -> frozenset[str]:
    return divided([*forms_in(part.body), *part.subscripts, *part.guards])


def contraction_in(part: Part) -> Contraction | None:
    """The sum that the tensor engine computes, with the rest of the body as its epilogue."""
    if contains(part.body, Scan):
        return None
    folds = (fold for fold in outermost_folds(part.body) if fold.names >= part.axes.keys())
    return next(filter(None, (recognise(fold, part.axes, stepwise_axes(part)) for fold in folds)), None)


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

    def split(self, part: Part) -> Iterator[Part]:
        part = _without_divisions(part)
        part = replace(part, body=ex.rewrite(part.body, lambda node: _term_by_term(node, part.axes)))
        contraction = contraction_in(part)
        earlier: list[Part] = []
        if contraction and (blocked := self._in_blocks(contraction, part, earlier)):
            part, contraction = replace(part, body=replaced(part.body, contraction.fold, blocked)), None
        body = self._extracted(part.body, part, part.axes, contraction.fold if contraction else None, earlier)
        for each in earlier:
            yield from self.split(each)
        yield from self._spread(replace(part, body=body))

    def _extracted(
        self, root: ex.Expr, part: Part, axes: Ranges, fused: Fold | None, earlier: list[Part]
    ) -> ex.Expr:
        """Move out the folds that would be computed over and over, or on the wrong engine."""
        results: dict[ex.Expr, ex.Expr] = {}
        for fold in outermost_folds(root):
            own = {name: values for name, values in axes.items() if name in fold.names}
            is_whole_stage = fold == part.body
            if (
                fold != fused
                and not (is_whole_stage and own == axes)
                and (own != axes or recognise(fold, own))
            ):
                results[fold] = self._computed_first(fold, part, own, earlier)
            elif not axes and fold.volume >= TUNING.long_axis:
                results[fold] = self._in_two_rounds(fold, part, earlier)
            else:
                inner = {**{name: range(extent) for name, extent in fold.axes}, **axes}
                results[fold] = replace(fold, term=self._extracted(fold.term, part, inner, None, earlier))
        return _with_replaced(root, results)

    def _in_blocks(self, contraction: Contraction, part: Part, earlier: list[Part]) -> ex.Expr | None:
        """A sum that is too long for one accumulator in PSUM, as a sum of the sums of its blocks."""
        fold, extents = contraction.fold, contraction.fold.extents
        units = dict.fromkeys(extents, 1) | {contraction.channels: self.partitions}
        steps = {axis: ceil_div(extents[axis], units[axis]) for axis in extents}
        if (chain := prod(steps.values())) <= TUNING.matmul_chain:
            return None
        axis = max(steps, key=steps.__getitem__)
        length = max(1, steps[axis] * TUNING.matmul_chain // chain) * units[axis]
        block, count = fresh_name(f"{axis}.block", fold.term.names), ceil_div(extents[axis], length)
        position = Affine.of(block) * length + Affine.of(axis)
        inside = where([-position + (extents[axis] - 1)] if extents[axis] % length else [])
        term = ex.choose(inside, ex.substitute(fold.term, {axis: position}), real(0))
        inner = replace(fold, axes=tuple({**extents, axis: length}.items()), term=term)
        partial = self._computed_first(inner, part, {block: range(count), **part.axes}, earlier)
        return replace(fold, axes=((block, count),), term=partial)

    def _computed_first(self, value: ex.Expr, part: Part, axes: Ranges, earlier: list[Part]) -> ex.Expr:
        name = self.new_variable(f"{part.target}_part")
        earlier.append(Part(name, variables(axes), axes, value, part.location, counters=part.counters))
        return ex.Read(name, variables(axes), type="f32")

    def _in_two_rounds(self, fold: Fold, part: Part, earlier: list[Part]) -> ex.Expr:
        """A fold to a single value, as one partial result for each partition and then a fold of those."""
        extents, term, tails = fold.extents, fold.term, []
        axis = max(extents, key=lambda name: (min(extents[name], self.partitions), not streams(term, name)))
        if extents[axis] >= TUNING.long_axis and axis not in divided(forms_in(term)):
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
        rest_of_fold = replace(fold, axes=tuple(extents.items()), term=term)
        partial = self._computed_first(rest_of_fold, part, {axis: range(count)}, earlier)
        return combined(fold.op, [replace(fold, axes=((axis, count),), term=partial), *tails])

    def _lanes(self, extent: int) -> int:
        """One tile of partitions, or one for each core."""
        return self.partitions * (2 if extent >= 16 * TUNING.long_axis else 1)

    def _spread(self, part: Part) -> Iterator[Part]:
        """A long lone axis as a matrix, and the few points that are left over."""
        is_serial = any(
            isinstance(node, Scan) or (isinstance(node, Fold) and node.volume > TUNING.short_fold)
            for node in ex.walk(part.body)
        )
        usable = [axis for axis in part.axes if axis not in stepwise_axes(part)]
        if (
            len(usable) != 1
            or len(values := part.axes[usable[0]]) < TUNING.long_axis
            or is_serial
            or contraction_in(part)
        ):
            yield part
            return
        (axis,), lanes = usable, self._lanes(len(values))
        lane, length = f"{axis}.lane", len(values) // lanes
        others = {name: values for name, values in part.axes.items() if name != axis}
        position = Affine.of(lane) * length + Affine.of(axis) + values.start
        yield part.changed({axis: position}, {**others, lane: range(lanes), axis: range(length)})
        if rest := values[lanes * length :]:
            yield part.changed({}, {**others, axis: rest})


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


def _without_divisions(part: Part) -> Part:
    """Take an axis that is divided by a small number in phases. Within one, the division is a stride."""
    forms = [*forms_in(part.body), *part.subscripts, *part.guards]
    divisions = [atom for form in forms for atom, _ in form.terms if not isinstance(atom, str)]
    for axis, values in list(part.axes.items()):
        period = lcm(*(division.divisor for division in divisions if axis in division.numerator.names))
        if 1 < period <= TUNING.phases and len(values) > 2 * period:
            phase = f"{axis}.phase"
            position = Affine.of(axis) * period + Affine.of(phase)
            axes = {
                phase: range(period),
                **part.axes,
                axis: range(values.start // period, values[-1] // period + 1),
            }
            part = part.changed({axis: position}, axes, [position - values.start, -position + values[-1]])
    return part
