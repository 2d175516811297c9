"""Faster loops for the reductions of a tile whose result does not depend on the order of their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf

from xdsl.dialects import arith
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.analysis.stages.structure import identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.arithmetic import arithmetic_op
from sure_ir.targets.cpu.methods import vectors
from sure_ir.targets.cpu.methods.instances import Evaluator
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.structure import is_free_sum, most_trips, most_work
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, operate
from sure_ir.targets.loops.builder import Values

_SUMS_IN_FLIGHT = 4
"""Enough independent accumulators to hide the latency of an addition."""
_F64_CHAINS = 4
"""How much longer a chain may be in f64."""
_NO_NAN = arith.FastMathFlagsAttr([FastMathFlag.NO_NANS])


def sum_in_blocks(
    machine: Machine,
    node: ex.Reduce,
    starts: Forms,
    stops: Forms,
    seeds: Values,
    take: Callable[[Forms, Forms, Values], Values],
    lanes: int = 1,
) -> Values:
    """`take` the steps of a reduction, spread over so many `lanes`. A long sum that fixes no order takes them
    in blocks that each start from zero, since the error of a chain grows with its length."""
    target, element = machine.target, node.type
    # Fast math need not be more accurate in f64 than the chain that it replaces.
    if not is_free_sum(node, machine.fast_math and element == "f32"):
        return take(starts, stops, seeds)
    steps = most_trips(replace(node, starts=starts, stops=stops))
    chain = target.longest_chain * lanes * (_F64_CHAINS if element == "f64" else 1)
    size = int(chain // min(most_work(node.step), chain))
    if steps <= size:
        return take(starts, stops, seeds)
    count = steps if steps == inf else -(-steps // size)
    wide = element if count <= target.most_narrow_blocks else "f64"
    if steps != inf and lanes == 1:
        size = int(-(-steps // count))

    def converted(values: Values, source: str, result: str) -> Values:
        return [v if source == result else operate(machine, "convert", [v], source, result) for v in values]

    name = machine.fresh(node.axis)
    with machine.loop(name, starts, stops, size, converted(seeds, element, wide)) as totals:
        first = Affine.of(name)
        zeros = [vectors.filled(machine, -0.0, element, vectors.width_of(seed)) for seed in seeds]
        sums = take((first,), (first + size, *(() if size == 1 else stops)), zeros)
        pairs = zip(totals.values, converted(sums, element, wide), strict=True)
        totals.values = [operate(machine, "add", pair, wide, wide) for pair in pairs]
    return converted(totals.values, wide, element)


def fold_across(tile: Evaluator, node: ex.Reduce) -> Values:
    """Each lane takes every so many steps, and the lanes are combined at the end."""
    starts, stops = map(tile.instances[0].at, (node.starts, node.stops))
    width, seeds = tile.machine.lanes_for(node.step), tile.values(node.seed)
    return sum_in_blocks(tile.machine, node, starts, stops, seeds, partial(_fold, tile, node), width)


def _fold(tile: Evaluator, node: ex.Reduce, starts: Forms, stops: Forms, seeds: Values) -> Values:
    machine, split, count = tile.machine, node.split_step(), len(tile.instances)
    assert split is not None
    (outer, term), element, width = split, node.type, machine.lanes_for(node.step)
    inner = "add" if outer == "sub" else outer
    nothing = vectors.filled(machine, identity(inner, element), element, width)
    first, stop = machine.greatest(starts), machine.least(stops)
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
    return combined(outer, seeds, totals)


def extremes_unless_nan(
    tile: Evaluator,
    node: ex.Reduce,
    bounds: tuple[Forms, Forms],
    seeds: Values,
    careful: Callable[[], Values],
) -> Values:
    """Minima or maxima of floats, on vectors, taken as if there were no NaN. If one turns up, `careful`.

    Letting NaN through triples the cost of a step. A sum of all the terms shows one, and so does a sum of
    what they add up, which is far shorter. It may also raise a false alarm, which costs only time.
    """
    machine, split, element = tile.machine, node.split_step(), node.type
    assert split is not None
    op, term = split
    summed = term.operands if isinstance(term, ex.Apply) and term.op == "add" else (term,)

    def add(left: SSAValue, right: SSAValue) -> SSAValue:
        return operate(machine, "add", [left, right], element, element)

    start = [reduce(add, dict.fromkeys(seeds)), *seeds]
    with machine.loop(name := machine.fresh(node.axis), *bounds, 1, start) as loop:
        total, *so_far = loop.values
        steps = [i.step(node, Affine.of(name), v) for i, v in zip(tile.instances, so_far, strict=True)]
        stepping, results = replace(tile, instances=steps), []
        counted: set[SSAValue] = set()
        sums: list[SSAValue] = []
        for instance, value in zip(steps, so_far, strict=True):
            for part in (stepping.value(operand, instance) for operand in summed):
                if part not in counted:
                    counted.add(part)
                    sums = [reduce(add, [*sums, vectors.spread(machine, part, vectors.width_of(value))])]
            new = vectors.spread(machine, stepping.value(term, instance), vectors.width_of(value))
            results.append(machine.value(arithmetic_op(op, [value, new], element, element, _NO_NAN)))
        loop.values = [add(total, *sums), *results]
    total = vectors.folded(machine, "add", loop.values[0], element)
    return machine.branch(
        operate(machine, "ne", [total, total], element, "i1"), careful, lambda: loop.values[1:]
    )
