"""Splits a part into parts that suit the engines better."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name, variables
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.contractions import Contraction, contractions_in, recognise
from sure_ir.targets.trainium.folds import refolded
from sure_ir.targets.trainium.guards import ceil_div, even_size, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    Scan,
    bound_by,
    combined,
    contains,
    divided,
    flattened,
    forms_in,
    guarded,
    outermost_folds,
    real,
    replaced,
    scan_axes,
    streams,
)
from sure_ir.targets.trainium.parts import Buffer, Part
from sure_ir.targets.trainium.phases import inner_periods, one_for_each_phase, with_outer_phases

_BLOCK = ".block"


def contraction_in(part: Part) -> Contraction | None:
    return next(contractions_in(part), None)


@dataclass
class Splitter:
    partitions: int
    new_variable: Callable[[str], str]

    def split(self, part: Part) -> Iterator[Part]:
        if contains(part.body, Scan):
            yield part
            return
        if phases := one_for_each_phase(part, self.new_variable):
            yield from (piece for phase in phases for piece in self.split(phase))
            return
        part = with_outer_phases(part)
        part = replace(part, body=ex.rewrite(part.body, lambda node: _term_by_term(node, part)))
        contraction = contraction_in(part)
        earlier: list[Part] = []
        if contraction and (blocked := self._in_blocks(contraction, part, earlier)):
            part, contraction = replace(part, body=replaced(part.body, contraction.fold, blocked)), None
            earlier[0], part = replace(earlier[0], origin=part.origin), replace(part, origin=None)
        fused = [way.fold for way in (contraction, *contraction.twins)] if contraction else []
        body = self._extracted(part.body, part, part.axes, fused, earlier)
        for each in earlier:
            yield from self.split(each)
        yield from self._spread(replace(part, body=body))

    def with_plain_rows(self, part: Part, lanes: str, buffers: Mapping[str, Buffer]) -> list[Part]:
        """An operand of a scan that all lanes share is transposed first, unless its rows run that way."""
        earlier, scanned = dict[tuple[str, int], Part](), scan_axes(part.body)

        def turned(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Read) or lanes in node.names or node.source not in buffers:
                return node
            along = [n for n, index in enumerate(node.indices) if index.names & scanned]
            buffer = buffers[node.source]
            if (
                len(along) != 1
                or prod(buffer.shape[along[0] + 1 :]) == 1
                or buffer.shape[along[0]] < TUNING.broadcast_points
            ):
                return node
            order = [n for n, extent in enumerate(buffer.shape) if n != along[0] and extent > 1] + along
            if (key := (node.source, along[0])) not in earlier:
                axes = {f"axis.{n}": buffer.ranges[n] for n in order}
                point = (
                    Affine.of(f"axis.{n}" if n in order else v.start) for n, v in enumerate(buffer.ranges)
                )
                copy, name = replace(node, indices=tuple(point)), self.new_variable(f"{node.source}_rows")
                earlier[key] = Part(
                    name, variables(axes), axes, copy, part.location, is_integer=node.type == "i32"
                )
            return replace(node, source=earlier[key].target, indices=tuple(node.indices[n] for n in order))

        body = ex.rewrite(part.body, turned)
        return [*earlier.values(), replace(part, body=body)]

    def _extracted(
        self, root: ex.Expr, part: Part, axes: Ranges, fused: Sequence[Fold], earlier: list[Part]
    ) -> ex.Expr:
        """Move out the folds that would be computed over and over, or on the wrong engine."""
        results: dict[ex.Expr, ex.Expr] = {}
        for fold in outermost_folds(root):
            own = {name: values for name, values in axes.items() if name in fold.names}
            is_whole_stage = fold == part.body
            if (
                fold not in fused
                and not (is_whole_stage and own == axes)
                and (own != axes or any(recognise(fold, own)))
            ):
                results[fold] = self._computed_first(fold, part, own, earlier)
            elif not axes and fold.volume >= TUNING.long_axis:
                results[fold] = self._in_two_rounds(fold, part, earlier)
            else:
                inner = {**{name: range(extent) for name, extent in fold.axes}, **axes}
                results[fold] = replace(fold, term=self._extracted(fold.term, part, inner, (), earlier))
        return _with_replaced(root, results)

    def _in_blocks(self, contraction: Contraction, part: Part, earlier: list[Part]) -> ex.Expr | None:
        """A sum that is too long for one accumulator in PSUM, or for one core, as a sum over blocks."""
        fold, extents = contraction.fold, contraction.fold.extents
        units = dict.fromkeys(extents, 1) | {contraction.channels: self.partitions}
        steps = {axis: ceil_div(extents[axis], units[axis]) for axis in extents}
        chain, is_lone = prod(steps.values()), prod(map(len, part.axes.values())) <= self.partitions**2
        taps = prod(extents[tap] for tap in contraction.taps[-TUNING.stacked_axes :])
        shortest = (
            chain
            // taps
            * ceil_div(taps, max(1, self.partitions // contraction.extents[contraction.channels]))
        )
        is_halved = is_lone and shortest >= TUNING.shared_chain and not any(_BLOCK in a for a in part.axes)
        if shortest <= TUNING.matmul_chain and not is_halved:
            return None
        axis = max(steps, key=steps.__getitem__)
        most = min(ceil_div(steps[axis], 2), steps[axis] * TUNING.matmul_chain // chain)
        length = even_size(steps[axis], max(1, most)) * units[axis]
        block, count = fresh_name(axis + _BLOCK, fold.term.names), ceil_div(extents[axis], length)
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
            isinstance(node, Scan) or prod(map(len, bound_by(node).values())) > TUNING.short_fold
            for node in ex.walk(part.body)
        )
        usable = [axis for axis in part.axes if axis not in part.stepwise]
        if (
            len(usable) != 1
            or len(values := part.axes[usable[0]]) < TUNING.long_axis
            or is_serial
            or inner_periods(part)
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
            yield replace(part.changed({}, {**others, axis: rest}), origin=None)


def _with_replaced(root: ex.Expr, results: dict[ex.Expr, ex.Expr]) -> ex.Expr:
    """Outermost first, unlike `rewrite`, since a fold may also occur inside another."""
    if root not in results:
        results[root] = root.with_children(tuple(_with_replaced(child, results) for child in root.children))
    return results[root]


def _term_by_term(node: ex.Expr, part: Part) -> ex.Expr:
    """A sum of several matrix products as a fold for each."""
    if (
        not isinstance(node, Fold)
        or node.op != "add"
        or not node.names <= part.axes.keys()
        or len(part.axes) < 2
    ):
        return node
    guards, term = guarded(node.term)
    if len(terms := flattened("add", term)) == 1:
        return node
    sums = [
        refolded(replace(node, term=ex.choose(where(guards), each, real(0))), part.ranges) for each in terms
    ]
    is_product = (any(any(recognise(fold, part.axes)) for fold in outermost_folds(each)) for each in sums)
    return combined("add", sums) if all(is_product) else node
