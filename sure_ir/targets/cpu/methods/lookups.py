"""Lookups in a register tile: whole vectors where the lanes share a key, else lane by lane."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from xdsl.dialects import arith, builtin, cf
from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint
from sure_ir.targets.cpu.methods import vectors
from sure_ir.targets.cpu.methods.instances import Evaluator, Instance
from sure_ir.targets.cpu.methods.vectors import LANE, lane_of, operate, spread, width_of
from sure_ir.targets.loops.builder import INDEX, Values


def look_up(tile: Evaluator, node: ex.Lookup, instance: Instance) -> SSAValue:
    """A key that is out of range is replaced by 0, so that the code has no branch that depends on data."""
    machine, chain = tile.machine, _chain(node)
    width = tile.lanes.width if tile.lanes and instance.is_vector(node) else 0
    extents = instance.at(tuple(link.extent for link in chain))
    keys, insides = zip(*(_checked_key(tile, link, instance) for link in chain), strict=True)

    def read() -> Values:
        return [spread(machine, _evaluate(tile, chain, instance, keys), width)]

    # Element 0 need not exist, nor any lane be active.
    possible = vectors.settled(Constraint(extent - 1) for extent in extents)
    possible &= tile.lanes.any_active if tile.lanes else possible
    nothing = vectors.filled(machine, 0, node.type, width)
    if possible.is_universe:
        (value,) = read()
    else:
        (value,) = machine.branch(possible, read, lambda: [nothing]) if possible.pieces else [nothing]
    for link, inside in reversed(list(zip(chain, insides, strict=True))):
        if link.fill is not None:
            fill = tile.value(link.fill, instance)
            value = operate(machine, "select", [inside, value, fill], node.type, node.type)
    return value


def _chain(node: ex.Lookup) -> list[ex.Lookup]:
    """The lookups of one element with several subscripts from data, whose keys are independent."""
    chain = [node]
    while (
        isinstance(inner := chain[-1].body, ex.Lookup)
        and (inner.fill is None) == (node.fill is None)
        and not any(link.axis in inner.extent.names for link in chain)
        and not any(link.axis in part.names for link in chain for part in inner.unconditional)
    ):
        chain.append(inner)
    return chain


def _checked_key(tile: Evaluator, node: ex.Lookup, instance: Instance) -> tuple[SSAValue, SSAValue]:
    """The key, or 0 in place of one that is out of range, and whether it is in range."""
    machine, element = tile.machine, node.key.type
    key, (extent,) = tile.value(node.key, instance), instance.at((node.extent,))
    last = machine.minimum([extent - 1, Affine.of(ex.integer_range("i32")[1])][: 1 + (element == "i32")])
    zero = vectors.filled(machine, 0, element, 0)
    bounds = ("ge", zero), ("le", machine.value(arith.IndexCastOp(last, zero.type)))
    sides = [operate(machine, name, [key, bound], element, "i1") for name, bound in bounds]
    inside = operate(machine, "and", sides, "i1", "i1")
    if node.fill is None:
        machine.add(cf.AssertOp(_in_active_lanes(tile, inside), builtin.StringAttr(node.failure)))
    return operate(machine, "select", [inside, key, zero], element, element), inside


def _in_active_lanes(tile: Evaluator, holds: SSAValue) -> SSAValue:
    machine, lanes = tile.machine, tile.lanes
    if lanes and not lanes.is_full:
        holds = operate(
            machine, "select", [lanes.mask(machine), holds, vectors.filled(machine, 1, "i1", 0)], "i1", "i1"
        )
    if not width_of(holds):
        return holds
    return vectors.folded(machine, "and", holds, "i1")


def _evaluate(tile: Evaluator, chain: list[ex.Lookup], instance: Instance, keys: Values) -> SSAValue:
    machine, body = tile.machine, chain[-1].body

    def at(place: Instance, scalars: Values, within: Evaluator) -> SSAValue:
        forms = dict(place.forms)
        for link, key in zip(chain, scalars, strict=True):
            index = machine.once(
                ("key", key), partial(lambda v: machine.value(arith.IndexCastOp(v, INDEX)), key)
            )
            forms[link.axis] = machine.named_index(link.axis, index)
        place = replace(place, forms=forms)
        return replace(within, instances=[place], runs={}, across=False, reads_ahead=False).value(body, place)

    if not any(map(width_of, keys)):
        return at(instance, keys, tile)
    assert tile.lanes is not None

    def element(values: SSAValue, lane: int) -> SSAValue:
        if not width_of(values):
            return values
        return machine.once(("lane", values, lane), lambda: lane_of(machine, values, lane))

    elements = []
    for lane in range(tile.lanes.width):
        nearest = {LANE: tile.lanes.nearest(machine, lane)}
        forms = {name: form.substitute(nearest) for name, form in instance.forms.items()}
        totals = {name: element(v, lane) for name, v in instance.accumulators.items() if name in body.names}
        place = replace(instance, forms=forms, accumulators=totals)
        elements.append(at(place, [element(key, lane) for key in keys], replace(tile, lanes=None)))
    return vectors.assembled(machine, elements)
