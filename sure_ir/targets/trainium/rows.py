"""Decides what stays in SBUF while a tile of rows is evaluated, and takes the passes over those rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import products, reductions
from sure_ir.targets.trainium.evaluation import ANY_LANE, Evaluation, Kept, label_of
from sure_ir.targets.trainium.nodes import Fold, bound_by, divided, forms_in, operands, renamed
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.products import Product, product_of
from sure_ir.targets.trainium.regions import Place, Span, allocate, offsets
from sure_ir.targets.trainium.scanning import scanning


class _Use(NamedTuple):
    node: ex.Expr
    ranges: Ranges
    product: Product | None
    is_in_fold: bool

    @property
    def own_ranges(self) -> dict[str, range]:
        return {name: values for name, values in self.ranges.items() if name in self.node.names}


class Rows:
    def __init__(self, roots: Sequence[Part], lanes: str, kept: Kept, budget: int) -> None:
        """`budget` is the bytes of a partition for the values that could also be loaded again."""
        self._lanes, self._kept, self._budget = lanes, kept, budget
        self._uses: dict[tuple[ex.Expr, int], _Use] = {}
        """Operands before their users. What an operand of a product loads for itself is left out."""
        for number, root in enumerate(roots):
            self._visit(root.body, root.axes, number, False)
        self._scores = {
            use.node.children[0] for use in self._uses.values() if self._is_maximum_of_scores(use)
        }
        self._reserved = 0

    def _is_maximum_of_scores(self, use: _Use) -> bool:
        """The next pass computes a bare product again, but one with a bias or a mask is worth keeping."""
        fold = use.node
        return (
            isinstance(fold, Fold)
            and fold.op == "max"
            and not fold.guards
            and isinstance(fold.term, ex.Apply | ex.If)
            and any(product_of(node, self._lanes, self._kept) for node in ex.walk(fold.term))
        )

    def reserve_rows(self, evaluation: Evaluation) -> None:
        """Rows that several passes read come first, as a row that all lanes share is cheap to load again."""
        if any(use.product for use in self._uses.values()):
            return
        reads = [
            u for u in self._uses.values() if isinstance(u.node, ex.Read) and self._lanes in u.node.names
        ]
        keys = [self._kept.key(use.node, use.ranges) for use in reads]
        before = self._budget
        for key, use in dict(zip(keys, reads, strict=True)).items():
            if keys.count(key) > 1:
                self._can_keep(evaluation, use)
        self._reserved = before - self._budget

    def _visit(self, node: ex.Expr, ranges: Ranges, root: int, is_in_fold: bool) -> None:
        key = node, root if node.names - self._kept.rows else 0
        if key in self._uses:
            return
        product, inner = product_of(node, self._lanes, self._kept), {**ranges, **bound_by(node)}
        for child in [product.stationary] if product else operands(node):
            if not (product and isinstance(child, ex.Read)):
                self._visit(child, inner, root, is_in_fold or isinstance(node, Fold))
        self._uses[key] = _Use(node, ranges, product, is_in_fold)

    def _points(self, use: _Use) -> int:
        return prod(len(use.ranges[name]) for name in self._kept.inner(use.node))

    def _affords(self, size: int) -> bool:
        if fits := size <= self._budget:
            self._budget -= size
        return fits

    def _can_keep(self, evaluation: Evaluation, use: _Use) -> bool:
        inner, target = self._kept.inner(use.node), evaluation.builder.target
        return (
            0 < len(inner) <= FREE_AXES
            and not self._kept.find(use.node, use.ranges)
            and divided(forms_in(use.node)).isdisjoint(inner)
            and self._points(use) <= (target.axis_stride_max if inner[1:] else target.axis_count_max)
            and self._affords(self._points(use) * ex.ELEMENT_BYTES[evaluation.element_of(use.node)])
        )

    def keep_common(self, evaluation: Evaluation, lanes: int) -> None:
        """Load what all rows use alike, if the loops so far fix it. The tile has no lanes yet."""
        later = self._kept.rows - evaluation.tile.spans.keys()
        evaluation = evaluation.within(
            evaluation.tile.with_spans({ANY_LANE: Span.over(range(lanes))}).along(ANY_LANE)
        )
        for use in self._uses.values():
            own, product = replace(evaluation, ranges=use.ranges), use.product
            if product:
                is_due = later.isdisjoint(product.moving.names) and not products.find_operand(
                    own, product, product.moving
                )
                if is_due and self._affords(products.moving_bytes(own, product)):
                    products.keep_moving(own, product)
            elif (
                isinstance(use.node, ex.Read)
                and later.isdisjoint(use.node.names)
                and self._can_keep(own, use)
            ):
                self._keep(own, use)

    def keep_batch(self, evaluation: Evaluation) -> None:
        """Load what differs among the rows of the tile, each read in one transfer."""
        for use in self._uses.values():
            node, rows = use.node, evaluation.tile
            if (
                isinstance(node, ex.Read)
                and node.names & {*rows.axes}
                and not self._kept.find(node, use.ranges)
            ):
                inner = {name: Span.over(use.ranges[name]) for name in self._kept.inner(node)}
                tile = rows.with_spans(inner).along(*rows.axes, *inner).using(node.names)
                place = allocate(
                    evaluation.builder, tile, f"{node.source}_batch", evaluation.element_of(node)
                )
                evaluation.within(tile).compute(node, place)
                self._kept.add(node, use.ranges, place)

    def take_passes(self, evaluation: Evaluation) -> None:
        """Compute all that the roots need of whole rows."""
        self._budget += self._reserved
        uses = [
            use
            for use in self._uses.values()
            if isinstance(use.node, ex.Read | Fold) or use.node in self._scores
        ]
        counted = self._uses.values() if self._scores else uses
        counts = Counter(self._kept.key(use.node, use.ranges) for use in counted)
        for position, use in enumerate(uses):
            own, node, product = replace(evaluation, ranges=use.ranges), use.node, use.product
            is_repeated = counts[self._kept.key(node, use.ranges)] > 1
            if own.found(node):
                evaluation.known |= {} if self._kept.inner(node) else {node: own.known[node]}
            elif isinstance(node, ex.Read):
                is_short = use.is_in_fold and self._points(use) <= evaluation.builder.target.partitions
                if self._lanes in node.names and (is_repeated or is_short) and self._can_keep(own, use):
                    self._keep(own, use)
            elif self._is_pass(own, use):
                self._take_pass(evaluation, use, uses[position + 1 :])
            else:
                if product and not products.find_operand(own, product, product.stationary):
                    products.keep_stationary(own, product)
                is_cheap = product and product.extent <= TUNING.recomputed_depth
                if is_repeated and not is_cheap and self._can_keep(own, use):
                    self._keep(own, use)
            # What was found belongs to the loops of one use.
            for name in [name for name in evaluation.known if name.names - self._kept.rows]:
                del evaluation.known[name]

    def _is_pass(self, evaluation: Evaluation, use: _Use) -> bool:
        """Whether a fold gives a column, or is a product of computed terms whose rows fit a bank of PSUM."""
        if use.product is None:
            return isinstance(use.node, Fold) and not self._kept.inner(use.node)
        is_short = self._points(use) <= evaluation.builder.target.moving_max
        return is_short and not isinstance(use.product.stationary, ex.Read)

    def _take_pass(self, evaluation: Evaluation, leader: _Use, later: Sequence[_Use]) -> None:
        first = leader.node
        assert isinstance(first, Fold)
        joined, ranges = {first: leader}, leader.own_ranges
        for use in later:
            if (
                not isinstance(use.node, Fold)
                or not self._is_pass(evaluation, use)
                or not self._is_ready(evaluation, use)
            ):
                continue
            is_alike = list(use.node.extents.values()) == list(first.extents.values())
            # Two results of the group may give one name to columns of different lengths.
            agrees = all(ranges.get(name, values) == values for name, values in use.own_ranges.items())
            if is_alike and agrees and use.node.names.isdisjoint(first.extents):
                fold = renamed(use.node, list(first.extents))
                has_room = not use.product or sum(bool(each.product) for each in joined.values()) < 2
                if set(fold.guards) == set(first.guards) and has_room and fold not in joined:
                    joined[fold], ranges = use, ranges | use.own_ranges
        own, results = replace(evaluation, ranges={**leader.ranges, **ranges}), {}
        for fold, use in joined.items():
            results[fold] = self._result(own, use)
        reductions.take_folds(own, results, own.tile)
        for fold, use in joined.items():
            self._kept.add(use.node, use.ranges, results[fold])
            evaluation.known |= {} if use.product else {use.node: results[fold]}

    def _result(self, evaluation: Evaluation, use: _Use) -> Place:
        if not use.product:
            return allocate(evaluation.builder, evaluation.tile, label_of(use.node))
        column = use.product.column
        tile = evaluation.tile.with_spans({column: Span.over(use.ranges[column])})
        return products.allocate_sums(evaluation, tile.along(self._lanes, column))

    def _is_ready(self, evaluation: Evaluation, use: _Use) -> bool:
        """Whether a fold is still to do, and all the passes and operands that it needs are done."""
        inside = set(ex.walk(*use.node.children))
        for other in (other for other in self._uses.values() if other.node in inside):
            own = replace(evaluation, ranges=other.ranges)
            if self._is_pass(own, other):
                if not self._kept.find(other.node, other.ranges):
                    return False
            elif other.product and not products.find_operand(own, other.product, other.product.stationary):
                return False
        return not self._kept.find(use.node, use.ranges)

    def _keep(self, evaluation: Evaluation, use: _Use) -> None:
        builder, node, inner = evaluation.builder, use.node, self._kept.inner(use.node)
        tile = evaluation.tile.with_spans({name: Span.over(use.ranges[name]) for name in inner})
        axes = tile.axes[0], *inner
        shape, element = [tile.spans[axis].size for axis in axes], evaluation.element_of(node)
        place = Place(builder.alloc(label_of(node), "sbuf", shape, element), offsets(tile, axes))
        is_loaded = isinstance(node, ex.Read) and self._lanes in node.names
        sizes = dict.fromkeys(inner, 1) | {inner[-1]: min(shape[-1], evaluation.room)}
        with scanning(
            evaluation, tile, dict(zip(inner, shape[1:], strict=True)) if is_loaded else sizes, [node]
        ) as piece:
            piece.compute(node, place)
        self._kept.add(node, use.ranges, place)
