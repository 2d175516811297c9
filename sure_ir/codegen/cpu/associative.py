"""Faster loops for the reductions of a tile whose result does not depend on the order of their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects import arith, builtin, vector
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.codegen.builder import Values
from sure_ir.codegen.cpu import vectors
from sure_ir.codegen.cpu.structure import neutral
from sure_ir.codegen.cpu.vectors import LANE, Lanes, operate
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.arithmetic import arithmetic_op
from sure_ir.dialects.vector_arith import on_vectors

if TYPE_CHECKING:
    from sure_ir.codegen.cpu.tile import Tile

_SUMS_IN_FLIGHT = 4
"""Enough independent accumulators to hide the latency of an addition."""
_NO_NAN = arith.FastMathFlagsAttr([FastMathFlag.NO_NANS])
_UNORDERED = builtin.IntegerAttr(arith.CMPF_COMPARISON_OPERATIONS.index("uno"), builtin.i64)


def fold_across(tile: Tile, node: ex.Reduce) -> Values:
    """Each lane takes every so many steps, and the lanes are combined at the end."""
    machine, split, count = tile.machine, node.split_step(), len(tile.instances)
    assert split is not None
    (outer, term), element, width = split, node.type, machine.lanes_for(node.step)
    inner = "add" if outer == "sub" else outer
    nothing = vectors.filled(machine, neutral(inner, element), element, width)
    first = machine.greatest(tile.instances[0].at(node.starts))
    stop = machine.least(tile.instances[0].at(node.stops))
    length = stop - first
    copies = max(1, min(_SUMS_IN_FLIGHT, 2 * _SUMS_IN_FLIGHT // count))
    copies = max(1, min(copies, length.constant // width)) if length.is_constant else copies
    whole = first + length // (copies * width) * (copies * width)

    def terms(positions: Sequence[Affine], lanes: Lanes) -> Values:
        instances = [
            replace(instance, forms={**instance.forms, node.axis: position + Affine.of(LANE)})
            for position in positions
            for instance in tile.instances
        ]
        return replace(tile, instances=instances, lanes=lanes, runs={}).values(term)

    def combined(name: str, lefts: Values, rights: Values) -> Values:
        return [operate(machine, name, pair, element, element) for pair in zip(lefts, rights, strict=True)]

    name = machine.fresh(node.axis)
    with machine.loop(name, [first], [whole], copies * width, [nothing] * (copies * count)) as main:
        positions = [Affine.of(name) + n * width for n in range(copies)]
        main.values = combined(inner, main.values, terms(positions, Lanes(width)))
    sums = main.values[:count]
    for n in range(1, copies):
        sums = combined(inner, sums, main.values[n * count : (n + 1) * count])
    with machine.loop(name, [first, whole], [stop], width, sums) as tail:
        lanes = Lanes(width, stops=(stop - Affine.of(name),))
        last = terms([Affine.of(name)], lanes)
        kept = [operate(machine, "select", [lanes.mask(machine), t, nothing], element, element) for t in last]
        tail.values = combined(inner, tail.values, kept)
    totals = [vectors.folded(machine, inner, value, element) for value in tail.values]
    return combined(outer, tile.values(node.seed), totals)


def extremes_unless_nan(
    tile: Tile, node: ex.Reduce, bounds: tuple[Forms, Forms], seeds: Values, careful: Callable[[], Values]
) -> Values:
    """Minima or maxima of floats, on vectors, taken as if there were no NaN. If one turns up, `careful`.

    Letting NaN through triples the cost of a step, while one comparison watches two terms.
    """
    machine, split, width = tile.machine, node.split_step(), vectors.width_of(seeds[0])
    assert split is not None
    op, term = split

    def watch(seen: SSAValue, values: Values) -> SSAValue:
        for pair in zip(values[::2], [*values[1::2], values[-1]], strict=False):
            test = arith.CmpfOp.create(
                operands=pair, result_types=[seen.type], properties={"predicate": _UNORDERED}
            )
            seen = machine.value(arith.OrIOp(seen, machine.value(on_vectors(test))))
        return seen

    start = [watch(vectors.below(machine, Affine(), width), list(dict.fromkeys(seeds))), *seeds]
    with machine.loop(name := machine.fresh(node.axis), *bounds, 1, start) as loop:
        seen, *so_far = loop.values
        instances = [
            i.step(node, Affine.of(name), value) for i, value in zip(tile.instances, so_far, strict=True)
        ]
        stepping, results, terms = replace(tile, instances=instances), [], []
        for instance, value in zip(instances, so_far, strict=True):
            terms.append(vectors.spread(machine, stepping.value(term, instance), width))
            results.append(
                machine.value(arithmetic_op(op, [value, terms[-1]], node.type, node.type, _NO_NAN))
            )
            if len(terms) % 2 == 0 or len(terms) == len(instances):
                seen = watch(seen, terms[-2:])
        loop.values = [seen, *results]
    any_lane = vector.CombiningKindAttr(vector.CombiningKindFlag.OR)
    has_nan = machine.value(
        vector.ReductionOp.build(
            operands=[loop.values[0], None], result_types=[builtin.i1], properties={"kind": any_lane}
        )
    )
    return machine.branch(has_nan, careful, lambda: loop.values[1:])
