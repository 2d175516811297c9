"""Matrix products inside a tile of rows, so that their operands and results need not leave the chip."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium import transposes
from sure_ir.targets.trainium.evaluation import Evaluation, Kept, label_of
from sure_ir.targets.trainium.guards import ceil_div, where
from sure_ir.targets.trainium.nodes import Fold, combined, divided, forms_in, guarded, guarded_factors, real
from sure_ir.targets.trainium.regions import Place, Span, Tile, cut, offsets, view
from sure_ir.targets.trainium.transposes import SLOT, WITHIN


@dataclass(frozen=True)
class Product:
    """`fold` sums `stationary * moving` over `depth`. The first varies by row, the second by `column`."""

    fold: Fold
    depth: str
    column: str
    stationary: ex.Expr
    moving: ex.Expr

    @property
    def bare_stationary(self) -> ex.Expr:
        return guarded(self.stationary)[1]

    @property
    def extent(self) -> int:
        return self.fold.volume


def product_of(node: ex.Expr, lanes: str, kept: Kept | None) -> Product | None:
    if kept is None or not isinstance(node, Fold) or node.op != "add" or len(node.axes) != 1:
        return None
    (depth,), (guards, factors) = node.extents, guarded_factors(node.term)
    left, right = (
        combined("mul", [f for f in factors if (lanes in f.names) == side]) for side in (True, False)
    )
    columns = node.names - kept.rows
    if len(columns) != 1 or depth not in left.names & right.names or not columns <= right.names - left.names:
        return None
    (column,) = columns
    if any({lanes, column} <= guard.names for guard in guards) or {depth, column} & divided(forms_in(node)):
        return None
    stationary = ex.choose(where(guard for guard in guards if column not in guard.names), left, real(0))
    moving = ex.choose(where(guard for guard in guards if lanes not in guard.names), right, real(0))
    return Product(node, depth, column, stationary, moving)


def _role(evaluation: Evaluation, product: Product, operand: ex.Expr) -> object:
    """What tells an operand with its depth along the partitions from other copies of the same values."""
    assert evaluation.kept is not None
    return evaluation.kept.inner(operand).index(product.depth), _element(evaluation, product)


def _element(evaluation: Evaluation, product: Product) -> str:
    return evaluation.element_of(product.stationary, product.moving)


def find_operand(evaluation: Evaluation, product: Product, operand: ex.Expr) -> Place | None:
    assert evaluation.kept is not None
    ranges = {**evaluation.ranges, product.depth: range(product.extent)}
    return evaluation.kept.find(operand, ranges, _role(evaluation, product, operand))


def _keep(evaluation: Evaluation, product: Product, operand: ex.Expr, place: Place) -> None:
    assert evaluation.kept is not None
    ranges = {**evaluation.ranges, product.depth: range(product.extent)}
    evaluation.kept.add(operand, ranges, place, _role(evaluation, product, operand))


def _loaded(evaluation: Evaluation, product: Product, operand: ex.Expr, tile: Tile, free: str) -> Place:
    """`operand`, evaluated with its depth along the partitions. Subscripts use `WITHIN` and `SLOT`."""
    builder, span = evaluation.builder, tile.spans[product.depth]
    place = transposes.allocate_slots(
        builder, tile, product.depth, free, label_of(operand), _element(evaluation, product)
    )
    for piece, position in transposes.slots(builder, tile, span, free):
        value = ex.substitute(operand, {product.depth: position})
        evaluation.afresh(piece, value).compute(value, place)
    return place


def keep_moving(evaluation: Evaluation, product: Product) -> None:
    spans = {product.depth: range(product.extent), product.column: evaluation.ranges[product.column]}
    tile = evaluation.tile.with_spans({name: Span.over(values) for name, values in spans.items()})
    _keep(
        evaluation,
        product,
        product.moving,
        _loaded(evaluation, product, product.moving, tile, product.column),
    )


def keep_stationary(evaluation: Evaluation, product: Product) -> None:
    builder, depth, lanes, operand = (
        evaluation.builder,
        product.depth,
        evaluation.tile.axes[0],
        product.stationary,
    )
    tile = evaluation.tile.with_spans({depth: Span.over(range(product.extent))})
    inner, element = evaluation.binding({depth: range(product.extent)}), _element(evaluation, product)
    if isinstance(operand, ex.Read) and not inner.found(operand):
        place = _loaded(evaluation, product, operand, tile, lanes)
    else:
        place = transposes.allocate_slots(builder, tile, depth, lanes, label_of(operand), element)
        with cut(builder, depth, tile.spans[depth], evaluation.room) as span:
            piece = inner.within(tile.with_spans({depth: span}).along(lanes, depth), operand)
            later = place.substitute({SLOT: Affine.of(SLOT) + span.start // builder.target.partitions})
            transposes.by_dma(builder, later, piece.converted(operand, element), piece.tile, depth)
    _keep(evaluation, product, operand, place)


def allocate_sums(evaluation: Evaluation, tile: Tile) -> Place:
    shape = [tile.spans[axis].size for axis in tile.axes]
    return Place(evaluation.builder.alloc("sums", "psum", shape, "f32"), offsets(tile, tile.axes))


def evaluate(evaluation: Evaluation, product: Product) -> Place | None:
    """The product for the tile in hand, in PSUM, if its stationary operand has been kept."""
    tile, left = (
        evaluation.tile.using(product.fold.names),
        find_operand(evaluation, product, product.stationary),
    )
    if left is None or tile.free != (product.column,):
        return None
    sums = allocate_sums(evaluation, tile)
    whole = tile.with_spans({product.depth: Span.over(range(product.extent))})
    _multiply(evaluation, product, sums, whole, left, Affine())
    return sums


def add_step(
    evaluation: Evaluation, product: Product, stationary: ex.Expr, sums: Place, first: Affine
) -> None:
    """Add the terms of the depth that the tile holds, to a sum that began at `first`."""
    builder, tile, element = evaluation.builder, evaluation.tile, _element(evaluation, product)
    lanes, columns = tile.axes[0], Span.over(evaluation.ranges[product.column])
    left = transposes.allocate_slots(builder, tile, product.depth, lanes, "transposed", element)
    transposes.by_dma(builder, left, evaluation.converted(stationary, element), tile, product.depth)
    _multiply(evaluation, product, sums, tile.with_spans({product.column: columns}), left, first)


def _multiply(
    evaluation: Evaluation, product: Product, sums: Place, tile: Tile, left: Place, first: Affine
) -> None:
    """`left` holds the depth of `tile` in slots."""
    builder, target, lanes = evaluation.builder, evaluation.builder.target, tile.axes[0]
    depth, column, origin = product.depth, product.column, Affine()
    if (right := find_operand(evaluation, product, product.moving)) is None:
        right, origin = _loaded(evaluation, product, product.moving, tile, column), tile.spans[depth].start
    with (
        cut(builder, column, tile.spans[column], target.moving_max, f"{column}1") as columns,
        cut(builder, depth, tile.spans[depth], target.partitions, f"{depth}1") as deep,
    ):
        step = tile.with_spans({column: columns, WITHIN: Span(Affine(), deep.count, deep.size)})

        def operand(place: Place, start: Affine, free: str) -> SSAValue:
            slot = {SLOT: (deep.start - start) // target.partitions}
            return view(builder, place.substitute(slot), step.along(WITHIN, free))

        builder.op(
            isa.MatmulOp,
            view(builder, sums, step.along(lanes, column)),
            operand(left, tile.spans[depth].start, lanes),
            operand(right, origin, column),
            builder.truth(Domain.where(Constraint(deep.start - first - 1))),
        )


def moving_bytes(evaluation: Evaluation, product: Product) -> int:
    slots = ceil_div(product.extent, evaluation.builder.target.partitions)
    return slots * len(evaluation.ranges[product.column]) * ex.ELEMENT_BYTES[_element(evaluation, product)]
